//! Tests that no client gets another's reply, which is the worst fault that a gateway can have.

use super::TOPOLOGY;
use crate::support::*;

const USERS: usize = 20;

/// Checks that each client gets its own reply, though every call has the id 1. The server holds them all,
/// then answers the last first.
fn assert_each_gets_its_own(transport: Transport, era: Era, calls: usize) {
    let fixture = Fixture::new(transport, era);
    let names: Vec<_> = (0..USERS).map(|number| format!("user{number}")).collect();
    let gateway = TOPOLOGY.ready(json!({
        "mcpServers": {"fx": fixture.entry().with(json!({"isolation": "shared"}))},
        "groups": {"all": {}},
        "users": names.iter().map(|name| user(name, "all")).collect::<Vec<_>>(),
    }));
    let nonce = |number: usize| format!("nonce-{number}");
    let prepare = |number: usize| {
        let client = gateway.user(&names[number % USERS]).connect(Kind::ALL[number % 3]);
        client.call_request("fx_barrier", json!({"count": calls, "text": nonce(number)}))
    };
    // Handshakes come first, so that they use up none of a held call's timeout.
    let requests: Vec<_> = (0..calls).map(prepare).collect();
    let under_way: Vec<_> = requests.iter().map(Request::start).collect();
    for (number, mut call) in under_way.into_iter().enumerate() {
        let reply = call.finish();
        assert_eq!((reply.text(), &reply.json()["id"]), (nonce(number), &json!(1)));
    }
    assert!(
        fixture.events().contains(&Event::Released { count: calls }),
        "the barrier never engaged"
    );
    assert_eq!(fixture.received("tools/call").len(), calls);
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn a_thousand_calls_with_one_id_on_one_pipe_each_get_their_own_reply() {
    assert_each_gets_its_own(Transport::Stdio, Era::Legacy, 1000);
}

/// More than the 100 connections that an HTTP client allows by default.
#[test]
fn no_transport_or_era_mixes_replies_up() {
    each(TOPOLOGY.server_kinds(), |(transport, era)| assert_each_gets_its_own(transport, era, 150));
}

#[test]
fn a_reply_that_comes_after_its_client_has_left_reaches_nobody() {
    let fixture = Fixture::stdio(Script::default().quirk(Quirk::IgnoresCancellation));
    let gateway = TOPOLOGY.serving(&fixture);
    let client = gateway.client(Kind::Modern);
    let abandoned = client.call_request("fx_barrier", json!({"count": 2, "text": "stale"})).start();
    fixture.wait_for(1, "tools/call");
    drop(abandoned);
    fixture.wait_for(1, "notifications/cancelled");

    let arguments = json!({"count": 2, "text": "fresh", "endGate": "go"});
    let mut fresh = client.call_request("fx_barrier", arguments).start();
    fixture.wait_for_event(|event| matches!(event, Event::Released { .. }));
    fixture.open_gate("go");
    assert_eq!(fresh.finish().text(), "fresh");
}

#[test]
fn nothing_that_a_client_chose_is_an_id_upstream() {
    each(TOPOLOGY.server_kinds(), |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = TOPOLOGY.serving(&fixture);
        for kind in Kind::ALL {
            let params = json!({"name": "fx_echo", "_meta": {"progressToken": "chosen-token"}});
            let request = gateway.client(kind).request("tools/call", params);
            request.edit(|message| message["id"] = json!("chosen-id")).send().result();
        }
        for call in fixture.wait_for(3, "tools/call") {
            assert!(!call.text.contains("chosen"), "{}", call.text);
        }
    });
}
