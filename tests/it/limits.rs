//! Tests request limits, which are exact.

use crate::support::*;

fn limited(group: Value, alice: Value, servers: Value) -> Gateway {
    avoid_end_of(DAY);
    Gateway::ready(json!({
        "mcpServers": servers,
        "groups": {"eng": {"limits": group}},
        "users": [user("alice", "eng").with(json!({"limits": alice})), user("bob", "eng")],
    }))
}

fn per_day(count: u64) -> Value {
    json!({"requestsPerDay": count})
}

fn ping(gateway: &Gateway, name: &str) -> Request {
    gateway.user(name).connect(Kind::Bare).request("ping", json!({}))
}

/// Sends them all at once. Each must succeed or be refused for a limit.
fn admitted(requests: impl IntoIterator<Item = Request>) -> usize {
    let under_way: Vec<_> = requests.into_iter().map(|request| request.start()).collect();
    let (passed, refused): (Vec<_>, Vec<_>) =
        under_way.into_iter().map(|mut call| call.finish()).partition(Reply::has_result);
    for reply in refused {
        reply.assert_status(429);
    }
    passed.len()
}

#[test]
fn with_eleven_servers_and_a_limit_of_five_exactly_five_lists_succeed() {
    let fixture = Fixture::stdio(Script::default().listing(&["one"]));
    let asked_each_time = fixture.entry().with(json!({"refresh": "0s"}));
    let servers = (0..11).map(|number| (format!("s{number}"), asked_each_time.clone())).collect();
    let gateway = limited(json!({}), per_day(5), Value::Object(servers));
    let alice = gateway.user("alice").connect(Kind::Bare);
    for _ in 0..5 {
        assert_eq!(alice.tool_names().len(), 11);
    }
    alice.list_tools().assert_status(429);
}

#[test]
fn a_refusal_names_the_limit_keeps_the_id_and_says_when_to_retry() {
    for (limit, window) in [("requestsPerDay", DAY), ("requestsPerMinute", MINUTE)] {
        let gateway = limited(json!({}), json!({limit: 1}), json!({}));
        let list = |kind| gateway.user("alice").connect(kind).request("tools/list", json!({}));
        for kind in [Kind::Modern, Kind::Bare] {
            let request = list(kind).edit(|message| message["id"] = json!("mine"));
            // The window may turn over once among three requests, but not twice.
            let refused = (0..3).map(|_| request.send()).find(|reply| !reply.has_result()).unwrap();
            assert_eq!(refused.assert_status(429).assert_says(limit).json()["id"], "mine");
            let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
            assert!((1..=window).contains(&wait), "Retry-After: {wait}");
        }
    }
}

#[test]
fn a_users_limit_is_exact_under_concurrency_and_refused_calls_go_nowhere() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = limited(json!({}), per_day(50), json!({"fx": fixture.entry()}));
    let call = |kind| gateway.user("alice").connect(kind).call_request("fx_echo", json!({}));
    assert_eq!(admitted([Kind::Modern, Kind::Bare].into_iter().cycle().take(300).map(call)), 50);
    assert_eq!(fixture.received("tools/call").len(), 50);
    assert_eq!(gateway.usage()["users"]["alice"]["requestsToday"], 50);
    ping(&gateway, "bob").send().result();
}

#[test]
fn a_groups_limit_is_shared_by_its_members_and_exact_under_concurrency() {
    let gateway = limited(per_day(70), json!({}), json!({}));
    let pings = ["alice", "bob"].into_iter().cycle().take(300).map(|name| ping(&gateway, name));
    assert_eq!(admitted(pings), 70);
    assert_eq!(gateway.usage()["groups"]["eng"]["requestsToday"], 70);
}

#[test]
fn a_request_that_one_limit_refuses_is_not_charged_to_the_other() {
    let gateway = limited(per_day(10), per_day(3), json!({}));
    assert_eq!(admitted(vec![ping(&gateway, "alice"); 20]), 3);
    assert_eq!(admitted(vec![ping(&gateway, "bob"); 20]), 7);
    assert_eq!(gateway.usage()["users"]["bob"]["requestsToday"], 7);
}

#[test]
fn each_request_of_a_batch_counts() {
    let gateway = limited(json!({}), per_day(5), json!({}));
    let alice = gateway.user("alice").connect(Kind::Bare);
    let batch = || json!([1, 2, 3].map(|id| json!({"jsonrpc": "2.0", "id": id, "method": "ping"})));
    let answered = |reply: Reply| reply.body.matches("\"result\"").count();
    assert_eq!(answered(alice.post(batch()).send()), 3);
    let second = answered(alice.post(batch()).send());
    assert_eq!(second + admitted(vec![ping(&gateway, "alice"); 5]), 2);
}

#[test]
fn notifications_and_admin_calls_cost_nothing_but_initialize_does() {
    avoid_end_of(DAY);
    let alice = user("alice", "eng").with(json!({"admin": true, "limits": per_day(3)}));
    let gateway = Gateway::start(json!({"groups": {"eng": {}}, "users": [alice]}));
    let client = gateway.user("alice").connect(Kind::Legacy);
    let free = || {
        client.notify("notifications/initialized", json!({})).assert_status(202);
        gateway.user("alice").get("/admin/api/servers").ok();
    };
    free();
    assert_eq!(admitted(vec![ping(&gateway, "alice"); 5]), 2);
    free();
}
