//! Tests a group's limits on some tools.

use crate::support::*;

fn config(entry: Value, limits: Value) -> Value {
    avoid_end_of(DAY);
    json!({
        "mcpServers": {"fx": entry},
        "groups": {"all": {"toolLimits": limits, "userLimits": {"requestsPerDay": 2}}},
        "users": [user("alice", "all"), user("bob", "all"), user("carol", "all")],
    })
}

fn call(gateway: &Gateway, user: &str, tool: &str) -> Reply {
    gateway.user(user).connect(Kind::Bare).call(tool, json!({}))
}

fn assert_all_or_nothing(one: &Gateway, other: &Gateway) {
    call(one, "alice", "fx_say").result();
    call(other, "alice", "fx_say").result();
    call(one, "alice", "fx_say").assert_status(429).assert_says("the user's requestsPerDay");
    call(other, "bob", "fx_say").result();
    let refused = call(one, "bob", "fx_say");
    refused.assert_status(429).assert_says("the group's requestsPerDay of 3 for fx/ec* is spent");
    assert!((1..=DAY).contains(&refused.header("retry-after").unwrap().parse::<u64>().unwrap()));
    call(other, "bob", "fx_count").result();
}

#[test]
fn members_share_a_limit_and_a_refusal_by_one_limit_spends_no_other() {
    let fixture = Fixture::stdio(Script::default());
    let entry = fixture.entry().with(json!({"overrides": {"echo": {"name": "say"}}}));
    let config = config(entry, json!({"fx/ec*": {"requestsPerDay": 3}}));
    let mut gateway = Gateway::ready(config.clone());
    assert_all_or_nothing(&gateway, &gateway);
    gateway.relaunch(Signal::TERM);
    call(&gateway, "carol", "fx_say").assert_status(429);

    let nodes = Nodes::start(2, config);
    nodes.iter().for_each(Gateway::wait_until_ready);
    assert_all_or_nothing(&nodes[0], &nodes[1]);
}

#[test]
fn the_first_call_to_a_lazy_server_counts_once() {
    // With two servers that have no prefix, nothing says whose a name is until they have listed it.
    each([true, false], |prefix| {
        let (fixture, other) =
            (Fixture::stdio(Script::default()), Fixture::stdio(Script::default().listing(&["x"])));
        let start = if prefix { "lazy" } else { "background" };
        let entry = fixture.entry().with(json!({"start": start, "prefix": prefix}));
        let more = json!({"mcpServers": {"other": other.entry().with(json!({"prefix": false}))}});
        let gateway =
            Gateway::start(config(entry, json!({"fx/echo": {"requestsPerDay": 2}})).with(more));
        let name = if prefix { "fx_echo" } else { "echo" };
        let statuses = ["alice", "bob", "carol"].map(|user| call(&gateway, user, name).status);
        assert_eq!((statuses, fixture.received("tools/call").len()), ([200, 200, 429], 2));
    });
}

#[test]
fn answering_the_question_of_a_waiting_call_is_no_second_call() {
    let fixture = Fixture::new(Transport::Stdio, Era::Legacy);
    let gateway = Gateway::ready(config(fixture.entry(), json!({"fx/ask": {"requestsPerDay": 1}})));
    let alice =
        gateway.user("alice").capabilities(json!({"elicitation": {}})).connect(Kind::Modern);
    let asked = alice.call("fx_ask", json!({})).result();
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answers = json!({key: {"action": "decline"}});
    let params =
        json!({"name": "fx_ask", "requestState": asked["requestState"], "inputResponses": answers});
    assert_eq!(alice.send("tools/call", params).structured()["answers"][0]["action"], "decline");
    call(&gateway, "bob", "fx_ask").assert_status(429);
}

#[test]
fn a_refusal_neither_wakes_a_lazy_server_nor_spends_a_request() {
    let fixture = Fixture::stdio(Script::default());
    let entry = json!({"start": "lazy", "overrides": {"echo": {"name": "say"}}});
    let limits = json!({"fx/echo": {"requestsPerDay": 0}});
    let gateway = Gateway::start(config(fixture.entry().with(entry), limits));
    for _ in 0..3 {
        call(&gateway, "alice", "fx_say").assert_status(429).assert_says("for fx/echo");
    }
    assert!(fixture.starts().is_empty());
    call(&gateway, "alice", "fx_count").result();
}
