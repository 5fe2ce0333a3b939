//! Tests that tasks pass within an era, and belong to the user who began them.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const SAME_ERA: [(Kind, Era); 2] = [(Kind::Legacy, Era::Legacy), (Kind::Modern, Era::Modern)];

fn taking_tasks(caller: Caller, kind: Kind) -> Client {
    caller.capabilities(json!({"tasks": {}, "extensions": {EXTENSION: {}}})).connect(kind)
}

/// Asks for a job as a task, in the way of the client's era.
fn job(client: &Client, tool: &str, text: &str) -> Value {
    let mut params = json!({"name": tool, "arguments": {"text": text, "until": "done"}});
    if client.kind == Kind::Legacy {
        params["task"] = json!({"ttl": 60_000});
    }
    client.send("tools/call", params).result()
}

/// Gives the params that name the task.
#[track_caller]
fn begin(client: &Client, tool: &str, text: &str) -> Value {
    let result = job(client, tool, text);
    let id = result.get("task").unwrap_or(&result)["taskId"].as_str();
    json!({"taskId": id.unwrap_or_else(|| panic!("expected a task, got {result}"))})
}

#[track_caller]
fn status(client: &Client, task: &Value) -> Value {
    client.send("tasks/get", task.clone()).result()["status"].take()
}

#[track_caller]
fn text_of(client: &Client, task: &Value) -> Value {
    eventually("the task completes", || status(client, task) == "completed");
    let mut result = match client.kind {
        Kind::Modern => client.send("tasks/get", task.clone()).result()["result"].take(),
        Kind::Legacy | Kind::Bare => client.send("tasks/result", task.clone()).result(),
    };
    result["content"][0]["text"].take()
}

#[test]
fn a_task_is_declared_begun_polled_cancelled_and_collected() {
    each(TOPOLOGY.server_kinds(), |(transport, era)| {
        let test_env = TestEnv::new(Fixture::new(transport, era), json!({}));
        let kind = if era == Era::Modern { Kind::Modern } else { Kind::Legacy };
        let begun = ROUTES.map(|(path, prefix)| {
            let client = taking_tasks(test_env.gateway.user("alice").at(path), kind);
            let declared = introduction(&client)["capabilities"].take();
            let offer = declared.get("tasks").or(declared["extensions"].get(EXTENSION));
            assert!(offer.is_some(), "{path}: {declared}");
            let [kept, dropped] =
                [path, ""].map(|text| begin(&client, &format!("{prefix}job"), text));
            client.send("tasks/cancel", dropped.clone()).result();
            assert_eq!(status(&client, &dropped), "cancelled");
            assert_eq!(status(&client, &kept), "working");
            (client, kept, path)
        });
        test_env.fixture.open_gate("done");
        for (client, task, path) in begun {
            assert_eq!(text_of(&client, &task), path);
        }
    });
}

#[test]
fn across_eras_the_call_is_answered_in_full() {
    each([(Kind::Legacy, Era::Modern), (Kind::Modern, Era::Legacy)], |(kind, era)| {
        let test_env = TestEnv::on_a_pipe(era);
        test_env.fixture.open_gate("done");
        let result = job(&taking_tasks(test_env.gateway.user("alice"), kind), "fx_job", "whole");
        assert_eq!(result["content"][0]["text"], "whole", "{result}");
    });
}

#[test]
fn on_the_merged_route_a_task_is_found_on_its_own_server() {
    each(SAME_ERA, |(kind, era)| {
        let [one, two] = [(); 2].map(|()| Fixture::new(Transport::Stdio, era));
        let gateway =
            TOPOLOGY.ready(json!({"mcpServers": {"one": one.entry(), "two": two.entry()}}));
        let client = taking_tasks(gateway.admin(), kind);
        for (fixture, name) in [(&two, "two"), (&one, "one")] {
            let task = begin(&client, &format!("{name}_job"), name);
            fixture.open_gate("done");
            assert_eq!(text_of(&taking_tasks(gateway.admin(), kind), &task), name);
        }
    });
}

#[test]
fn another_users_task_looks_like_one_that_does_not_exist() {
    each(SAME_ERA, |(kind, era)| {
        let test_env = TestEnv::on_a_pipe(era);
        let alice = taking_tasks(test_env.gateway.user("alice"), kind);
        let task = begin(&alice, "fx_job", "private");
        let last = if kind == Kind::Modern { "tasks/update" } else { "tasks/result" };
        for (path, _) in ROUTES {
            let bob = taking_tasks(test_env.gateway.user("bob").at(path), kind);
            for method in ["tasks/get", "tasks/cancel", last] {
                let refusal = |task: &Value| {
                    let error = bob.send(method, task.clone()).assert_error(200, -32602).error();
                    error.to_string().replace(task["taskId"].as_str().unwrap(), "")
                };
                assert_eq!(refusal(&task), refusal(&json!({"taskId": "made-up"})));
                assert_eq!(test_env.fixture.received(method), []);
            }
        }
        assert_eq!(status(&alice, &task), "working");
    });
}

#[test]
fn a_task_that_outlives_the_gateway_is_still_its_owners_alone() {
    let mut test_env = TestEnv::new(Fixture::new(Transport::Http, Era::Modern), json!({}));
    let [alice, bob] =
        ["alice", "bob"].map(|user| taking_tasks(test_env.gateway.user(user), Kind::Modern));
    let task = begin(&alice, "fx_job", "private");
    test_env.gateway.relaunch(Signal::TERM);
    bob.send("tasks/get", task.clone()).assert_error(200, -32602);
    assert_eq!(status(&alice, &task), "working");
}

#[test]
fn each_user_lists_only_their_own_tasks() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let connect = |user, path| taking_tasks(test_env.gateway.user(user).at(path), Kind::Legacy);
    let begun = ["alice", "bob"].map(|user| (user, begin(&connect(user, "/mcp"), "fx_job", user)));
    for (user, task) in begun {
        for (path, _) in ROUTES {
            let list = connect(user, path).send("tasks/list", json!({})).result();
            let ids = list["tasks"].as_array().unwrap().iter().map(|task| &task["taskId"]);
            assert_eq!(ids.collect::<Vec<_>>(), [&task["taskId"]], "{user} on {path}");
        }
    }
}

#[test]
fn news_of_a_task_reaches_only_its_owner() {
    const STATUS: &str = "notifications/tasks/status";
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let mut owners = ["alice", "bob"].map(|user| {
        let client = taking_tasks(test_env.gateway.user(user), Kind::Legacy);
        (client.listen(&[]), begin(&client, "fx_job", user))
    });
    for (_, task) in &owners {
        let notification = json!({"method": STATUS, "params": task});
        test_env.gateway.client(Kind::Bare).call("fx_notify", notification).result();
    }
    for (stream, task) in &mut owners {
        assert_eq!(stream.until(STATUS)["params"], *task);
    }
}

#[test]
fn a_reused_id_passes_to_its_new_owner_unless_each_user_has_an_instance() {
    each([("shared", false), ("user", true)], |(isolation, keeps)| {
        let test_env =
            TestEnv::new(Fixture::stdio(Script::default()), json!({"isolation": isolation}));
        let [alice, bob] = ["alice", "bob"].map(|user| test_env.client(user, Kind::Legacy));
        let task = json!({"taskId": "1"});
        for client in [&alice, &bob] {
            client.call("fx_result", json!({"result": {"task": task}})).result();
        }
        let reaches = |client: &Client| {
            let before = test_env.fixture.received("tasks/get").len();
            client.send("tasks/get", task.clone());
            test_env.fixture.received("tasks/get").len() > before
        };
        assert_eq!((reaches(&alice), reaches(&bob)), (keeps, true));
    });
}

#[test]
fn an_elicitation_with_the_id_of_a_task_gives_no_right_to_it() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let (alice, bob) =
        (test_env.client("alice", Kind::Legacy), test_env.client("bob", Kind::Legacy));
    let task = begin(&alice, "fx_job", "private");
    let params = json!({"message": "Who?", "elicitationId": task["taskId"]});
    let call = bob.call_request("fx_ask", json!({"params": params}));
    answers_in(&converse(&bob, &call, &json!({"action": "accept"})).1);
    bob.send("tasks/get", task.clone()).assert_error(200, -32602);
    assert_eq!(status(&alice, &task), "working");
}

#[test]
fn the_progress_of_a_task_comes_on_its_owners_standalone_stream() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let streams = ["alice", "bob"].map(|user| {
        let client = test_env.client(user, Kind::Legacy);
        let call = tracked(&client, "fx_job", json!({"text": user, "until": "done"}));
        call.edit(|message| message["params"]["task"] = json!({})).send().result();
        (user, client.listen(&[]))
    });
    test_env.fixture.open_gate("done");
    for (user, mut stream) in streams {
        let step = stream.until(PROGRESS)["params"].take();
        assert_eq!((&step["progressToken"], &step["message"]), (&json!("token"), &json!(user)));
    }
}
