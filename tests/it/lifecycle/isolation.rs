//! Tests who shares an instance of a server, how many there may be, and when they go.

use super::*;

fn isolated(fixture: &Fixture, isolation: &str) -> Value {
    fixture.entry().with(json!({"isolation": isolation}))
}

/// Returns the server's next count. It counts per process or session, so the count shows who shares one.
fn count(client: &Client) -> u32 {
    client.call("fx_count", json!({})).text().parse().unwrap()
}

fn wait_for_instances(gateway: &Gateway, count: usize) {
    gateway.wait_for_server("fx", |server| server["instances"] == count);
}

#[test]
fn state_is_shared_exactly_as_far_as_isolation_says() {
    let callers = [
        ("alice", Kind::Legacy),
        ("alice", Kind::Legacy),
        ("alice", Kind::Modern),
        ("alice", Kind::Bare),
        ("bob", Kind::Bare),
    ];
    let expectations =
        [("shared", [1, 2, 3, 4, 5]), ("user", [1, 2, 3, 4, 1]), ("session", [1, 1, 1, 2, 1])];
    // A modern HTTP server keeps no state to share.
    let stateful = SERVER_KINDS.into_iter().filter(|kind| *kind != (Transport::Http, Era::Modern));
    each(stateful, |(transport, era)| {
        for (isolation, expected) in expectations {
            let fixture = Fixture::new(transport, era);
            let gateway = Gateway::for_two_users(isolated(&fixture, isolation));
            let clients = callers.map(|(name, kind)| gateway.user(name).connect(kind));
            assert_eq!(clients.each_ref().map(count), expected, "{isolation}");
            assert!(count(&clients[0]) > expected[0], "{isolation}");
        }
    });
}

#[test]
fn when_full_the_longest_idle_instance_makes_room() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway =
            Gateway::ready(only(isolated(&fixture, "session").with(json!({"maxInstances": 2}))));
        let [recent, idle, newcomer] = [(); 3].map(|()| gateway.client(Kind::Legacy));
        let mut held = held_call(&recent, &fixture);
        assert_eq!([&recent, &idle].map(count), [1, 1]);
        fixture.open_gate("done");
        held.finish().result();

        assert_eq!(count(&newcomer), 1);
        assert_eq!(gateway.server("fx")["instances"], 2);
        assert!(fixture.running().len() <= 3, "the gateway's own, and two more");
        assert_eq!([&recent, &idle].map(count), [2, 1]);
    });
}

#[test]
fn when_every_instance_is_busy_a_newcomer_is_refused_and_not_given_anothers() {
    let fixture = Fixture::stdio(Script::default());
    let gateway =
        Gateway::for_two_users(isolated(&fixture, "user").with(json!({"maxInstances": 1})));
    let [alice, bob] = ["alice", "bob"].map(|name| gateway.user(name).connect(Kind::Bare));
    let mut held = held_call(&alice, &fixture);
    let refused = bob.call("fx_whoami", json!({}));
    assert!(refused.assert_status(503).assert_says("maxInstances").header("retry-after").is_some());

    fixture.open_gate("done");
    assert_ne!(held.finish().structured()["pid"], whoami(&bob)["pid"]);
}

#[test]
fn an_idle_instance_is_reaped_and_a_busy_one_is_not() {
    each([Transport::Stdio, Transport::Http, Transport::Sse], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway = Gateway::for_two_users(
            isolated(&fixture, "user").with(json!({"idleTimeout": "200ms"})),
        );
        let [alice, bob] = ["alice", "bob"].map(|name| gateway.user(name).connect(Kind::Legacy));
        let mut held = held_call(&alice, &fixture);
        assert_eq!([count(&alice), count(&bob)], [1, 1]);
        wait_for_instances(&gateway, 1);
        assert_eq!([count(&alice), count(&bob)], [2, 1]);

        fixture.open_gate("done");
        held.finish().result();
        wait_for_instances(&gateway, 0);
        wait_for_running(&fixture, 1);
    });
}

#[test]
fn a_sessions_instance_ends_with_the_session() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::ready(only(isolated(&fixture, "session")));
    let [ended, kept] = [(); 2].map(|()| gateway.client(Kind::Legacy));
    assert_eq!([&ended, &kept].map(count), [1, 1]);
    ended.http("DELETE").send();
    wait_for_running(&fixture, 2);
    assert_eq!(count(&kept), 2);
}

#[test]
fn the_crash_of_one_users_instance_touches_no_other() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(isolated(&fixture, "user"));
    let [alice, bob] = ["alice", "bob"].map(|name| gateway.user(name).connect(Kind::Legacy));
    assert_eq!([&alice, &bob].map(count), [1, 1]);
    alice.call("fx_crash", json!({})).assert_error(200, -32603);
    assert_eq!(count(&bob), 2);
    eventually("alice is served again", || alice.call("fx_echo", json!({})).has_result());
    assert_eq!([&alice, &bob].map(count), [1, 3]);
}

#[test]
fn isolation_holds_from_the_moment_that_a_reload_asks_for_it() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway = Gateway::for_two_users(isolated(&fixture, "shared"));
        let clients = ["alice", "bob"].map(|name| gateway.user(name).connect(Kind::Legacy));
        assert_eq!(clients.each_ref().map(count), [1, 2]);
        reload(&gateway, &for_users(isolated(&fixture, "user"), &["alice", "bob"]));
        assert_eq!(clients.each_ref().map(count), [1, 1]);
    });
}
