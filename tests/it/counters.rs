//! Tests usage counters, and what is left of them after the gateway stops.

use crate::support::*;

fn counting(fixture: &Fixture) -> Gateway {
    avoid_end_of(DAY);
    let alice = user("alice", "eng").with(json!({"limits": {"requestsPerDay": 10}}));
    Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"eng": {}},
        "users": [alice, user("bob", "eng")],
    }))
}

/// Returns today's request counts of alice, bob, their group and the server.
fn requests_today(gateway: &Gateway) -> [u64; 4] {
    let usage = gateway.usage();
    [("users", "alice"), ("users", "bob"), ("groups", "eng"), ("servers", "fx")]
        .map(|(kind, name)| usage[kind][name]["requestsToday"].as_u64().unwrap_or(0))
}

fn call(gateway: &Gateway, name: &str, times: usize) {
    (0..times).for_each(|_| gateway.user(name).connect(Kind::Modern).assert_echoes("fx_echo"));
}

#[test]
fn a_server_counts_only_the_client_requests_that_were_sent_on_to_it() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = counting(&fixture);
    assert_eq!(requests_today(&gateway), [0; 4]);
    call(&gateway, "alice", 2);
    let bob = gateway.user("bob").connect(Kind::Legacy);
    bob.send("ping", json!({})).result();
    bob.tool_names();
    bob.call("absent_echo", json!({})).error();
    bob.call("fx_fault", json!(Fault::error(4242))).error();
    gateway.user("nobody").connect(Kind::Bare).call("fx_echo", json!({})).assert_status(401);
    assert_eq!(requests_today(&gateway), [2, 5, 7, 3]);
}

#[test]
fn counters_and_spent_limits_are_exact_after_a_clean_stop() {
    each([Signal::TERM, Signal::INT], |signal| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = counting(&fixture);
        for round in 1..=2 {
            call(&gateway, "alice", 5);
            call(&gateway, "bob", 3);
            assert!(gateway.stop(signal).success());
            gateway.launch();
            assert_eq!(requests_today(&gateway), [5, 3, 8, 8].map(|count| count * round));
        }
        gateway.user("alice").connect(Kind::Bare).list_tools().assert_status(429);
    });
}
