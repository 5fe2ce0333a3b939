//! Tests that a task is found from any node, by its owner alone.

use super::*;
use crate::cluster::state::migrate;

fn taking_tasks(nodes: &Nodes, user: &str, kind: Kind) -> [Client; 3] {
    let capabilities = json!({"tasks": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    let client = nodes.user(user).capabilities(capabilities).connect(kind);
    [0, 1, 2].map(|node| client.on(&nodes[node]))
}

/// Gives the params that name the task.
#[track_caller]
fn begin(client: &Client) -> Value {
    let params = json!({"name": "fx_job", "arguments": {"text": "work", "until": "done"}});
    let task_params = if client.kind == Kind::Legacy { json!({"task": {}}) } else { json!({}) };
    let result = client.send("tools/call", params.with(task_params)).result();
    json!({"taskId": result.get("task").unwrap_or(&result)["taskId"].as_str().unwrap()})
}

/// Has the server say that it has begun a task with the id 1.
#[track_caller]
fn begin_the_first(client: &Client) -> Value {
    let result = json!({"result": {"task": {"taskId": "1"}}});
    client.call("fx_result", result).result()["task"].take()
}

/// Returns the process that a request for the task gets to.
fn reached(fixture: &Fixture, client: &Client, task: &Value) -> Option<u32> {
    let asked = || {
        let is_get = |event: &Event| matches!(event, Event::Received(it) if it.json()["method"] == "tasks/get");
        let event_log = fixture.event_log().into_iter();
        event_log.filter(|entry| is_get(&entry.event)).map(|entry| entry.pid).collect::<Vec<_>>()
    };
    let before = asked().len();
    client.send("tasks/get", task.clone());
    asked().get(before).copied()
}

#[test]
fn tasks_are_listed_polled_and_collected_from_any_node() {
    each([json!({}), json!({"singleton": true}), json!({"isolation": "session"})], |settings| {
        let (fixture, nodes) = serving(settings);
        let [alice, bob] = ["alice", "bob"].map(|user| taking_tasks(&nodes, user, Kind::Legacy));
        let (tasks, _) = ([begin(&alice[0]), begin(&alice[1])], begin(&bob[0]));
        let mut ids = tasks.each_ref().map(|task| task["taskId"].as_str().unwrap());
        ids.sort_unstable();
        assert!(ids.iter().all(|id| id.starts_with("task-")), "{ids:?}");
        fixture.open_gate("done");
        for (alice, bob) in alice.iter().zip(&bob) {
            let list = alice.send("tasks/list", json!({})).result();
            let listed = list["tasks"].as_array().unwrap().iter();
            let mut listed: Vec<_> = listed.map(|it| it["taskId"].as_str().unwrap()).collect();
            listed.sort_unstable();
            assert_eq!(listed, ids);
            for task in &tasks {
                assert_eq!(alice.send("tasks/result", task.clone()).text(), "work");
                bob.send("tasks/get", task.clone()).assert_error(200, -32602);
            }
        }
    });
}

#[test]
fn two_nodes_that_give_a_user_the_same_id_are_told_apart() {
    let (fixture, mut nodes) = serving(json!({}));
    let [a, b, c] = taking_tasks(&nodes, "alice", Kind::Legacy);
    let tasks = [&a, &b].map(begin_the_first);
    assert_eq!(tasks[0]["taskId"], "1");
    for (task, node) in tasks.iter().zip(nodes.iter()) {
        for client in [&a, &b, &c] {
            assert_eq!(reached(&fixture, client, task), Some(node.server_pid("fx")));
        }
    }
    nodes[0].stop(Signal::KILL);
    b.send("tasks/get", tasks[0].clone()).assert_error(200, -32603).assert_says("is gone");
}

#[test]
fn a_reused_id_of_a_singleton_is_lost_to_its_first_owner_even_on_a_node_that_was_away() {
    let (fixture, mut nodes) = serving(json!({"singleton": true}));
    let [alice, bob] = ["alice", "bob"].map(|user| taking_tasks(&nodes, user, Kind::Legacy));
    let task = begin_the_first(&alice[2]);
    nodes[2].stop(Signal::TERM);
    begin_the_first(&bob[0]);
    nodes[2].launch();
    for (alice, bob) in alice.iter().zip(&bob) {
        assert_eq!(reached(&fixture, alice, &task), None);
        assert!(reached(&fixture, bob, &task).is_some());
    }
}

#[test]
fn a_task_on_a_server_without_sessions_outlives_its_node() {
    each([(Era::Modern, Kind::Modern), (Era::Legacy, Kind::Legacy)], |(era, kind)| {
        let fixture =
            Fixture::scripted(Transport::Http, era, Script::default().quirk(Quirk::Sessionless));
        let mut nodes = Nodes::ready(json!({"mcpServers": {"fx": fixture.entry()}}));
        let [alice, bob] = ["alice", "bob"].map(|user| taking_tasks(&nodes, user, kind));
        nodes[2].stop(Signal::TERM);
        let task = begin(&alice[0]);
        nodes[0].stop(Signal::KILL);
        nodes[2].launch();
        nodes[2].wait_until_ready();
        for node in [1, 2] {
            bob[node].send("tasks/get", task.clone()).assert_error(200, -32602);
            assert_eq!(alice[node].send("tasks/get", task.clone()).result()["status"], "working");
        }
    });
}

#[test]
fn a_migrated_task_is_its_owners_on_a_new_node_unless_that_has_a_shared_process_of_its_own() {
    let cases = [
        (Transport::Http, true, json!({}), true),
        (Transport::Http, true, json!({"start": "lazy"}), true),
        (Transport::Http, false, json!({}), true),
        (Transport::Stdio, false, json!({"singleton": true}), true),
        (Transport::Stdio, false, json!({}), false),
    ];
    each(cases, |(transport, sessionless, settings, is_found)| {
        let plain = Script::default();
        let script = if sessionless { plain.quirk(Quirk::Sessionless) } else { plain };
        let (redis, fixture) = (Redis::start(), Fixture::scripted(transport, Era::Legacy, script));
        let servers = json!({"mcpServers": {"fx": fixture.entry().with(settings)}});
        let config = Nodes::config(&redis, servers.clone());
        let alone = servers.with(json!({"groups": config["groups"], "users": config["users"]}));
        let mut old = Gateway::ready(alone);
        let [alice, bob] = ["alice", "bob"].map(|user| old.user(user).connect(Kind::Legacy));
        let task = begin_the_first(&alice);
        old.stop(Signal::TERM);
        for copied in ["tasks 1,", "tasks 0,"] {
            let output = migrate(&old, &config);
            assert!(String::from_utf8_lossy(&output.stdout).contains(copied), "{output:?}");
        }
        let node = Gateway::ready(config);
        assert_eq!(reached(&fixture, &bob.on(&node), &task), None);
        assert_eq!(reached(&fixture, &alice.on(&node), &task).is_some(), is_found);
    });
}

#[test]
fn a_node_that_has_yet_to_reach_a_lazy_server_knows_that_an_id_was_reused() {
    let fixture = Fixture::scripted(
        Transport::Http,
        Era::Legacy,
        Script::default().quirk(Quirk::Sessionless),
    );
    let lazy = fixture.entry().with(json!({"start": "lazy"}));
    let nodes = Nodes::ready(json!({"mcpServers": {"fx": lazy}}));
    let [alice, bob] = ["alice", "bob"].map(|user| taking_tasks(&nodes, user, Kind::Legacy));
    let task = begin_the_first(&alice[0]);
    begin_the_first(&bob[0]);
    assert_eq!(reached(&fixture, &alice[1], &task), None);
    assert!(reached(&fixture, &bob[1], &task).is_some());
}
