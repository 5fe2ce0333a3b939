//! Tests that refusals at a great rate are summed and slowed, and crowd out nobody else's records.

use std::time::{Duration, Instant};

use super::{audit_entries, gateway_with, metric};
use crate::support::*;

const DELAY: Duration = Duration::from_secs(1);

fn audited(fixture: &Fixture, more: Value) -> Gateway {
    gateway_with(fixture, json!({"telemetry": {"auditLog": "audit.jsonl"}}).with(more))
}

/// Sends the request 100 times at once, and returns how long the last answer took.
fn wave(request: &Request, status: u16) -> Duration {
    let began = Instant::now();
    let started: Vec<_> = (0..100).map(|_| request.start()).collect();
    started.into_iter().for_each(|mut each| _ = each.finish().assert_status(status));
    began.elapsed()
}

/// Returns how many refusals the audit log has in full, and how many in sums.
fn recorded(gateway: &Gateway, user: &Value, reason: &str) -> (u64, u64) {
    let mut entries = audit_entries(gateway);
    entries.retain(|entry| entry["user"] == *user && entry["reason"] == reason);
    let sums = entries.iter().filter(|entry| entry["type"] == "denials");
    let in_full = entries.iter().filter(|entry| entry["type"] == "denial").count();
    (in_full as u64, sums.map(|entry| entry["count"].as_u64().unwrap()).sum())
}

#[test]
fn every_entrance_slows_and_sums_a_flood_and_still_serves_a_right_key() {
    let wrong = format!("Bearer {}", key_of("nobody"));
    let key = ("Authorization", wrong.as_str());
    let entrances = [
        ("POST", "/mcp", key, 401, "key"),
        ("POST", "/mcp", ("X-Other", "no key"), 401, "key"),
        ("POST", "/mcp", ("Origin", "https://elsewhere.example"), 403, "origin"),
        ("POST", "/v1/chat/completions", key, 401, "key"),
        ("GET", "/admin/api/servers", key, 401, "key"),
        ("GET", "/metrics", key, 401, "key"),
        ("GET", "/v1/tunnel", key, 401, "key"),
        ("GET", "/v1/mcp/servers/fx/login", key, 401, "key"),
        ("GET", "/oauth/login/made-up", key, 410, "login"),
    ];
    each(entrances, |(verb, path, (name, value), status, reason)| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = audited(&fixture, json!({}));
        let request = gateway.keyless().http(verb, path).header(name, value);
        let first = request.send();
        wave(&request, status);
        assert!(wave(&request, status).max(wave(&request, status)) >= DELAY);
        gateway.user("alice").connect(Kind::Bare).assert_echoes("fx_echo");
        assert_eq!(metric(&gateway, &format!(r#"refusals_total{{reason="{reason}"}}"#)), 301);

        gateway.stop(Signal::TERM);
        let (in_full, summed) = recorded(&gateway, &Value::Null, reason);
        assert!(in_full >= 100 && summed > 0 && in_full + summed == 301, "{in_full}, {summed}");
        assert_eq!(audit_entries(&gateway)[0]["id"].as_str(), first.header("x-request-id"));
        assert!(gateway.log().contains("refused more requests"));
    });
}

#[test]
fn a_user_past_her_limit_is_summed_and_another_users_failure_is_recorded_in_full() {
    avoid_end_of(MINUTE);
    let fixture = Fixture::stdio(Script::default());
    let groups = json!({"eng": {"limits": {"requestsPerMinute": 1}}});
    let mut gateway = audited(&fixture, json!({"groups": groups}));
    let request = gateway.user("alice").connect(Kind::Bare).call_request("fx_echo", json!({}));
    request.send().assert_status(200);
    (0..500).for_each(|_| _ = request.send().assert_status(429));
    gateway.client(Kind::Bare).call("mistyped", json!({}));
    assert_eq!(metric(&gateway, r#"refusals_total{reason="limit"}"#), 500);

    gateway.stop(Signal::TERM);
    let (in_full, summed) = recorded(&gateway, &json!("alice"), "limit");
    assert!(summed > 0 && in_full + summed == 500, "{in_full}, {summed}");
    assert_eq!(recorded(&gateway, &json!("admin"), "unknown_name"), (1, 0));
    assert!(gateway.log().contains("mistyped"));
}

#[test]
fn one_users_calls_do_not_push_anothers_out_of_the_recent_ones() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = gateway_with(&fixture, json!({}));
    gateway.user("alice").connect(Kind::Bare).assert_echoes("fx_echo");
    let request = gateway.client(Kind::Bare).call_request("fx_echo", json!({}));
    (0..1100).for_each(|_| drop(request.send()));
    let calls = gateway.admin().get("/admin/api/calls?limit=2000").ok()["calls"].take();
    assert_eq!((calls.as_array().unwrap().len(), &calls[999]["user"]), (1000, &json!("alice")));
}
