//! Tests the ways to reach Redis: with a password, over TLS, by sentinels, and as one shard of several.

use super::state::{health, ping};
use crate::support::*;

/// Starts a node on which alice may make two requests.
fn node(redis: Value, more: Value) -> Gateway {
    avoid_end_of(DAY);
    let config = json!({
        "redis": redis,
        "secretKey": "the secret that every node of this test shares",
        "groups": {"all": {"limits": {"requestsPerDay": 2}}},
        "users": [user("alice", "all")],
    });
    Gateway::start(config.with(more))
}

#[track_caller]
fn assert_limits(node: &Gateway) {
    assert_eq!([(); 3].map(|()| ping(node, "alice").status), [200, 200, 429], "{}", node.log());
    assert_eq!(node.usage()["users"]["alice"]["requestsToday"], 2);
}

#[test]
fn an_acl_user_needs_only_its_prefix_and_no_password_is_shown() {
    let redis = Redis::start();
    redis.command(
        "ACL SETUSER gw on >right-hunter2 ~{greenroom}:* &{greenroom}:* +@all -@dangerous +info",
    );
    redis.command("ACL SETUSER default off");
    let [right, wrong] = ["right", "wrong"].map(|word| {
        node(json!({"url": redis.url().replace("//", &format!("//gw:{word}-hunter2@"))}), json!({}))
    });
    assert_limits(&right);
    ping(&wrong, "alice").assert_status(503);
    for node in [right, wrong] {
        let config = node.admin().get("/admin/api/config").ok();
        assert_eq!(config["redis"]["url"], redis.url() + "/0");
        assert!(!format!("{config}{}{}", health(&node), node.log()).contains("hunter2"));
    }
}

#[test]
fn tls_is_trusted_by_ca_file_and_not_otherwise() {
    let (mut redis, dir) = (Redis::prepare(), tempfile::tempdir().unwrap());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|name| dir.path().join(name).display().to_string());
    std::fs::write(&cert, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let port = redis.port().to_string();
    redis.launch(&[
        "--port",
        "0",
        "--tls-port",
        &port,
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        &cert,
        "--tls-key-file",
        &key,
    ]);
    let settings = json!({"url": redis.url().replace("redis:", "rediss:")});
    assert_limits(&node(settings.clone(), json!({"caFile": cert})));
    assert!(health(&node(settings, json!({})))["error"].to_string().contains("certificate"));
}

#[test]
fn counts_outlast_a_sentinels_failover() {
    let (mut primary, mut replica) = (Redis::prepare(), Redis::prepare());
    primary.launch(&["--repl-diskless-sync-delay", "0"]);
    replica.launch(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    eventually("it replicates", || primary.command("INFO replication").contains("state=online"));
    let sentinel = Redis::watching(&primary);
    let settings =
        json!({"url": primary.url(), "sentinel": {"master": "main", "urls": sentinel.url()}});
    let node = node(settings, json!({}));
    assert_limits(&node);
    eventually("it is copied", || replica.command("KEYS *usage*").contains("usage"));
    eventually("it is known", || sentinel.command("SENTINEL REPLICAS main").contains("\r\nok\r\n"));

    primary.stop(Signal::KILL);
    eventually("the replica serves", || node.admin().get("/admin/api/usage").status == 200);
    assert_eq!(node.usage()["users"]["alice"]["requestsToday"], 2);
    assert_eq!(health(&node)["stateLostAt"], Value::Null);
}

#[test]
fn any_shard_of_a_redis_cluster_leads_to_the_right_one() {
    let buses = [(); 2].map(|()| Port::reserve());
    let ports = buses.each_ref().map(|bus| bus.address().port().to_string());
    let shards = [(&ports[0], "0 8191"), (&ports[1], "8192 16383")].map(|(bus, slots)| {
        let mut shard = Redis::prepare();
        shard.launch(&["--cluster-enabled", "yes", "--cluster-port", bus]);
        shard.command(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        shard
    });
    shards[0].command(&format!("CLUSTER MEET 127.0.0.1 {} {}", shards[1].port(), ports[1]));
    for shard in &shards {
        eventually("it is whole", || shard.command("CLUSTER INFO").contains("cluster_state:ok"));
    }
    let nodes = shards.each_ref().map(|shard| node(json!({"url": shard.url()}), json!({})));
    assert_limits(&nodes[0]);
    ping(&nodes[1], "alice").assert_status(429);
}
