//! Tests the operator's one view of all nodes, over the admin API and the command line.

use crate::support::*;

fn config(fixture: &Fixture, settings: Value) -> Value {
    json!({"mcpServers": {"fx": fixture.entry().with(settings)}})
}

fn overview(node: &Gateway) -> Value {
    node.admin().get("/admin/api/cluster").ok()
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

fn id(node: &Gateway) -> String {
    overview(node)["node"].as_str().unwrap().into()
}

fn serving(settings: Value) -> (Fixture, Nodes) {
    let fixture = Fixture::stdio(Script::default());
    let nodes = Nodes::ready(config(&fixture, settings));
    let knows_all = |node| each(&overview(node)["nodes"], "reachable") == json!([true, true, true]);
    eventually("the nodes know each other", || nodes.iter().all(knows_all));
    (fixture, nodes)
}

fn send_command(node: &Gateway, route: &str) -> Reply {
    node.admin().post(&format!("/admin/api/{route}"))
}

fn states(nodes: &Nodes) -> Value {
    nodes.iter().map(|node| node.server("fx")["state"].clone()).collect()
}

/// Gives the exit code, and all that it printed.
fn cli(node: &Gateway, args: &[&str]) -> (i32, String) {
    let mut command = node.command(args);
    let output = command.args(["--url", &node.url(), "--key", &node.admin_key()]).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[test]
fn nodes_in_their_own_folders_have_one_hash_until_a_secret_differs() {
    let (fixture, nodes) = serving(json!({"env": {"TOKEN": "the first token"}}));
    let cluster = overview(&nodes[0]);
    assert_eq!(cluster["configsDiffer"], false, "{cluster}");
    assert_eq!(cluster["nodes"], overview(&nodes[2])["nodes"]);
    assert_eq!(cluster["nodes"][1]["servers"], json!({"fx": "ready"}));
    assert_eq!(cli(&nodes[0], &["status", "--check"]).0, 0);

    let other = config(&fixture, json!({"env": {"TOKEN": "the second token"}}));
    let _fourth = Gateway::start(Nodes::config(&nodes.redis, other));
    eventually("it is flagged", || overview(&nodes[0])["configsDiffer"] == true);
    let (code, printed) = cli(&nodes[0], &["status", "--check"]);
    assert!(code == 1 && printed.contains("configs differ"), "{printed}");
}

#[test]
fn a_frozen_node_is_shown_as_unreachable() {
    let (_fixture, nodes) = serving(json!({}));
    let frozen = id(&nodes[2]);
    nodes[2].signal(Signal::STOP);
    let cluster = overview(&nodes[0]);
    nodes[2].signal(Signal::CONT);
    let silent = cluster["nodes"].as_array().unwrap().iter().filter(|it| it["reachable"] == false);
    assert_eq!(silent.map(|it| &it["id"]).collect::<Vec<_>>(), [&json!(frozen)], "{cluster}");
    assert_eq!(cluster["configsDiffer"], false);
}

#[test]
fn a_restart_reaches_every_node_and_ends_at_the_first_that_fails() {
    let (fixture, nodes) = serving(json!({}));
    let reply = send_command(&nodes[1], "servers/fx/restart").ok();
    assert_eq!(each(&reply["nodes"], "outcome"), json!(["done", "done", "done"]));
    assert_eq!(reply["pid"], nodes[1].server("fx")["pid"]);
    assert_eq!(fixture.starts().len(), 6);
    for node in nodes.iter() {
        eventually("it logs who asked", || node.log().contains("an admin asked for restart"));
    }

    fixture.set_script(&Script::default().fault("initialize", Fault::error(7)));
    let reply = send_command(&nodes[1], "servers/fx/restart");
    let outcomes = each(&reply.assert_status(502).json()["nodes"], "outcome");
    assert_eq!(outcomes, json!(["failed", "skipped", "skipped"]));
    send_command(&nodes[1], "servers/absent/restart").assert_status(404);
}

#[test]
fn a_singleton_is_restarted_once_and_its_node_starts_first_and_stops_last() {
    let (fixture, nodes) = serving(json!({"singleton": true}));
    let other = nodes.iter().find(|node| node.server("fx")["pid"].is_null()).unwrap();
    let owner = other.server("fx")["runsOn"].clone();
    for node in overview(other)["nodes"].as_array().unwrap() {
        assert_eq!(node["holds"] == json!(["fx"]), node["id"] == owner);
    }
    assert_eq!(send_command(other, "servers/fx/restart").ok()["nodes"][0]["id"], owner);
    assert_eq!(fixture.starts().len(), 2);
    assert_eq!(send_command(other, "servers/fx/stop").ok()["nodes"][2]["id"], owner);
    assert!(fixture.running().is_empty());
    assert_eq!(send_command(other, "servers/fx/start").ok()["nodes"][0]["id"], owner);
    assert_eq!((states(&nodes), fixture.starts().len()), (json!(["ready", "ready", "ready"]), 3));
}

#[test]
fn a_stop_holds_through_a_restart_for_the_nodes_that_it_was_meant_for() {
    let (_fixture, mut nodes) = serving(json!({}));
    assert_eq!(cli(&nodes[0], &["stop", "fx", "--node", &id(&nodes[1])]).0, 0);
    assert_eq!(states(&nodes), json!(["ready", "stopped", "ready"]));
    nodes[2].relaunch(Signal::TERM);
    nodes[2].wait_for_state("fx", "ready");
    nodes[1].relaunch(Signal::TERM);
    assert_eq!(nodes[1].server("fx")["state"], "stopped");

    eventually("all three stop", || cli(&nodes[0], &["stop", "fx"]).1.matches("done").count() == 3);
    nodes[2].relaunch(Signal::TERM);
    assert_eq!(states(&nodes), json!(["stopped", "stopped", "stopped"]));
}

#[test]
fn a_reload_that_a_later_node_rejects_is_a_failure() {
    let (_fixture, nodes) = serving(json!({}));
    assert_eq!(
        each(&send_command(&nodes[0], "reload").ok()["nodes"], "ok"),
        json!([true, true, true])
    );
    nodes[1].write_config(&json!({"mcpServer": {}}));
    assert!(send_command(&nodes[0], "reload").assert_status(502).body.contains("mcpServer"));
    let refused = send_command(&nodes[1], "reload").assert_status(400).json();
    assert_eq!(each(&refused["nodes"], "outcome"), json!(["failed", "skipped", "skipped"]));
    let (code, printed) = cli(&nodes[0], &["reload"]);
    assert!(code == 1 && printed.contains(&format!("on {}", id(&nodes[1]))), "{printed}");
}

#[test]
fn one_node_can_be_read_through_another_and_calls_are_merged() {
    let (_fixture, nodes) = serving(json!({}));
    let (far, get) =
        (id(&nodes[2]), |route: &str| nodes[0].admin().get(&format!("/admin/api/{route}")));
    let name = far.split_once('/').unwrap().0;
    assert_eq!(get(&format!("servers/fx?node={name}")).ok()["pid"], nodes[2].server("fx")["pid"]);
    assert!(cli(&nodes[0], &["logs", "fx", "--json", "--node", name]).1.contains(&far));
    assert!(get("servers/fx?node=absent").assert_status(404).body.contains("no node"));

    nodes[2].user("alice").connect(Kind::Bare).assert_echoes("fx_echo");
    assert_eq!(each(&get("calls?user=alice").ok()["calls"], "node"), json!([far]));
}

#[test]
fn in_an_outage_every_command_says_that_only_this_node_was_reached() {
    let (_fixture, mut nodes) = serving(json!({}));
    let metrics = |node: &Gateway| node.admin().get("/metrics").body;
    assert!(metrics(&nodes[0]).contains("greenroom_cluster_nodes 3"));
    assert_eq!(cli(&nodes[1], &["doctor"]).0, 0);
    nodes.redis.stop(Signal::KILL);
    eventually("it is noticed", || metrics(&nodes[0]).contains("greenroom_redis_up 0"));
    for args in [&["status", "--check"][..], &["stop", "fx"], &["reload"]] {
        let (code, printed) = cli(&nodes[0], args);
        assert!(code == 1 && printed.contains("only this node was reached"), "{printed}");
    }
    assert_eq!(states(&nodes), json!(["stopped", "ready", "ready"]));
    let (code, printed) = cli(&nodes[1], &["doctor"]);
    assert!(code == 1 && printed.contains("error: Redis is unavailable"), "{printed}");
}

#[test]
fn a_loss_of_state_is_a_warning_until_it_is_cleared() {
    let nodes = Nodes::start(1, json!({}));
    let check = || cli(&nodes[0], &["status", "--check"]);
    assert_eq!(check().0, 0);
    nodes.redis.command("DEL {greenroom}:state");
    eventually("it warns", || matches!(check(), (1, said) if said.contains("Redis lost its data")));
    assert!(overview(&nodes[0])["stateLostAt"].is_u64());
    nodes.redis.command("HDEL {greenroom}:state lost");
    eventually("it is cleared", || check().0 == 0);
}

#[test]
fn a_round_goes_on_when_its_client_has_left() {
    let (fixture, nodes) = serving(json!({}));
    let before: Vec<u32> = nodes.iter().map(|node| node.server_pid("fx")).collect();
    fixture.set_script(&Script::default().fault("initialize", Fault::gate("open")));
    let asked = nodes[0].admin().http("POST", "/admin/api/servers/fx/restart").start();
    eventually("the first node is at it", || fixture.starts().len() == 4);
    drop(asked);
    // By its reply, that node has had the chance to see the client go.
    overview(&nodes[0]);
    fixture.open_gate("open");
    for (node, pid) in nodes.iter().zip(before) {
        node.wait_for_server("fx", |it| it["state"] == "ready" && it["pid"] != pid);
    }
    assert_eq!(fixture.starts().len(), 6);
}
