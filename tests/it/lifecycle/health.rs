//! Tests that a server is judged by its progress: a frozen one is replaced, and a busy one is left alone.

use super::*;

fn watched(entry: Value) -> Value {
    entry.with(json!({"healthCheck": "100ms"}))
}

#[test]
fn a_silent_server_is_probed_in_the_way_of_its_era() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let (probe, other) = match era {
            Era::Modern => ("server/discover", "ping"),
            _ => ("ping", "server/discover"),
        };
        let before = fixture.received(other).len();
        reload(&gateway, &only(watched(fixture.entry())));
        fixture.wait_for(4, probe);
        assert_eq!(fixture.received(other).len(), before);
    });
}

#[test]
fn a_frozen_process_is_replaced_even_in_the_middle_of_a_call() {
    each([(Era::Legacy, 0), (Era::Modern, 0), (Era::Legacy, 1)], |(era, calls)| {
        let fixture = Fixture::new(Transport::Stdio, era);
        let gateway = Gateway::ready(only(watched(fixture.entry())));
        let client = gateway.client(Kind::Bare);
        let held: Vec<_> = (0..calls).map(|_| held_call(&client, &fixture)).collect();
        let pid = gateway.server_pid("fx");
        signal(pid, Signal::STOP);
        for mut call in held {
            call.finish().assert_error(200, -32603).assert_says("frozen");
        }
        gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["pid"] != pid);
        assert!(!fixture.is_alive(pid));
        client.assert_echoes("fx_echo");
    });
}

#[test]
fn a_server_that_answers_nothing_and_has_no_call_is_replaced() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::ready(only(watched(fixture.entry())));
        let probes = if era == Era::Modern { "server/discover" } else { "ping" };
        fixture.set_script(
            &Script::default()
                .fault(probes, Fault::gate("thaw"))
                .fault("tools/list", Fault::gate("thaw")),
        );
        gateway.wait_for_server("fx", |it| it["lastError"] == "it stopped answering");
        fixture.open_gate("thaw");
        gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["restarts"] != 0);
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
    });
}

#[test]
fn a_server_that_is_too_busy_with_a_call_to_answer_a_probe_is_left_alone() {
    each([Transport::Stdio, Transport::Http, Transport::Sse], |transport| {
        let [busy, clock] = [(); 2].map(|()| Fixture::new(transport, Era::Legacy));
        let gateway = Gateway::ready(json!({"mcpServers": {
            "fx": watched(busy.entry()),
            "clock": clock.entry().with(json!({"healthCheck": "800ms"})),
        }}));
        let mut call = held_call(&gateway.client(Kind::Bare), &busy);
        let restarts = gateway.server("fx")["restarts"].take();
        let silent = Script::default().fault("*", Fault::gate("done"));
        [&busy, &clock].iter().for_each(|fixture| fixture.set_script(&silent));
        // One that is just as silent, is given more time and has no call shows that the time has passed.
        gateway.wait_for_server("clock", |server| server["restarts"] != 0);
        let server = gateway.server("fx");
        assert_eq!((&server["state"], &server["restarts"]), (&json!("ready"), &restarts));
        busy.open_gate("done");
        call.finish().result();
    });
}

#[test]
fn a_server_that_ignores_pings_but_works_is_left_alone() {
    let fixture = Fixture::stdio(Script::default().fault("ping", Fault::Hang));
    let gateway = Gateway::ready(only(watched(fixture.entry())));
    fixture.wait_for(3, "ping");
    assert_eq!(gateway.server("fx")["restarts"], 0);
}

#[test]
fn a_server_in_backoff_fails_its_calls_without_waiting_for_the_next_attempt() {
    let dying = Script { die_at_start: Some("no licence".into()), ..Script::default() };
    let fixture = Fixture::stdio(dying);
    let gateway = Gateway::start(only(fixture.entry().with(json!({"protocol": "legacy"}))));
    let client = gateway.client(Kind::Bare);
    // A call that waited, or started the server, would end only after the count had gone up.
    eventually("a call fails within one pause", || {
        let paused = gateway.wait_for_state("fx", "backoff");
        client.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("failed to start");
        gateway.server("fx")["restarts"] == paused["restarts"]
    });
}

#[test]
fn past_its_bound_on_calls_only_that_servers_callers_are_refused() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let [fixture, other] = [(); 2].map(|()| Fixture::new(transport, Era::Legacy));
        let entry = fixture.entry().with(json!({"maxInFlight": 3}));
        let gateway = Gateway::ready(json!({"mcpServers": {"fx": entry, "other": other.entry()}}));
        let client = gateway.client(Kind::Bare);
        let held = [(); 3].map(|()| held_call(&client, &fixture));

        let refused = client.call("fx_echo", json!({}));
        assert!(
            refused.assert_status(503).assert_says("maxInFlight").header("retry-after").is_some()
        );
        client.assert_echoes("other_echo");
        client.list_tools().result();

        fixture.open_gate("done");
        for mut call in held {
            call.finish().result();
        }
        client.assert_echoes("fx_echo");
        assert_eq!(fixture.received("tools/call").len(), 4);
    });
}
