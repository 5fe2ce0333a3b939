//! Tests what pins outlast, and what happens when they are gone.

use super::*;

fn assert_all_withheld_until_approved(nodes: &[Gateway]) {
    for node in nodes {
        // A node that Redis has forgotten joins again.
        eventually("every node has joined", || {
            let cluster = node.admin().get("/admin/api/cluster").ok();
            let reached = cluster["nodes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["reachable"] == true);
            nodes.len() == 1 || reached.count() == nodes.len()
        });
    }
    for node in nodes {
        node.wait_for_server("fx", |it| it["state"] == "ready" && it["withheld"] == 2);
        assert_eq!(review(node)["state"], "lost");
        assert!(listed(node).is_empty());
        node.user("alice")
            .connect(Kind::Bare)
            .call("fx_steady", json!({}))
            .assert_error(200, -32602);
    }
    nodes[0].admin().post(APPROVE).ok();
    nodes.iter().for_each(|node| eventually("it lists them", || listed(node).len() == 2));
}

#[test]
fn pins_outlast_a_crash_another_command_and_a_removal() {
    let (first, second) = (fixture(), Fixture::stdio(script("Reads more")));
    let mut gateway = Gateway::ready(config(first.entry()));
    reload(&gateway, &config(second.entry()));
    assert_eq!(listed(&gateway), ["fx_steady"]);
    reload(&gateway, &json!({"mcpServers": {}}));
    reload(&gateway, &config(second.entry()));
    assert_eq!(listed(&gateway), ["fx_steady"]);
    gateway.relaunch(Signal::KILL);
    gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["withheld"] == 1);
    assert_eq!(listed(&gateway), ["fx_steady"]);
    gateway.admin().post(APPROVE).ok();
    gateway.relaunch(Signal::KILL);
    assert_eq!(listed(&gateway), ["fx_read", "fx_steady"]);
}

#[test]
fn a_database_that_is_gone_pins_nothing_afresh() {
    let fixture = fixture();
    let mut gateway = Gateway::ready(config(fixture.entry()));
    gateway.stop(Signal::TERM);
    std::fs::remove_dir_all(gateway.data_dir().join("store")).unwrap();
    gateway.write("data/.accept-store", "");
    gateway.launch();
    assert_all_withheld_until_approved(&[gateway]);
}

#[test]
fn migrate_takes_the_pins_along() {
    let (fixture, redis) = (fixture(), Redis::start());
    let mut old = Gateway::ready(config(fixture.entry()));
    old.stop(Signal::TERM);
    old.write("cluster.json", &Nodes::config(&redis, config(fixture.entry())).to_string());
    let mut command = old.command(&["migrate", "--config", "cluster.json", "--data-dir"]);
    assert!(command.arg(old.data_dir()).output().unwrap().status.success());
    fixture.rescript(|script| script.tools = tools("Reads more"));
    let nodes = Nodes::on(redis, 1, config(fixture.entry()));
    nodes[0].wait_until_ready();
    assert_eq!(listed(&nodes[0]), ["fx_steady"]);
}

#[test]
fn three_nodes_withhold_announce_once_and_approve_as_one() {
    let fixture = fixture();
    let nodes = Nodes::ready(config(fixture.entry()));
    nodes.iter().for_each(|node| assert_eq!(listed(node).len(), 2));
    reword(&nodes[0], &fixture, "Reads more");
    nodes.iter().for_each(|node| assert_eq!(listed(node), ["fx_steady"]));
    let entries = |kind| nodes.iter().map(|node| audited(node, kind).len()).sum::<usize>();
    eventually("it is announced", || entries("withheld") > 0);
    let mut stream = nodes[2].user("bob").connect(Kind::Modern).listen(&[]);
    approve(&nodes[1], json!({"digest": review(&nodes[0])["digest"]})).ok();
    nodes.iter().for_each(|node| assert_eq!(listed(node).len(), 2));
    stream.until(LIST_CHANGED);
    eventually("it is audited", || entries("approval") == 1);
    assert_eq!(entries("withheld"), 1);
}

#[test]
fn a_change_that_one_node_sees_is_approved_on_another() {
    let fixture = Fixture::http(script("For alice"));
    let entry = fixture.entry().with(json!({"headers": {"X-Who": "{user.name}"}}));
    let nodes = Nodes::start(2, config(entry));
    assert_eq!(listed(&nodes[0]).len(), 2);
    fixture.rescript(|script| script.tools = tools("For bob"));
    let bob = nodes[1].user("bob").connect(Kind::Bare);
    assert_eq!(bob.tool_names(), ["fx_steady"]);
    eventually("the other node shows it", || review(&nodes[0]).to_string().contains("For bob"));
    nodes[0].admin().post(APPROVE).ok();
    assert_eq!(bob.tool_names().len(), 2);
}

#[test]
fn an_emptied_redis_withholds_everything_on_old_nodes_and_new() {
    let fixture = fixture();
    let mut nodes = Nodes::start(1, config(fixture.entry()));
    assert_eq!(listed(&nodes[0]).len(), 2);
    nodes.redis.command("FLUSHALL");
    nodes[0].wait_for_server("fx", |it| it["withheld"] == 2);
    let late = Gateway::start(Nodes::config(&nodes.redis, config(fixture.entry())));
    nodes.push(late);
    assert_all_withheld_until_approved(&nodes);
}

#[test]
fn pins_that_a_new_node_made_in_an_emptied_redis_fall_when_an_old_node_returns() {
    let fixture = fixture();
    let mut nodes = Nodes::start(1, config(fixture.entry()));
    assert_eq!(listed(&nodes[0]).len(), 2);
    nodes[0].stop(Signal::TERM);
    nodes.redis.command("FLUSHALL");
    let late = Gateway::ready(Nodes::config(&nodes.redis, config(fixture.entry())));
    nodes.push(late);
    nodes[0].launch();
    assert_all_withheld_until_approved(&nodes);
}

#[test]
fn a_record_that_cannot_be_read_withholds_everything() {
    each(["garbage", "7"], |record| {
        let (fixture, redis) = (fixture(), Redis::start());
        redis.command(&format!("SET {{greenroom}}:record:pins:fx {record}"));
        assert_all_withheld_until_approved(&Nodes::on(redis, 1, config(fixture.entry())));
    });
}

#[test]
fn through_an_outage_a_node_judges_by_its_pins_and_approves_nothing() {
    let fixture = fixture();
    let local = json!({"redis": {"onOutage": "local"}});
    let mut nodes = Nodes::start(1, config(fixture.entry()).with(local));
    assert_eq!(listed(&nodes[0]).len(), 2);
    nodes.redis.command("SAVE");
    nodes.redis.stop(Signal::KILL);
    fixture.rescript(|script| script.tools = tools("Reads more"));
    fixture.announce_tools();
    eventually("the change is withheld", || listed(&nodes[0]) == ["fx_steady"]);
    let alice = nodes[0].user("alice").connect(Kind::Bare);
    alice.call("fx_read", json!({})).assert_error(200, -32602);
    alice.call("fx_steady", json!({})).result();
    nodes[0].admin().post(APPROVE).assert_status(503);

    nodes[0].relaunch(Signal::KILL);
    nodes[0].wait_for_state("fx", "ready");
    assert!(listed(&nodes[0]).is_empty());

    nodes.redis.launch(&[]);
    eventually("the pins are back", || listed(&nodes[0]) == ["fx_steady"]);
    eventually("it is announced", || audited(&nodes[0], "withheld").len() == 1);
    nodes[0].admin().post(APPROVE).ok();
    assert_eq!(listed(&nodes[0]).len(), 2);
}
