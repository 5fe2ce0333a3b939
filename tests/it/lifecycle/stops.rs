//! Tests that a server that the operator has stopped does not run again until they start it.

use super::*;

fn order(gateway: &Gateway, action: &str) {
    gateway.admin().post(&format!("/admin/api/servers/fx/{action}")).ok();
}

fn three_nodes(config: Value) -> Nodes {
    let nodes = Nodes::ready(config);
    wait_for_members(&nodes, 3);
    nodes
}

fn wait_for_members(nodes: &[Gateway], count: usize) {
    let members = |node: &Gateway| node.admin().get("/admin/api/cluster").ok()["nodes"].take();
    let knows_all = |node| members(node).as_array().unwrap().len() == count;
    eventually("the nodes know each other", || nodes.iter().all(knows_all));
}

#[test]
fn a_stop_outlasts_a_crash_a_change_and_a_removal() {
    each([("start", "background"), ("restart", "lazy")], |(revival, start)| {
        let [fixture, other] = [(); 2].map(|()| Fixture::stdio(Script::default()));
        let rest = json!({"mcpServers": {"other": other.entry()}});
        let config = only(fixture.entry().with(json!({"start": start}))).with(rest.clone());
        let mut gateway = Gateway::ready(config.clone());
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
        order(&gateway, "stop");

        gateway.relaunch(Signal::KILL);
        assert_eq!(gateway.server("fx")["state"], "stopped");
        let changed = config.clone().with(only(json!({"env": {"EDITION": "2"}})));
        for config in [&changed, &rest, &config] {
            reload(&gateway, config);
        }
        assert_eq!(gateway.server("fx")["state"], "stopped");
        gateway.client(Kind::Bare).call("fx_echo", json!({})).assert_says("stopped");
        gateway.client(Kind::Bare).assert_echoes("other_echo");
        assert_eq!(fixture.starts().len(), 1);

        order(&gateway, revival);
        gateway.relaunch(Signal::KILL);
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
    });
}

#[test]
fn a_stop_outlasts_the_restart_of_all_nodes_and_binds_a_new_one() {
    each([false, true], |singleton| {
        let fixture = Fixture::stdio(Script::default());
        let config = only(fixture.entry().with(json!({"singleton": singleton})));
        let mut nodes = three_nodes(config.clone());
        order(&nodes[0], "stop");
        let starts = fixture.starts().len();
        nodes.iter_mut().for_each(|node| assert!(node.stop(Signal::TERM).success()));

        let new = Gateway::start(Nodes::config(&nodes.redis, config.clone()));
        assert_eq!(new.server("fx")["state"], "stopped");
        drop(new);
        // The nodes give Redis back what it has lost.
        nodes.redis.command("FLUSHALL");
        nodes.iter_mut().for_each(Gateway::launch);
        let new = Gateway::start(Nodes::config(&nodes.redis, config));
        assert!(nodes.iter().chain([&new]).all(|node| node.server("fx")["state"] == "stopped"));
        assert_eq!(fixture.starts().len(), starts);
    });
}

#[test]
fn a_node_that_was_away_obeys_the_latest_order() {
    let fixture = Fixture::stdio(Script::default());
    let mut nodes = three_nodes(only(fixture.entry()));
    for (action, state) in [("stop", "stopped"), ("start", "ready")] {
        nodes[2].stop(Signal::TERM);
        wait_for_members(&nodes[..2], 2);
        order(&nodes[0], action);
        nodes[2].launch();
        nodes[2].wait_for_state("fx", state);
    }
    assert_eq!(fixture.starts().len(), 6);
}
