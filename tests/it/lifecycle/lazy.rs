//! Tests that a server with `start: lazy` runs only while somebody uses it.

use super::*;

/// Returns a gateway that has the lazy server's catalog, and has not started it.
fn idle_gateway(fixture: &Fixture, more: Value) -> Gateway {
    let mut gateway = Gateway::ready(only(lazy(fixture).with(more)));
    order(&gateway, "start").send().ok();
    gateway.relaunch(Signal::TERM);
    gateway
}

#[test]
fn with_a_catalog_only_a_call_wakes_it_and_that_call_succeeds() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::scripted(transport, era, offering(&["echo"]));
        let gateway = idle_gateway(&fixture, json!({}));
        let before = (fixture.starts().len(), fixture.methods());
        for client in Kind::ALL.map(|kind| gateway.client(kind)) {
            assert_eq!(client.tool_names(), ["fx_echo"]);
            assert_eq!(client.send("prompts/list", json!({})).names("prompts"), ["fx_greet"]);
        }
        assert_eq!(gateway.server("fx")["state"], "idle");
        assert_eq!((fixture.starts().len(), fixture.methods()), before);

        gateway.client(Kind::Bare).assert_echoes("fx_echo");
        assert_eq!(gateway.server("fx")["state"], "ready");
    });
}

#[test]
fn concurrent_first_calls_spawn_one_process_and_all_succeed() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = idle_gateway(&fixture, json!({}));
    fixture.set_script(&gated(Script::default()));
    let client = gateway.client(Kind::Modern);
    let calls: Vec<_> = (0..100)
        .map(|n| client.call_request("fx_echo", json!({"text": n.to_string()})).start())
        .collect();
    wait_for_in_flight(&gateway, 100);
    fixture.open_gate("go");
    for (n, mut call) in calls.into_iter().enumerate() {
        assert_eq!(call.finish().text(), n.to_string());
    }
    assert_eq!(fixture.starts().len(), 2, "one start filled the cache");
}

#[test]
fn the_caller_who_woke_it_may_leave() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = idle_gateway(&fixture, json!({}));
    fixture.set_script(&gated(Script::default()));
    let call = gateway.client(Kind::Modern).call_request("fx_echo", json!({})).start();
    let pid = eventually("it is starting", || fixture.running().pop());
    drop(call);
    wait_for_in_flight(&gateway, 0);

    fixture.open_gate("go");
    assert_eq!(gateway.wait_for_state("fx", "ready")["pid"], pid);
    assert_eq!(fixture.received("tools/call"), []);
}

#[test]
fn with_no_catalog_one_tool_starts_it_and_gives_way_to_the_real_ones() {
    let cases = [
        (Kind::Legacy, "/mcp", "fx_real"),
        (Kind::Modern, "/mcp", "fx_real"),
        (Kind::Legacy, "/mcp/fx", "real"),
    ];
    each(cases, |(kind, path, real)| {
        let fixture = Fixture::stdio(offering(&["real"]));
        let gateway = Gateway::ready(only(lazy(&fixture)));
        let client = gateway.admin().at(path).connect(kind);
        let mut stream = client.listen(&[]);
        assert_eq!(client.tool_names(), ["fx_connect"]);
        assert_eq!(fixture.starts(), []);

        let hint = client.call("fx_connect", json!({})).text();
        assert!(hint.to_lowercase().contains("list"), "{hint}");
        assert_eq!(client.tool_names(), [real]);
        stream.until(TOOLS_CHANGED);
        assert_eq!(fixture.received("tools/call"), []);
    });
}

#[test]
fn an_empty_catalog_is_no_better_than_none() {
    let fixture = Fixture::stdio(offering(&[]));
    let gateway = idle_gateway(&fixture, json!({}));
    let client = gateway.client(Kind::Legacy);
    assert_eq!(client.tool_names(), ["fx_connect"]);
    fixture.set_script(&offering(&["real"]));
    client.call("fx_connect", json!({})).result();
    assert_eq!(client.tool_names(), ["fx_real"]);
}

#[test]
fn it_is_stopped_when_unused_but_never_during_a_call() {
    let [fixture, clock] = [(); 2].map(|()| Fixture::stdio(offering(&["whoami"])));
    let idling = |fixture, limit| lazy(fixture).with(json!({"idleTimeout": limit}));
    let gateway = Gateway::ready(json!({
        "timeouts": {"drain": "10ms"},
        "mcpServers": {"fx": idling(&fixture, "100ms"), "clock": idling(&clock, "500ms")},
    }));
    let client = gateway.client(Kind::Bare);
    let mut call = held_call(&client, &fixture);
    // A server that was used later, and may idle for longer, shows that the time has passed.
    client.call("clock_whoami", json!({})).result();
    gateway.wait_for_state("clock", "idle");
    assert_eq!(gateway.server("fx")["state"], "ready");
    fixture.open_gate("done");
    let first = call.finish().structured();

    assert_eq!(gateway.wait_for_state("fx", "idle")["restarts"], 0);
    wait_for_running(&fixture, 0);
    assert_eq!(client.tool_names(), ["clock_whoami", "fx_whoami"]);
    assert_ne!(whoami(&client)["pid"], first["pid"]);
}

#[test]
fn a_call_waits_for_the_process_that_is_leaving_with_the_lock() {
    let fixture =
        Fixture::stdio(Script::default().quirk(Quirk::HoldsLock).quirk(Quirk::IgnoresClosedStdin));
    let gateway = Gateway::ready(only(lazy(&fixture).with(json!({"idleTimeout": "50ms"}))));
    let client = gateway.client(Kind::Bare);
    client.assert_echoes("fx_echo");
    fixture.wait_for_event(|event| *event == Event::StdinClosed);
    client.assert_echoes("fx_echo");
    assert_eq!(fixture.starts().len(), 2);
}

#[test]
fn a_refresh_wakes_no_server() {
    let (fixture, clock) = (Fixture::stdio(offering(&["real"])), Fixture::stdio(Script::default()));
    let gateway = idle_gateway(&fixture, json!({}));
    for refresh in ["50ms", "0s"] {
        let servers = json!({
            "fx": lazy(&fixture).with(json!({"refresh": refresh})),
            "clock": clock.entry().with(json!({"refresh": "50ms", "federate": false})),
        });
        reload(&gateway, &json!({"mcpServers": servers}));
        assert_eq!(gateway.client(Kind::Bare).tool_names(), ["fx_real"]);
        clock.wait_for(clock.received("tools/list").len() + 3, "tools/list");
    }
    assert_eq!(fixture.starts().len(), 1, "one start filled the cache");
}

#[test]
fn a_subscription_counts_as_use() {
    let [fixture, clock] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let gateway = Gateway::ready(json!({"mcpServers": {
        "fx": lazy(&fixture).with(json!({"idleTimeout": "100ms"})),
        "clock": lazy(&clock).with(json!({"idleTimeout": "500ms"})),
    }}));
    let subscriber = gateway.admin().at("/mcp/fx").connect(Kind::Modern);
    subscriber.assert_echoes("echo");
    let stream = subscriber.listen(&["fixture://readme"]);
    let pid = gateway.wait_for_state("fx", "ready")["pid"].take();
    gateway.client(Kind::Bare).assert_echoes("clock_echo");
    gateway.wait_for_state("clock", "idle");
    assert_eq!(gateway.server("fx")["pid"], pid);
    drop(stream);
    gateway.wait_for_state("fx", "idle");
}
