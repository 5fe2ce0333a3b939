//! Tests which headers reach an HTTP server.

use super::TOPOLOGY;
use crate::support::*;

/// Returns the call as the server received it.
fn sent_on(caller: Caller, fixture: &Fixture) -> Received {
    caller.connect(Kind::Legacy).assert_echoes("fx_echo");
    fixture.received("tools/call").pop().unwrap()
}

#[test]
fn configured_headers_go_with_every_request_and_the_clients_own_do_not() {
    each(REMOTE_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = TOPOLOGY.for_two_users(
            fixture.entry().with(json!({"headers": {"Authorization": "Bearer upstream"}})),
        );
        sent_on(
            gateway.user("alice").header("cookie", "private").header("x-other", "private"),
            &fixture,
        );
        for request in fixture.traffic() {
            assert_eq!(request.header("authorization"), Some("Bearer upstream"), "{request:?}");
            let all = format!("{request:?}");
            assert!(!all.contains("private") && !all.contains(&key_of("alice")), "{all}");
        }
    });
}

#[test]
fn forwarded_headers_carry_each_calls_own_values() {
    each(REMOTE_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = TOPOLOGY
            .for_two_users(fixture.entry().with(json!({"forwardHeaders": ["X-Request-Id"]})));
        for (name, id) in
            [("alice", Some("a1")), ("alice", Some("a2")), ("bob", Some("b1")), ("alice", None)]
        {
            let caller =
                id.iter().fold(gateway.user(name), |caller, id| caller.header("x-request-id", id));
            assert_eq!(sent_on(caller, &fixture).header("x-request-id"), id);
        }
    });
}

#[test]
fn the_header_that_carried_the_gateways_key_is_never_forwarded() {
    let fixture = Fixture::http(Script::default());
    let gateway = TOPOLOGY.for_two_users(
        fixture.entry().with(json!({"forwardHeaders": ["Authorization", "X-Api-Key"]})),
    );
    assert_eq!(sent_on(gateway.user("alice"), &fixture).header("authorization"), None);

    let own_token =
        gateway.keyless().header("x-api-key", &key_of("bob")).key("bobs-upstream-token");
    let call = sent_on(own_token, &fixture);
    assert_eq!(call.header("authorization"), Some("Bearer bobs-upstream-token"));

    sent_on(gateway.user("alice").header("x-api-key", &key_of("alice")), &fixture);
    let all = format!("{:?}", fixture.traffic());
    assert!(!all.contains(&key_of("alice")) && !all.contains(&key_of("bob")), "{all}");
}
