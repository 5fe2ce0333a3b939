//! Tests a socket that drops, freezes or is replaced, and a gateway that restarts.

use std::time::{Duration, Instant};

use super::config;
use crate::support::*;

/// A stdio server in alice's slot, attached through a TCP relay.
struct RelayedSlot {
    attach: Attach,
    relay: TcpRelay,
    gateway: Gateway,
    fixture: Fixture,
}

impl RelayedSlot {
    fn new() -> Self {
        let gateway = Gateway::start(config(json!({})));
        let (relay, fixture) = (TcpRelay::to(&gateway), Fixture::stdio(Script::default()));
        let mut command = gateway.attach_command("alice", &["--url", &relay.url()]);
        let attach = Attach::spawn(command.args(fixture.attach_args("fx")));
        gateway.wait_for_state("fx", "ready");
        Self { attach, relay, gateway, fixture }
    }

    /// Starts a call that the server holds until the gate `go` opens.
    fn begin_call(&self) -> Exchange {
        let arguments = json!({"count": 1, "text": "held", "endGate": "go"});
        let call = self.gateway.client(Kind::Modern).call_request("fx_barrier", arguments).start();
        self.fixture.wait_for(1, "tools/call");
        call
    }

    #[track_caller]
    fn assert_heals(&self) {
        self.gateway.wait_for_state("fx", "ready");
        self.gateway.client(Kind::Bare).assert_echoes("fx_echo");
        assert_eq!(self.fixture.starts().len(), 1, "the server was started again");
    }
}

#[test]
fn a_call_fails_when_the_socket_is_cut_and_is_not_sent_again() {
    let test_env = RelayedSlot::new();
    let mut call = test_env.begin_call();
    test_env.relay.cut();
    call.finish().assert_error(200, -32603).assert_says("tunnel");
    test_env.gateway.wait_for_state("fx", "detached");
    test_env.fixture.wait_for(1, "notifications/cancelled");

    test_env.relay.restore();
    test_env.assert_heals();
    let names = test_env.fixture.received("tools/call").into_iter();
    let names: Vec<_> = names.map(|call| call.json()["params"]["name"].take()).collect();
    assert_eq!(names, ["barrier", "echo"]);
}

#[test]
fn both_ends_find_a_frozen_link_within_30_seconds_and_keep_a_quiet_one() {
    let (test_env, quiet) = (RelayedSlot::new(), RelayedSlot::new());
    let (mut call, before) = (test_env.begin_call(), quiet.relay.carried());
    let frozen = Instant::now();
    test_env.relay.freeze();
    test_env.attach.wait_for_log("the tunnel is down: nothing came");
    eventually("the gateway gives up", || test_env.gateway.log().contains("closed: nothing came"));
    call.finish().assert_error(200, -32603);
    assert!(frozen.elapsed() < Duration::from_secs(30), "it took {:?}", frozen.elapsed());
    test_env.assert_heals();

    assert!(quiet.relay.carried() > before, "no heartbeat");
    assert!(!quiet.attach.log().contains("down"));
}

#[test]
fn it_outlasts_restarts_of_the_gateway_with_the_same_server_process() {
    let mut test_env = RelayedSlot::new();
    for signal in [Signal::TERM, Signal::KILL] {
        test_env.gateway.relaunch(signal);
        test_env.assert_heals();
    }
}

#[test]
fn a_gateway_that_shuts_down_lets_a_call_finish() {
    let mut test_env = RelayedSlot::new();
    let mut call = test_env.begin_call();
    test_env.gateway.signal(Signal::TERM);
    eventually("the gateway drains", || test_env.gateway.log().contains("shutting down"));
    test_env.fixture.open_gate("go");
    assert_eq!(call.finish().text(), "held");
    assert!(test_env.gateway.wait_for_exit().success());
    assert!(test_env.attach.is_running());
}

#[test]
fn a_second_attach_replaces_the_first_which_exits_and_ends_its_server() {
    let mut test_env = RelayedSlot::new();
    let newer = Fixture::stdio(Script::default().listing(&["echo"]));
    let _second = test_env.gateway.fill("alice", "fx", &newer);
    test_env.attach.assert_exits(1, "replaced");
    assert_eq!(test_env.fixture.running(), [0; 0]);
    let client = test_env.gateway.client(Kind::Bare);
    client.assert_echoes("fx_echo");
    assert_eq!(client.tool_names(), ["fx_echo"]);
    assert_eq!(newer.received("tools/call").len(), 1);
}

#[test]
fn one_that_was_replaced_while_away_does_not_take_the_slot_back() {
    let mut test_env = RelayedSlot::new();
    test_env.relay.cut();
    test_env.gateway.wait_for_state("fx", "detached");
    let newer = Fixture::stdio(Script::default());
    let mut second = test_env.gateway.fill("alice", "fx", &newer);
    test_env.relay.restore();
    test_env.attach.assert_exits(1, "replaced");
    test_env.gateway.client(Kind::Bare).assert_echoes("fx_echo");
    assert_eq!(newer.received("tools/call").len(), 1);
    assert!(second.is_running());
}

#[test]
fn an_attach_that_is_stopped_says_goodbye_and_leaves_no_trouble_behind() {
    let mut test_env = RelayedSlot::new();
    assert!(test_env.attach.stop(Signal::INT).success());
    assert_eq!(test_env.fixture.running(), [0; 0]);
    let server = test_env.gateway.wait_for_state("fx", "detached");
    assert_eq!(server["restarts"], 0);
    assert!(server["lastError"].is_null() && server["lastExit"].is_null(), "{server}");
    eventually("the gateway hears the goodbye", || {
        test_env.gateway.log().contains("a tunnel has closed: the socket closed")
    });
    assert!(!test_env.gateway.log().contains("WARN"));
}
