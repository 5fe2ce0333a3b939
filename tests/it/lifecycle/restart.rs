//! Tests the operator's `restart`, `stop` and `start`, with calls under way.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

#[test]
fn the_old_process_serves_until_the_new_one_is_ready_and_then_finishes_its_calls() {
    let fixture = Fixture::stdio(Script::default());
    // A call that is only being finished is not bound by the drain timeout.
    let gateway = Gateway::ready(only(fixture.entry()).with(json!({"timeouts": {"drain": "1ms"}})));
    let (client, old) = (gateway.client(Kind::Legacy), gateway.server_pid("fx"));
    let mut call = held_call(&client, &fixture);

    fixture.set_script(&gated(Script::default()));
    let mut restart = order(&gateway, "restart").start();
    wait_for_running(&fixture, 2);
    assert_eq!(whoami(&client)["pid"], old);

    fixture.open_gate("go");
    let new = restart.finish().ok()["pid"].take();
    assert_ne!(new, old);
    assert_eq!(whoami(&client)["pid"], new);
    fixture.open_gate("done");
    assert_eq!(call.finish().structured()["pid"], old);
    wait_for_running(&fixture, 1);
}

#[test]
fn an_old_http_session_is_closed_only_after_its_last_call() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Legacy);
    let old = whoami(&client)["session"].take();
    let closed = || {
        fixture
            .traffic()
            .iter()
            .any(|it| it.verb == "DELETE" && it.header("mcp-session-id") == old.as_str())
    };
    let mut call = held_call(&client, &fixture);

    order(&gateway, "restart").send().ok();
    assert_ne!(whoami(&client)["session"], old);
    assert!(!closed());
    fixture.open_gate("done");
    assert_eq!(call.finish().structured()["session"], old);
    eventually("the old session is closed", closed);
}

#[test]
fn where_two_cannot_run_at_once_new_calls_are_held_until_it_is_back() {
    each(["stop-first", "start-first"], |mode| {
        let fixture = Fixture::stdio(Script::default().quirk(Quirk::HoldsLock));
        let gateway = Gateway::ready(only(fixture.entry().with(json!({"restartMode": mode}))));
        let (client, old) = (gateway.client(Kind::Legacy), gateway.server_pid("fx"));
        let mut earlier = held_call(&client, &fixture);

        let mut restart = order(&gateway, "restart").start();
        gateway.wait_for_state("fx", "starting");
        let mut later = client.call_request("fx_whoami", json!({})).start();
        wait_for_in_flight(&gateway, 2);
        fixture.open_gate("done");

        assert_eq!(earlier.finish().structured()["pid"], old);
        let server = restart.finish().ok();
        assert_eq!(later.finish().structured()["pid"], server["pid"]);
        assert_eq!((&server["restarts"], &server["lastError"]), (&json!(1), &Value::Null));
        let collided = fixture.events().contains(&Event::Exited { status: 1 });
        assert_eq!(collided, mode == "start-first");
    });
}

#[test]
fn a_call_that_never_ends_holds_up_a_stop_only_for_the_drain_timeout() {
    each(["stop", "restart"], |operation| {
        let fixture = Fixture::stdio(Script::default());
        let more = json!({"restartMode": "stop-first", "timeouts": {"drain": "100ms"}});
        let gateway = Gateway::ready(only(fixture.entry().with(more)));
        let mut call = held_call(&gateway.client(Kind::Bare), &fixture);
        order(&gateway, operation).send().ok();
        call.finish().assert_error(200, -32603).assert_says("stopped");
    });
}

#[test]
fn a_crash_does_not_wait_for_an_older_process_to_finish_its_call() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Bare);
    let mut call = held_call(&client, &fixture);
    order(&gateway, "restart").send().ok();
    client.call("fx_crash", json!({})).error();
    gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["restarts"] == 2);
    fixture.open_gate("done");
    call.finish().result();
}

#[test]
fn a_command_that_can_no_longer_be_run_leaves_the_old_process_serving() {
    each(["shared", "user"], |isolation| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = Gateway::prepare();
        symlink(Fixture::program(), gateway.path("server")).unwrap();
        gateway.write_config(&only(
            fixture.entry().with(json!({"command": "./server", "isolation": isolation})),
        ));
        gateway.launch();
        let client = gateway.client(Kind::Bare);
        let old = whoami(&client)["pid"].take();

        fs::remove_file(gateway.path("server")).unwrap();
        let server = order(&gateway, "restart").send().assert_status(502).json();
        assert!(server["lastError"].as_str().unwrap().contains("failed to start"), "{server}");
        assert_eq!(whoami(&client)["pid"], old);
    });
}

#[test]
fn stop_finishes_the_calls_under_way_and_lasts_until_start() {
    each(["shared", "user"], |isolation| {
        let fixture = Fixture::stdio(offering(&["echo"]));
        let entry = fixture.entry().with(json!({"isolation": isolation}));
        let gateway = Gateway::ready(only(entry.clone()));
        let session = gateway.client(Kind::Legacy);
        let mut call = held_call(&session, &fixture);

        let mut stop = order(&gateway, "stop").start();
        gateway.wait_for_state("fx", "stopped");
        fixture.open_gate("done");
        call.finish().result();
        assert_eq!(stop.finish().ok()["pid"], Value::Null);
        assert!(fixture.running().is_empty());
        assert_eq!(session.tool_names(), ["fx_echo"]);

        reload(&gateway, &only(entry.with(json!({"env": {"EDITION": "2"}}))));
        session.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("stopped");
        assert_eq!(order(&gateway, "start").send().ok()["state"], "ready");
        session.assert_echoes("fx_echo");
    });
}

#[test]
fn subscriptions_move_to_the_new_instance() {
    const URI: &str = "fixture://readme";
    let cases = [
        (Transport::Stdio, Era::Legacy, Kind::Legacy, &["restart"][..]),
        (Transport::Stdio, Era::Legacy, Kind::Modern, &["stop", "start"]),
        (Transport::Stdio, Era::Modern, Kind::Legacy, &["stop", "start"]),
        (Transport::Http, Era::Legacy, Kind::Modern, &["restart"]),
        (Transport::Http, Era::Modern, Kind::Modern, &["restart"]),
    ];
    each(cases, |(transport, era, kind, operations)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(kind);
        let mut stream = client.listen(&[URI]);
        for operation in operations {
            order(&gateway, operation).send().ok();
        }
        // An update that comes before the subscription has moved is lost, so it is repeated.
        std::thread::scope(|scope| {
            let received = scope.spawn(|| stream.until("notifications/resources/updated"));
            eventually("the update arrives", || {
                client.call("fx_announce", json!({"uri": URI})).result();
                received.is_finished()
            });
            assert_eq!(received.join().unwrap()["params"]["uri"], URI);
        });
    });
}
