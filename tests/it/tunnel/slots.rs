//! Who may fill a slot, and how an empty one looks.

use super::config;
use crate::support::*;

#[test]
fn an_empty_slot_is_detached_lists_nothing_and_says_so_to_a_call() {
    let (gateway, fixture) = (Gateway::start(config(json!({}))), Fixture::stdio(Script::default()));
    let assert_empty = || {
        let server = gateway.wait_for_state("fx", "detached");
        assert_eq!((&server["transport"], &server["tools"]), (&json!("tunnel"), &json!(0)));
        for kind in Kind::ALL {
            let client = gateway.user("bob").connect(kind);
            assert_eq!(client.tool_names(), [""; 0]);
            client.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("detached");
        }
    };
    assert_empty();
    let attach = gateway.fill("alice", "fx", &fixture);
    gateway.user("bob").connect(Kind::Bare).assert_echoes("fx_echo");
    assert!(gateway.server("fx")["advice"].is_null());
    drop(attach);
    assert_empty();
}

#[test]
fn clients_hear_of_a_server_that_comes_and_goes() {
    let (gateway, fixture) = (Gateway::start(config(json!({}))), Fixture::stdio(Script::default()));
    let clients = [Kind::Legacy, Kind::Modern].map(|kind| gateway.client(kind));
    let mut streams = clients.each_ref().map(|client| client.listen(&[]));
    let mut assert_told = |listed: bool| {
        for (client, stream) in clients.iter().zip(&mut streams) {
            stream.until("notifications/tools/list_changed");
            assert_eq!(client.tool_names().contains(&"fx_echo".into()), listed);
        }
    };
    let attach = gateway.fill("alice", "fx", &fixture);
    assert_told(true);
    drop(attach);
    assert_told(false);
}

#[test]
fn status_says_what_to_run_and_does_not_count_it_as_down() {
    let gateway = Gateway::start(config(json!({})));
    let args = ["status", "--check", "--url", &gateway.url(), "--key", &gateway.admin_key()];
    let output = gateway.command(&args).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    for words in ["detached", "greenroom attach --name 'fx'", "the key of alice"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(output.status.success());
}

#[test]
fn only_the_key_of_its_user_fills_it() {
    let (local, fixture) = (Fixture::stdio(Script::default()), Fixture::stdio(Script::default()));
    let more = json!({"anonymous": {"group": "all"}, "mcpServers": {"local": local.entry()}});
    let gateway = Gateway::start(config(json!({})).with(more));
    let cases = [
        (key_of("bob"), "fx", "has no slot \"fx\" for this key"),
        (gateway.admin_key(), "fx", "has no slot \"fx\" for this key"),
        (key_of("alice"), "absent", "has no slot \"absent\" for this key"),
        (key_of("alice"), "local", "has no slot \"local\" for this key"),
        (key_of("nobody"), "fx", "it refused the key"),
        (String::new(), "fx", "give a valid key"),
    ];
    each(cases, |(key, slot, words)| {
        let mut command = gateway.attach_command("alice", &[]);
        command.env("GREENROOM_KEY", key).args(fixture.attach_args(slot));
        Attach::spawn(&mut command).assert_exits(4, words);
    });
    assert_eq!(gateway.server("fx")["state"], "detached");
    assert!(fixture.starts().is_empty());
}

#[test]
fn a_refused_attach_does_not_disturb_the_one_in_the_slot_and_both_are_audited() {
    let audited = config(json!({})).with(json!({"telemetry": {"auditLog": "audit.jsonl"}}));
    let (gateway, fixture) = (Gateway::start(audited), Fixture::stdio(Script::default()));
    let attach = gateway.fill("alice", "fx", &fixture);
    gateway.attach("bob", &["--name", "fx", "--", "true"]).assert_exits(4, "refused");
    gateway.client(Kind::Bare).assert_echoes("fx_echo");
    drop(attach);
    let events = eventually("three events are audited", || {
        let text = std::fs::read_to_string(gateway.path("audit.jsonl")).ok()?;
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let ours = records.filter(|it| it["type"] == "tunnel" && it["server"] == "fx");
        let events: Vec<_> = ours.map(|it| json!([it["user"], it["event"]])).collect();
        (events.len() >= 3).then_some(json!(events))
    });
    assert_eq!(events, json!([["alice", "attached"], ["bob", "refused"], ["alice", "detached"]]));
}

#[test]
fn a_reload_that_takes_the_key_or_the_slot_away_ends_the_attach() {
    let rotated = user("alice", "all").with(json!({"apiKey": key_of("another")}));
    let changes = [
        (json!({"users": [rotated]}), "key"),
        (json!({"mcpServers": {"fx": slot("bob")}}), "has no slot"),
        (json!({"mcpServers": {"fx": {"disabled": true}}}), "has no slot"),
    ];
    each(changes, |(change, words)| {
        let gateway = Gateway::start(config(json!({})));
        let fixture = Fixture::stdio(Script::default());
        let mut attach = gateway.fill("alice", "fx", &fixture);
        gateway.write_config(&config(json!({})).with(change));
        gateway.admin().post("/admin/api/reload").ok();
        attach.assert_exits(4, words);
        assert_eq!(fixture.running(), [0; 0]);
        assert_eq!(gateway.client(Kind::Bare).tool_names(), [""; 0]);
    });
}
