//! Tests that every request gets an answer, and the client's session outlives the connection and the
//! gateway.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

/// A fixed address before a gateway, whose connections a test can cut.
struct TcpRelay {
    url: String,
    state: Arc<Mutex<RelayState>>,
}

#[derive(Default)]
struct RelayState {
    gateway: Option<String>,
    sockets: Vec<TcpStream>,
}

impl TcpRelay {
    fn to(gateway: &Gateway) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { url, state: Arc::default() };
        relay.point_at(gateway);
        let state = relay.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock();
                let Some(Ok(far)) = state.gateway.as_ref().map(TcpStream::connect) else {
                    continue;
                };
                pump(&near, &far);
                pump(&far, &near);
                state.sockets.extend([near, far]);
            }
        });
        relay
    }

    fn point_at(&self, gateway: &Gateway) {
        self.state.lock().gateway = Some(gateway.url().replace("http://", ""));
    }

    fn cut(&self) {
        let previous = std::mem::take(&mut *self.state.lock());
        previous.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    });
}

#[test]
fn a_gateway_that_is_down_or_refuses_is_named_in_an_error_for_each_request() {
    let (test_env, nobody) = (TestEnv::on_a_pipe(Era::Legacy), Port::reserve());
    let (url, dead) = (test_env.gateway.url(), format!("http://{}", nobody.address()));
    let proxy = Fixture::http(Script::default().fault("*", Fault::status(502)));
    let cases = [
        (&dead, "alice", None, format!("{dead}: could not connect")),
        (&proxy.url, "alice", None, "HTTP 502".into()),
        (&url, "nobody", None, "GREENROOM_KEY".into()),
        (&url, "alice", Some("absent"), "server".into()),
    ];
    each(cases, |(url, user, server, words)| {
        for (kind, first) in [(Kind::Legacy, "initialize"), (Kind::Modern, "server/discover")] {
            let mut command = command(&test_env.gateway, url, user);
            command.args(server.iter().flat_map(|name| ["--server", name]));
            let mut bridge = Bridge::spawn(&mut command, kind);
            for method in [first, "tools/list"] {
                assert_fails(&bridge.ask(method, json!({})), &words);
            }
            bridge.send(json!({"method": "notifications/initialized"}));
            assert_eq!(bridge.finish(), [Value::Null; 0]);
        }
    });
}

#[test]
fn a_refusal_that_has_no_id_is_given_the_requests() {
    let config =
        json!({"sizes": {"request": 4096}, "groups": {"all": {}}, "users": [user("alice", "all")]});
    let gateway = Gateway::start(config);
    for kind in STREAMING {
        let mut bridge = Bridge::connect(&gateway, &gateway.url(), kind);
        assert_fails(
            &bridge.ask("tools/list", json!({"cursor": "x".repeat(5000)})),
            "sizes.request",
        );
    }
}

#[test]
fn a_cut_connection_costs_a_legacy_client_neither_a_result_nor_an_update() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let relay = TcpRelay::to(&test_env.gateway);
    let mut bridge = Bridge::connect(&test_env.gateway, &relay.url, Kind::Legacy);
    let announcer = test_env.client("bob", Kind::Bare);
    bridge.subscribe();
    announcer.call("fx_announce", json!({"uri": README})).result();
    assert_eq!(bridge.next()["method"], UPDATED);
    relay.cut();
    announcer.call("fx_announce", json!({"uri": README})).result();
    relay.point_at(&test_env.gateway);
    bridge.until("method", UPDATED);

    bridge.start("slow", "fx_progress", json!({"steps": 1, "text": "whole", "endGate": "go"}));
    bridge.until("method", PROGRESS);
    relay.cut();
    relay.point_at(&test_env.gateway);
    test_env.fixture.open_gate("go");
    assert_eq!(text(&bridge.until("id", "slow")), "whole");
}

#[test]
fn a_restart_fails_the_calls_under_way_and_nothing_after() {
    each(STREAMING, |kind| {
        let mut test_env = TestEnv::on_a_pipe(Era::Legacy);
        let relay = TcpRelay::to(&test_env.gateway);
        let mut bridge = Bridge::connect(&test_env.gateway, &relay.url, kind);
        bridge.start("plain", "fx_hang", json!({}));
        bridge.start("streamed", "fx_progress", json!({"steps": 1, "endGate": "never"}));
        bridge.until("method", PROGRESS);
        test_env.fixture.wait_for(2, "tools/call");
        relay.state.lock().gateway = None;
        test_env.gateway.relaunch(Signal::KILL);
        relay.point_at(&test_env.gateway);

        let responses = std::iter::repeat_with(|| bridge.next()).filter(|it| !it["id"].is_null());
        responses.take(2).for_each(|response| assert_fails(&response, "gateway"));
        bridge.assert_echoes("fx_echo");
        assert_eq!(test_env.fixture.received("tools/call").len(), 3);
    });
}

#[test]
fn subscriptions_and_the_log_level_carry_over_to_a_restarted_or_replaced_gateway() {
    each([false, true], |loses_its_data| {
        let mut test_env = TestEnv::on_a_pipe(Era::Legacy);
        let relay = TcpRelay::to(&test_env.gateway);
        let mut bridge = Bridge::connect(&test_env.gateway, &relay.url, Kind::Legacy);
        bridge.subscribe();
        bridge.ask("logging/setLevel", json!({"level": "error"}));
        relay.cut();
        test_env.gateway.stop(Signal::TERM);
        if loses_its_data {
            std::fs::remove_dir_all(test_env.gateway.data_dir()).unwrap();
        }
        test_env.gateway.launch();
        relay.point_at(&test_env.gateway);

        bridge.until("method", TOOLS_CHANGED);
        test_env.client("bob", Kind::Bare).call("fx_announce", json!({"uri": README})).result();
        bridge.until("method", UPDATED);
        bridge.start("log", "fx_log", json!({"level": "info", "text": "done"}));
        let rest = bridge.finish();
        assert!(rest.iter().all(|message| message["method"] != LOG), "{rest:?}");
        assert!(rest.iter().any(|message| message["result"].is_object()), "{rest:?}");
    });
}
