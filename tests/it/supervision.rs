//! Tests that servers that crash, hang or flood are dealt with, and the others never notice.

use std::time::{Duration, Instant};

use crate::support::*;

/// The server `fx` under test, beside one that must stay undisturbed.
struct Pair {
    gateway: Gateway,
    victim: Fixture,
    bystander: Fixture,
}

impl Pair {
    fn new(victim: Fixture) -> Self {
        let bystander = Fixture::stdio(Script::default());
        let servers = json!({"fx": victim.entry(), "other": bystander.entry()});
        Self { gateway: Gateway::ready(json!({"mcpServers": servers})), victim, bystander }
    }

    fn assert_bystander_undisturbed(&self) {
        self.gateway.client(Kind::Bare).assert_echoes("other_echo");
        assert_eq!(self.bystander.starts().len(), 1);
        assert_eq!(self.gateway.server("other")["restarts"], 0);
    }

    fn wait_until_replaced(&self, pid: u32) -> Value {
        self.gateway
            .wait_for_server("fx", |server| server["state"] == "ready" && server["pid"] != pid)
    }
}

#[test]
fn a_killed_server_fails_its_calls_comes_back_and_is_sent_none_of_them_again() {
    each([Era::Legacy, Era::Modern], |era| {
        let pair = Pair::new(Fixture::new(Transport::Stdio, era));
        let Pair { gateway, victim, bystander } = &pair;
        let clients = Kind::ALL.map(|kind| gateway.client(kind));
        let doomed =
            clients.each_ref().map(|client| client.call_request("fx_hang", json!({})).start());
        let mut spared =
            gateway.client(Kind::Bare).call_request("other_echo", json!({"gate": "go"})).start();
        victim.wait_for(3, "tools/call");
        bystander.wait_for(1, "tools/call");

        let pid = gateway.server_pid("fx");
        signal(pid, Signal::KILL);
        for mut call in doomed {
            call.finish().assert_error(200, -32603).assert_says("fx");
        }
        assert_eq!(pair.wait_until_replaced(pid)["restarts"], 1);
        clients.iter().for_each(|client| client.assert_echoes("fx_echo"));
        assert_eq!(victim.received("tools/call").len(), 6);

        bystander.open_gate("go");
        spared.finish().result();
        pair.assert_bystander_undisturbed();
    });
}

#[test]
fn a_crash_is_noticed_although_a_grandchild_keeps_the_pipe_open() {
    let pair = Pair::new(Fixture::stdio(Script::default().quirk(Quirk::Grandchild)));
    let orphan = eventually("there is a grandchild", || pair.victim.running_grandchildren().pop());
    let pid = pair.gateway.server_pid("fx");
    pair.gateway.client(Kind::Bare).call("fx_crash", json!({})).assert_error(200, -32603);
    pair.wait_until_replaced(pid);
    eventually("the orphan is gone", || !pair.victim.is_alive(orphan));
}

#[test]
fn a_server_that_closes_stdout_and_lives_on_is_replaced() {
    let stubborn = Script::default().quirk(Quirk::IgnoresClosedStdin).quirk(Quirk::IgnoresSigterm);
    let pair = Pair::new(Fixture::stdio(stubborn));
    let pid = pair.gateway.server_pid("fx");
    pair.gateway
        .client(Kind::Bare)
        .call("fx_fault", json!(Fault::HangUp))
        .assert_error(200, -32603);
    pair.wait_until_replaced(pid);
    eventually("the mute process is gone", || !pair.victim.is_alive(pid));
    pair.assert_bystander_undisturbed();
}

#[test]
fn a_crash_loop_slows_down_fails_its_calls_and_is_still_retried() {
    let fixture =
        Fixture::stdio(Script { die_at_start: Some("no licence".into()), ..Script::default() });
    let entry = fixture.entry().with(json!({"protocol": "legacy"}));
    let began = Instant::now();
    let gateway = Gateway::start(json!({"mcpServers": {"fx": entry}}));
    eventually("it has been started five times", || fixture.starts().len() >= 5);
    // A lower bound, which a busy machine only helps: the pauses double from about 100 ms.
    assert!(began.elapsed() > Duration::from_millis(600), "{:?}", began.elapsed());

    assert!(gateway.wait_for_state("fx", "backoff")["lastError"].is_string());
    gateway
        .client(Kind::Bare)
        .call("fx_echo", json!({}))
        .assert_error(200, -32603)
        .assert_says("fx");
    fixture.set_script(&Script::default());
    gateway.wait_for_state("fx", "ready");
    gateway.client(Kind::Bare).assert_echoes("fx_echo");
}

#[test]
fn a_hanging_or_flooding_server_holds_up_no_other() {
    let cases = [
        (Transport::Stdio, Fault::Hang),
        (Transport::Stdio, Fault::Flood),
        (Transport::Stdio, Fault::Endless),
        (Transport::Http, Fault::Flood),
    ];
    for (transport, fault) in cases {
        let pair = Pair::new(Fixture::new(transport, Era::Legacy));
        let _unread =
            pair.gateway.client(Kind::Legacy).call_request("fx_fault", json!(fault)).start();
        pair.victim.wait_for(1, "tools/call");
        (0..10).for_each(|_| pair.assert_bystander_undisturbed());
        signal(pair.victim.running()[0], Signal::KILL);
    }
}

#[test]
fn a_server_that_stops_reading_holds_up_no_other() {
    let pair = Pair::new(Fixture::stdio(Script::default()));
    let pid = pair.gateway.server_pid("fx");
    signal(pid, Signal::STOP);
    // Each is longer than a pipe's buffer.
    let bulky = pair
        .gateway
        .client(Kind::Bare)
        .call_request("fx_echo", json!({"text": "x".repeat(100_000)}));
    let stuck = [(); 4].map(|()| bulky.start());
    pair.gateway.wait_for_server("fx", |server| server["inFlight"] == 4);
    pair.assert_bystander_undisturbed();
    signal(pid, Signal::CONT);
    for mut call in stuck {
        assert_eq!(call.finish().text().len(), 100_000);
    }
}

#[test]
fn a_server_that_writes_much_to_stderr_is_not_blocked() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let text = "chatter ".repeat(100);
    assert_eq!(
        gateway.client(Kind::Bare).call("fx_stderr", json!({"text": text, "times": 1000})).text(),
        text
    );
}
