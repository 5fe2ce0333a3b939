//! Tests that a slot's settings and the operator's orders reach the attached server.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::config;
use crate::support::*;

fn tunnelled(fixture: &Fixture, settings: Value) -> Gateway {
    Topology::Tunnel.for_two_users(fixture.entry().with(settings))
}

#[test]
fn a_forwarded_header_overrides_the_far_sides_which_overrides_the_slots() {
    let headers = json!({"X-Slot": "slot", "x-both": "slot", "X-BOTH2": "slot", "X-All": "slot"});
    let gateway = Gateway::start(config(json!({"headers": headers, "forwardHeaders": ["X-All"]})));
    let fixture = Fixture::http(Script::default());
    let own = ["X-Both: far", "x-both2: far", "X-All: far"].map(|it| ["--header", it]).concat();
    let mut command = gateway.attach_command("alice", &own);
    let _attach = Attach::spawn(command.args(fixture.attach_args("fx")));
    gateway.wait_for_state("fx", "ready");
    let bob = gateway.user("bob");
    for (caller, all) in [(bob.clone(), "far"), (bob.header("x-all", "client"), "client")] {
        let client = caller.connect(Kind::Legacy);
        client.assert_echoes("fx_echo");
        let call = fixture.received("tools/call").pop().unwrap();
        let sent = ["x-slot", "x-both", "x-both2", "x-all"].map(|name| call.header(name).unwrap());
        assert_eq!(sent, ["slot", "far", "far", all]);
        assert_ne!(call.header("mcp-session-id").unwrap(), client.session.unwrap());
    }
}

#[test]
fn nothing_shadows_the_session_id() {
    let gateway = Gateway::start(config(json!({"headers": {"MCP-Session-ID": "mine"}})));
    let fixture = Fixture::http(Script::default());
    let mut command = gateway.attach_command("alice", &["--header", "Mcp-Session-Id: mine"]);
    let _attach = Attach::spawn(command.args(fixture.attach_args("fx")));
    gateway.wait_for_state("fx", "ready");
    gateway.client(Kind::Legacy).assert_echoes("fx_echo");
    assert_ne!(fixture.received("tools/call")[0].header("mcp-session-id"), Some("mine"));
}

#[test]
fn an_ended_session_frees_its_far_process_and_no_other() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({"isolation": "session"}));
    let [leaving, staying] = [(); 2].map(|()| gateway.user("bob").connect(Kind::Legacy));
    let pid = |client: &Client| {
        client.call("fx_whoami", json!({})).structured()["pid"].as_u64().unwrap() as u32
    };
    let (freed, kept) = (pid(&leaving), pid(&staying));
    assert_ne!(freed, kept);
    leaving.http("DELETE").send();
    eventually("the session's process ends", || !fixture.is_alive(freed));
    assert_eq!(pid(&staying), kept);
}

#[test]
fn an_ended_session_ends_its_far_http_session() {
    let fixture = Fixture::http(Script::default());
    let gateway = tunnelled(&fixture, json!({"isolation": "session"}));
    let client = gateway.user("bob").connect(Kind::Legacy);
    client.assert_echoes("fx_echo");
    let call = fixture.received("tools/call").remove(0);
    client.http("DELETE").send();
    eventually("the server is told", || {
        let same = |it: &Received| it.header("mcp-session-id") == call.header("mcp-session-id");
        fixture.traffic().iter().any(|it| it.verb == "DELETE" && same(it))
    });
}

#[test]
fn a_lazy_slots_server_stops_when_idle_stays_listed_and_wakes_for_a_call() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({"start": "lazy", "idleTimeout": "200ms"}));
    let client = gateway.client(Kind::Bare);
    for _ in 0..2 {
        client.assert_echoes("fx_echo");
        eventually("the server stops", || fixture.running().is_empty());
        gateway.wait_for_state("fx", "idle");
        assert!(client.tool_names().contains(&"fx_echo".into()));
    }
}

#[test]
fn a_start_and_a_list_each_have_their_own_deadline() {
    let slow_start = Script { start_gate: Some("never".into()), ..Script::default() };
    let slow_list = Script::default().fault("tools/list", Fault::Hang);
    each([("start", slow_start, "startup timed out"), ("list", slow_list, "timed out")], |case| {
        let (step, script, words) = case;
        let gateway = Gateway::start(config(json!({"timeouts": {step: "300ms"}})));
        let fixture = Fixture::stdio(script);
        let _attach =
            Attach::spawn(gateway.attach_command("alice", &[]).args(fixture.attach_args("fx")));
        gateway.wait_for_server("fx", |it| it["lastError"].to_string().contains(words));
        if step == "list" {
            gateway.client(Kind::Bare).assert_echoes("fx_echo");
        }
    });
}

#[test]
fn a_late_call_times_out_and_is_cancelled_on_the_far_side() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({"timeouts": {"call": "500ms"}}));
    let client = gateway.admin().at("/mcp/fx").connect(Kind::Bare);
    client.call("hang", json!({})).assert_error(504, -32603).assert_says("timed out");
    fixture.wait_for(1, "notifications/cancelled");
}

#[test]
fn only_declared_capabilities_are_asked_for() {
    let script = Script { capabilities: Some(json!({"tools": {}})), ..Script::default() };
    let fixture = Fixture::stdio(script);
    let gateway = tunnelled(&fixture, json!({}));
    assert_eq!(
        gateway.client(Kind::Bare).send("prompts/list", json!({})).names("prompts"),
        [""; 0]
    );
    let mut lists = fixture.methods();
    lists.retain(|method| method.ends_with("/list"));
    lists.dedup();
    assert_eq!(lists, ["tools/list"]);
}

#[test]
fn a_far_server_that_crashes_fails_its_call_with_the_cause_and_comes_back() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({}));
    let client = gateway.client(Kind::Bare);
    client.call("fx_crash", json!({})).assert_error(200, -32603).assert_says("exited");
    gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["restarts"] != 0);
    client.assert_echoes("fx_echo");
    assert_eq!((fixture.starts().len(), fixture.received("tools/call").len()), (2, 2));
    assert!(gateway.server("fx")["lastExit"].to_string().contains("exited"));
}

#[test]
fn a_restart_replaces_the_far_process_and_fails_no_call() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({}));
    let (client, done) = (gateway.client(Kind::Bare), AtomicBool::new(false));
    let mut held = client.call_request("fx_echo", json!({"text": "held", "gate": "go"})).start();
    fixture.wait_for(1, "tools/call");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                client.assert_echoes("fx_echo");
            }
        });
        let replies = [(); 3].map(|()| gateway.admin().post("/admin/api/servers/fx/restart"));
        done.store(true, SeqCst);
        replies.iter().for_each(|reply| assert_eq!(reply.ok()["state"], "ready"));
    });
    fixture.open_gate("go");
    assert_eq!(held.finish().text(), "held");
    eventually("only the newest process is left", || fixture.running().len() == 1);
    assert_eq!((fixture.starts().len(), &gateway.server("fx")["restarts"]), (4, &json!(3)));
}

#[test]
fn a_stop_ends_the_far_process_and_a_start_brings_it_back() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = tunnelled(&fixture, json!({}));
    let (admin, client) = (gateway.admin(), gateway.client(Kind::Bare));
    assert_eq!(admin.post("/admin/api/servers/fx/stop").ok()["state"], "stopped");
    assert_eq!(fixture.running(), [0; 0]);
    client.call("fx_echo", json!({})).assert_says("stopped");
    assert_eq!(admin.post("/admin/api/servers/fx/start").ok()["state"], "ready");
    client.assert_echoes("fx_echo");
}

#[test]
fn a_reload_of_the_slots_settings_reaches_the_far_side() {
    let with = |value: &str| config(json!({"headers": {"X-Slot": value}}));
    let (gateway, fixture) = (Gateway::start(with("old")), Fixture::http(Script::default()));
    let _attach = gateway.fill("alice", "fx", &fixture);
    gateway.write_config(&with("new"));
    gateway.admin().post("/admin/api/reload").ok();
    gateway.client(Kind::Bare).assert_echoes("fx_echo");
    assert_eq!(fixture.received("tools/call")[0].header("x-slot"), Some("new"));
}

#[test]
fn sessions_that_outlast_an_attach_are_kept_apart_by_the_next() {
    each(["lazy", "background"], |start| {
        let gateway = Gateway::start(config(json!({"isolation": "session", "start": start})));
        let clients = [(); 2].map(|()| gateway.user("bob").connect(Kind::Legacy));
        let mut attached = Vec::new();
        for _ in 0..2 {
            let fixture = Fixture::stdio(Script::default());
            let attach = gateway.fill("alice", "fx", &fixture);
            if let Some((mut replaced, _)) = attached.pop() {
                Attach::wait_for_exit(&mut replaced);
            }
            let pid =
                |client: &Client| client.call("fx_whoami", json!({})).structured()["pid"].take();
            assert_ne!(pid(&clients[0]), pid(&clients[1]));
            attached.push((attach, fixture));
        }
    });
}
