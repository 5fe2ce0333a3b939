//! Tests servers that only one node has: a singleton, a session's instance, and a tunnel's slot.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

fn serving(fixture: &Fixture, settings: Value) -> Nodes {
    Nodes::ready(json!({"mcpServers": {"fx": fixture.entry().with(settings)}}))
}

fn singleton() -> (Fixture, Nodes) {
    let fixture = Fixture::stdio(Script::default());
    let nodes = serving(&fixture, json!({"singleton": true}));
    (fixture, nodes)
}

#[track_caller]
fn owner(nodes: &Nodes) -> usize {
    nodes.iter().position(|node| !node.server("fx")["pid"].is_null()).unwrap()
}

fn counts(client: &Client, calls: usize) -> Vec<String> {
    (0..calls).map(|_| client.call("fx_count", json!({})).text()).collect()
}

#[test]
fn a_stdio_server_runs_on_every_node() {
    let fixture = Fixture::stdio(Script::default());
    let _nodes = serving(&fixture, json!({}));
    assert_eq!(fixture.running().len(), 3);
}

#[test]
fn a_nodes_first_list_waits_for_a_singleton_that_is_starting() {
    let fixture = Fixture::stdio(Script::default().fault("initialize", Fault::gate("go")));
    let entry = fixture.entry().with(json!({"singleton": true}));
    let nodes = Nodes::start(1, json!({"mcpServers": {"fx": entry}}));
    let mut list = nodes.user("alice").connect(Kind::Bare).request("tools/list", json!({})).start();
    fixture.wait_for(1, "initialize");
    fixture.open_gate("go");
    assert!(list.finish().names("tools").contains(&"fx_echo".into()));
}

#[test]
fn a_singleton_runs_once_and_moves_when_its_node_is_killed() {
    let (fixture, mut nodes) = singleton();
    let client = nodes.user("alice").connect(Kind::Modern);
    assert_eq!(counts(&client, 4), ["1", "2", "3", "4"]);
    assert_eq!(fixture.starts().len(), 1);

    let dying = owner(&nodes);
    let mut dying = nodes.remove(dying);
    let mut held = client.on(&nodes[0]).call_request("fx_hang", json!({})).start();
    fixture.wait_for(5, "tools/call");
    dying.stop(Signal::KILL);
    held.finish().assert_error(200, -32603).assert_says("the node that runs it is gone");
    assert_eq!(counts(&client.on(&nodes[0]), 1), ["1"]);
    assert_eq!(counts(&client.on(&nodes[1]), 1), ["2"]);
    assert_eq!(fixture.starts().len(), 2);
}

#[test]
fn a_singleton_is_handed_over_without_a_failed_call_when_its_node_shuts_down() {
    let (fixture, mut nodes) = singleton();
    let leaving = owner(&nodes);
    let mut leaving = nodes.remove(leaving);
    let (client, done) = (nodes.user("alice").connect(Kind::Bare), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    client.assert_echoes("fx_echo");
                }
            });
        }
        fixture.wait_for(20, "tools/call");
        leaving.stop(Signal::TERM);
        let moved = within(TIMEOUT, || fixture.starts().len() == 2);
        done.store(true, Ordering::Relaxed);
        assert!(moved.is_some());
    });
    client.assert_echoes("fx_echo");
    assert_eq!(fixture.running().len(), 1);
}

#[test]
fn a_large_call_from_another_node_does_not_make_the_owner_take_redis_for_frozen() {
    let (_fixture, nodes) = singleton();
    let here = owner(&nodes);
    let far = nodes[(here + 1) % 3].user("alice").connect(Kind::Bare);
    let call = far.call_request("fx_echo", json!({"text": "small", "more": vec![[0]; 1 << 20]}));
    call.send().result();
    assert!(!nodes[here].log().contains("Redis is unavailable"));
}

#[test]
fn a_frozen_owner_gives_up_its_singleton_when_it_wakes() {
    let (fixture, nodes) = singleton();
    let frozen = &nodes[owner(&nodes)];
    frozen.signal(Signal::STOP);
    eventually("another node starts it", || fixture.starts().len() == 2);
    frozen.signal(Signal::CONT);
    eventually("one copy is left", || fixture.running().len() == 1);
    assert_eq!(counts(&nodes.user("alice").connect(Kind::Bare), 3), ["1", "2", "3"]);
}

#[test]
fn a_singleton_stays_where_it_is_through_an_outage() {
    let (fixture, mut nodes) = singleton();
    let (client, here) = (nodes.user("alice").connect(Kind::Bare), owner(&nodes));
    let (near, far) = (client.on(&nodes[here]), client.on(&nodes[(here + 1) % 3]));
    nodes.redis.stop(Signal::KILL);
    eventually("the others refuse", || far.call("fx_echo", json!({})).status == 503);
    for node in nodes.iter() {
        eventually("it has noticed", || node.keyless().get("/readyz").status == 503);
        node.admin().post("/admin/api/servers/fx/restart").assert_status(503);
    }
    assert_eq!(counts(&near, 1), ["1"]);

    nodes.redis.launch(&[]);
    eventually("the others reach it again", || far.call("fx_echo", json!({})).has_result());
    assert_eq!(counts(&far, 1), ["2"]);
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn each_session_has_one_instance_whichever_node_it_calls() {
    each([(Transport::Stdio, Era::Legacy), (Transport::Http, Era::Legacy)], |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let mut nodes = serving(&fixture, json!({"isolation": "session"}));
        let [one, two] = [(); 2].map(|()| nodes.user("alice").connect(Kind::Legacy));
        assert_eq!(counts(&one.on(&nodes[0]), 1), ["1"]);
        assert_eq!(counts(&one, 3), ["2", "3", "4"]);
        assert_eq!(counts(&two, 3), ["1", "2", "3"]);

        let mut held = one.on(&nodes[1]).call_request("fx_hang", json!({})).start();
        fixture.wait_for(8, "tools/call");
        nodes[0].stop(Signal::KILL);
        held.finish().assert_error(200, -32603);
        assert_eq!(counts(&one.on(&nodes[1]), 1), ["1"]);
        eventually("the last node follows", || {
            one.on(&nodes[2]).call("fx_echo", json!({})).has_result()
        });
        assert_eq!(counts(&one.on(&nodes[2]), 1), ["2"]);
    });
}

#[test]
fn ending_a_session_on_any_node_ends_its_process() {
    let fixture = Fixture::stdio(Script::default());
    let nodes = serving(&fixture, json!({"isolation": "session"}));
    let client = nodes.user("alice").connect(Kind::Legacy);
    client.on(&nodes[0]).assert_echoes("fx_echo");
    client.on(&nodes[1]).assert_echoes("fx_echo");
    assert_eq!(fixture.running().len(), 4);
    client.on(&nodes[2]).http("DELETE").send().assert_status(200);
    eventually("only each node's own is left", || fixture.running().len() == 3);
    assert_eq!(fixture.starts().len(), 4);
}

fn with_slots() -> Nodes {
    let servers = json!({"fx": slot("alice"), "other": slot("alice")});
    let all = json!({"fileTransfer": true, "mcpServers": ["fx", "other"]});
    Nodes::start(3, json!({"mcpServers": servers, "groups": {"all": all}}))
}

#[test]
fn a_tunnel_on_one_node_serves_all_and_one_on_another_replaces_it() {
    let (nodes, fixture) = (with_slots(), Fixture::stdio(Script::default()));
    let mut first = nodes[0].fill("alice", "fx", &fixture);
    nodes.iter().for_each(|node| assert_eq!(node.wait_for_state("fx", "ready")["restarts"], 0));
    let client = nodes.user("bob").connect(Kind::Legacy);
    assert_eq!(counts(&client, 3), ["1", "2", "3"]);

    let mut second = nodes[1].fill("alice", "fx", &fixture);
    first.assert_exits(1, "replaced");
    for node in nodes.iter() {
        eventually("it is reached", || client.on(node).call("fx_echo", json!({})).has_result());
    }
    assert_eq!(counts(&client, 3), ["1", "2", "3"]);
    second.stop(Signal::TERM);
    nodes.iter().for_each(|node| _ = node.wait_for_state("fx", "detached"));
}

#[test]
fn a_file_crosses_between_slots_on_two_nodes_by_way_of_a_third() {
    let nodes = with_slots();
    let text = "0123456789".repeat(300_000);
    nodes[0].write("out/report.txt", &text);
    fs::create_dir(nodes[1].path("in")).unwrap();
    let _source = nodes[0].attach("alice", &["--name", "fx", "--share", "out"]);
    let _target = nodes[1].attach("alice", &["--name", "other", "--share", "in"]);
    nodes[2].wait_until_ready();

    let client = nodes[2].user("bob").connect(Kind::Bare);
    let arguments = json!({"from": "fx:report.txt", "to": "other:copy.txt"});
    assert_eq!(client.call("greenroom_transfer", arguments).structured()["size"], text.len());
    assert!(fs::read_to_string(nodes[1].path("in/copy.txt")).unwrap() == text);
}
