//! Tests the audit log, and the gateway's own.

use std::fs;

use super::{gateway_with, pick};
use crate::support::*;

fn entries(gateway: &Gateway, file: &str, count: usize) -> Vec<Value> {
    eventually("the entries are written", || {
        let text = fs::read_to_string(gateway.path(file)).ok()?;
        let entries: Vec<Value> =
            text.lines().map(|line| serde_json::from_str(line).ok()).collect::<Option<_>>()?;
        (entries.len() >= count).then_some(entries)
    })
}

#[test]
fn calls_denials_and_admin_actions_are_written_and_follow_a_rotation() {
    let fixture = Fixture::stdio(Script::default());
    let mut gateway = gateway_with(&fixture, json!({"telemetry": {"auditLog": "audit.jsonl"}}));
    let alice = gateway.user("alice").connect(Kind::Bare);
    alice.call("fx_echo", json!({"text": "private"}));
    alice.call("fx_crash", json!({}));
    gateway.user("alice").post("/admin/api/reload");
    gateway.admin().post("/admin/api/servers/fx/restart");
    let written = entries(&gateway, "audit.jsonl", 4);
    let seen: Value = written
        .iter()
        .map(|entry| pick(entry, &["type", "user", "tool", "action", "reason", "arguments"]))
        .collect();
    let expected = json!([
        ["call", "alice", "echo", null, null, null],
        ["denial", "alice", "fx_crash", null, "unknown_name", null],
        ["denial", "alice", null, null, "not_admin", null],
        ["admin", "admin", null, "restart", null, null],
    ]);
    assert_eq!(seen, expected);

    fs::rename(gateway.path("audit.jsonl"), gateway.path("audit.jsonl.1")).unwrap();
    alice.assert_echoes("fx_echo");
    gateway.stop(Signal::TERM);
    assert_eq!(
        [entries(&gateway, "audit.jsonl", 1).len(), entries(&gateway, "audit.jsonl.1", 4).len()],
        [1, 4]
    );
}

#[test]
fn arguments_are_written_when_asked_for_and_stay_on_their_line() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = gateway_with(
        &fixture,
        json!({"telemetry": {"auditLog": "audit.jsonl", "auditArguments": true}}),
    );
    let request = json!({"id": 1, "method": "tools/call", "params": {"name": "fx_echo", "arguments": {"text": "a\nb"}}});
    gateway.admin().http("POST", "/mcp").body(format!("{request:#}")).send().result();
    assert_eq!(entries(&gateway, "audit.jsonl", 1)[0]["arguments"], json!({"text": "a\nb"}));
}

#[test]
fn a_json_log_line_carries_the_id_of_its_reply() {
    let mut gateway = Gateway::prepare();
    gateway.set_env("GREENROOM_LOG_FORMAT", "json");
    gateway.launch();
    let client = gateway.client(Kind::Bare);
    let minted = client.call("no\nsuch", json!({}));
    let given =
        client.call_request("none", json!({})).header("X-Request-Id", "from-the-proxy").send();
    let hostile = gateway.keyless().header("X-Request-Id", "a\" b").get("/nowhere");
    assert_eq!(given.header("x-request-id"), Some("from-the-proxy"));
    assert!(hostile.header("x-request-id").unwrap().bytes().all(|byte| byte.is_ascii_digit()));

    gateway.stop(Signal::TERM);
    let lines: Vec<Value> =
        gateway.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let tool_of = |reply: &Reply| {
        lines
            .iter()
            .find(|line| line["request_id"].as_str() == reply.header("x-request-id"))
            .unwrap()["tool"]
            .clone()
    };
    assert_eq!([tool_of(&minted), tool_of(&given)], ["no\nsuch", "none"]);
}
