//! Tests that the gateway ends in stages, and its clients carry on with the next one.

use super::*;

#[test]
fn readiness_fails_and_connections_close_while_the_calls_in_flight_finish() {
    each([Signal::TERM, Signal::INT], |signal| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = Gateway::serving(&fixture);
        let calls = Kind::ALL.map(|kind| held_call(&gateway.client(kind), &fixture));

        gateway.signal(signal);
        let unready = eventually("readiness fails", || {
            Some(gateway.keyless().get("/readyz")).filter(|reply| reply.status == 503)
        });
        assert_eq!(unready.header("connection"), Some("close"));
        gateway.keyless().get("/healthz").assert_status(200);

        fixture.open_gate("done");
        for mut call in calls {
            let reply = call.finish();
            assert_eq!((reply.has_result(), reply.header("connection")), (true, Some("close")));
        }
        assert!(gateway.wait_for_exit().success());
        assert!(fixture.running().is_empty());
    });
}

#[test]
fn a_call_that_outlasts_the_drain_is_told_so() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let mut gateway =
            Gateway::ready(only(fixture.entry()).with(json!({"timeouts": {"drain": "200ms"}})));
        let mut call = held_call(&gateway.client(Kind::Legacy), &fixture);
        assert!(gateway.stop(Signal::TERM).success());
        call.finish().assert_error(200, -32603);
    });
}

/// Returns a config with timeouts so long that the test would time out if shutdown waited for one.
fn with_long_timeouts(entry: Value) -> Value {
    only(entry)
        .with(json!({"timeouts": {"start": "1h", "list": "1h", "call": "1h", "drain": "1h"}}))
}

#[test]
fn streams_end_cleanly_and_upstream_sessions_are_closed() {
    let fixture = Fixture::http(Script::default());
    let mut gateway = Gateway::ready(with_long_timeouts(fixture.entry()));
    let streams =
        [Kind::Legacy, Kind::Modern].map(|kind| gateway.client(kind).listen(&["fixture://readme"]));
    assert!(gateway.stop(Signal::TERM).success());
    for mut stream in streams {
        stream.finish();
    }
    let closed = fixture.traffic().iter().filter(|request| request.verb == "DELETE").count();
    assert_eq!((fixture.received("initialize").len(), closed), (2, 2));
}

#[test]
fn a_start_in_progress_is_cancelled_whoever_waits_for_it() {
    let stuck = [gated(stubborn()), stubborn().fault("tools/list", Fault::Hang)];
    let cases =
        ["call", "start", "restart"].map(|waiter| stuck.clone().map(|script| (waiter, script)));
    each(cases.concat(), |(waiter, script)| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = Gateway::ready(with_long_timeouts(lazy(&fixture)));
        if waiter == "restart" {
            order(&gateway, "start").send().ok();
        }
        let (running, lists) = (fixture.running().len(), fixture.received("tools/list").len());
        fixture.set_script(&script);
        let mut waiting = match waiter {
            "call" => gateway.client(Kind::Bare).call_request("fx_echo", json!({})).start(),
            operation => order(&gateway, operation).start(),
        };
        wait_for_running(&fixture, running + 1);
        fixture.wait_for(lists + script.faults.len(), "tools/list");

        assert!(gateway.stop(Signal::TERM).success());
        assert!(!waiting.finish().has_result());
        assert!(fixture.running().is_empty());
    });
}

#[test]
fn the_calls_of_the_last_moment_are_counted() {
    avoid_end_of(DAY);
    let fixture = Fixture::stdio(Script::default());
    let mut gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Bare);
    (0..5).for_each(|_| client.assert_echoes("fx_echo"));
    gateway.relaunch(Signal::TERM);
    assert_eq!(gateway.usage()["users"]["admin"]["requestsToday"], 5);
}

#[test]
fn a_legacy_client_keeps_its_session_across_a_restart_that_overlaps_its_call() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let mut gateway =
            Gateway::for_two_users(fixture.entry().with(json!({"isolation": "session"})));
        let session =
            gateway.user("alice").capabilities(json!({"elicitation": {}})).connect(Kind::Legacy);
        let (tools, mut call) = (session.list_tools().body, held_call(&session, &fixture));
        gateway.signal(Signal::TERM);
        eventually("it drains", || gateway.keyless().get("/readyz").status == 503);
        fixture.open_gate("done");
        call.finish().result();
        gateway.wait_for_exit();
        gateway.launch();

        assert_eq!(session.list_tools().body, tools);
        // The new gateway also knows what the client declared to the old one.
        let mut asking = session.call_request("fx_ask", json!({})).start();
        session.answer(&asking.until("elicitation/create"), json!({"action": "decline"}));
        assert_eq!(asking.finish().structured()["answers"], json!([{"action": "decline"}]));
    });
}
