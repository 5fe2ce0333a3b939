//! Tests that the nodes restore the state that Redis loses to an older snapshot or to its clock.

use super::state::{health, limited, ping, requests, wait_until_joined};
use crate::support::*;

fn statuses<const N: usize>(node: &Gateway, name: &str) -> [u16; N] {
    [(); N].map(|()| ping(node, name).status)
}

/// Returns a cluster in which alice has spent 5 of her 6 requests and bob has made 3, mostly after the
/// snapshot.
fn past_a_snapshot() -> Nodes {
    let redis = Redis::start();
    let config = limited(&redis, "refuse", 6);
    let nodes = Nodes::on(redis, 2, config);
    assert_eq!([statuses(&nodes[0], "alice"), statuses(&nodes[0], "bob")], [[200]; 2]);
    assert_eq!(requests(&nodes[0], "bob"), 1);
    assert_eq!(nodes.redis.command("SAVE"), "+OK\r\n");
    for node in nodes.iter() {
        assert_eq!(statuses(node, "alice"), [200; 2]);
        ping(node, "bob").result();
    }
    assert_eq!(requests(&nodes[0], "bob"), 3);
    nodes
}

fn assert_restored_once(nodes: &Nodes) {
    for node in nodes.iter() {
        eventually("it is noticed", || health(node)["stateLostAt"].is_u64());
    }
    wait_until_joined(nodes);
    assert_eq!(["alice", "bob"].map(|name| requests(&nodes[0], name)), [5, 3]);
    assert_eq!(statuses(&nodes[0], "alice"), [200, 429]);
    assert_eq!(statuses(&nodes[1], "alice"), [429]);
}

#[test]
fn an_older_snapshot_is_noticed_and_the_nodes_restore_what_they_know() {
    let mut nodes = past_a_snapshot();
    let session = nodes[0].admin().connect(Kind::Legacy);
    session.http("DELETE").send().assert_status(200);
    nodes.redis.stop(Signal::KILL);
    nodes.redis.launch(&[]);
    assert_restored_once(&nodes);
    eventually("one says so", || nodes.iter().any(|it| it.log().contains("back to an older one")));
    let ended = || nodes.redis.command("ZCARD {greenroom}:shelf:ended-sessions");
    eventually("the end is back", || ended() == ":1\r\n");

    nodes.redis.command("HDEL {greenroom}:state lost rolledBack");
    eventually("it is cleared", || health(&nodes[1])["stateLostAt"].is_null());
}

#[test]
fn nodes_that_went_down_with_redis_restore_it_too() {
    let mut nodes = past_a_snapshot();
    nodes.redis.stop(Signal::KILL);
    (0..2).for_each(|node| _ = nodes[node].stop(Signal::TERM));
    nodes.redis.launch(&[]);
    (0..2).for_each(|node| nodes[node].launch());
    assert_restored_once(&nodes);
}

#[test]
fn a_snapshot_that_lacks_no_count_is_noticed_and_a_whole_one_is_no_loss() {
    let mut nodes = past_a_snapshot();
    let marks = "EVAL \"return redis.call('MGET', unpack(redis.call('KEYS', '*:mark:*')))\" 0";
    nodes.redis.command("SHUTDOWN SAVE");
    nodes.redis.stop(Signal::KILL);
    nodes.redis.launch(&[]);
    for _ in 0..3 {
        let before = nodes.redis.command(marks);
        eventually("a node checks", || nodes.redis.command(marks) != before);
    }
    assert!(nodes.iter().all(|node| health(node)["stateLostAt"].is_null()));

    nodes.redis.stop(Signal::KILL);
    nodes.redis.launch(&[]);
    assert_restored_once(&nodes);
}

/// These are what Redis is left with after its clock was far ahead, without and with a call.
#[test]
fn a_meter_that_expired_early_or_lies_in_the_future_is_put_right() {
    let today = jiff::Timestamp::now().as_second() as u64 / DAY;
    let meter = "{greenroom}:meter:day:user:config:alice";
    let future = format!("SET {meter} \"{} 1 0 0 0 0 0 0 0\"", today + 40);
    each([format!("DEL {meter}"), future], |harm| {
        let redis = Redis::start();
        let config = limited(&redis, "refuse", 9).with(
            json!({"users": [user("alice", "all").with(json!({"limits": {"requestsPerDay": 3}}))]}),
        );
        let nodes = Nodes::on(redis, 1, config);
        assert_eq!(statuses(&nodes[0], "alice"), [200, 200, 200, 429]);
        nodes.redis.command(&harm);
        assert_eq!(statuses(&nodes[0], "alice"), [429; 3]);
        let today = jiff::Timestamp::now().as_second() as u64 / DAY;
        assert!(nodes.redis.command(&format!("GET {meter}")).contains(&format!("{today} 3 ")));
    });
}

#[test]
fn usage_is_deleted_only_by_a_time_that_has_held_for_a_week() {
    let nodes = Nodes::start(1, json!({}));
    let now = jiff::Timestamp::now();
    let key = |days: i64| {
        let then = now - jiff::SignedDuration::from_hours(24 * days);
        format!("{{greenroom}}:usage:{}", then.strftime("%F"))
    };
    let exists = |days| nodes.redis.command(&format!("EXISTS {}", key(days))) == ":1\r\n";
    [390, 410].iter().for_each(|days| _ = nodes.redis.command(&format!("HSET {} a 1", key(*days))));
    nodes.redis.command(&format!("EXPIRE {} 9999", key(390)));
    nodes.redis.command(&format!("HSET {{greenroom}}:state watched {}", 7 * DAY * 1000));
    eventually("the old day is deleted", || !exists(410));
    assert_eq!(nodes.redis.command(&format!("TTL {}", key(390))), ":-1\r\n");
}

#[test]
fn doctor_checks_persistence_without_the_right_to_config() {
    each([("no", true), ("yes", false)], |(append_only, is_warned)| {
        let mut redis = Redis::prepare();
        redis.launch(&["--appendonly", append_only]);
        redis
            .command("ACL SETUSER gw on >pw ~{greenroom}:* &{greenroom}:* +@all -@dangerous +info");
        let url = redis.url().replace("//", "//gw:pw@");
        let config = limited(&redis, "refuse", 1).with(json!({"redis": {"url": url}}));
        let node = Gateway::start(config.clone());
        node.write("doctor.json", &config.to_string());
        let mut doctor = node.command(&["doctor", "--config", "doctor.json"]);
        let output =
            doctor.args(["--url", &node.url(), "--key", &node.admin_key()]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(said.contains("need Redis's persistence"), is_warned, "{said}");
        assert_eq!(node.log().contains("`appendonly yes`"), is_warned);
    });
}
