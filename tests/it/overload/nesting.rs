//! Tests JSON and YAML nested far deeper than any stack.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const DEPTH: usize = 12_000;

/// Returns lists and objects nested in turn, under keys that the gateway looks into.
fn deep(leaf: usize) -> String {
    let (opening, closing) = (r#"{"properties":{"a":{"anyOf":["#, "]}}}");
    format!("{}{leaf}{}", opening.repeat(DEPTH / 4), closing.repeat(DEPTH / 4))
}

/// Replaces each `"DEEP"` in the text with deeply nested JSON.
fn deepen(text: impl ToString) -> String {
    text.to_string().replace(r#""DEEP""#, &deep(0))
}

fn send_deep(request: Request) -> Reply {
    request.clone().body(deepen(request.text())).send()
}

#[test]
fn deep_arguments_and_results_pass_unchanged() {
    let result = deepen(json!({"content": ["DEEP"], "structuredContent": "DEEP"}));
    let definition = deepen(tool("t").with(json!({"inputSchema": "DEEP", "outputSchema": "DEEP"})));
    let server = raw_server(move || definition.clone(), move |id, it| answer(id, &result, it));
    let gateway = Capped::ready(json!({
        "mcpServers": {"fx": raw_entry(&server)},
        "telemetry": {"auditLog": "audit.jsonl", "auditArguments": true},
    }));
    for kind in Kind::ALL {
        let client = gateway.client(kind);
        assert!(client.list_tools().body.contains(&deep(0)));
        let params = json!({"name": "fx_t", "arguments": "DEEP", "_meta": {"x": "DEEP"}});
        let request = client.request("tools/call", params).header("accept", "application/json");
        assert_eq!(send_deep(request).assert_status(200).body.matches(&deep(0)).count(), 2);
    }
    let sent = server.hits().into_iter().map(|hit| String::from_utf8(hit.body).unwrap());
    assert_eq!(sent.filter(|body| body.matches(&deep(0)).count() == 2).count(), Kind::ALL.len());
    gateway.assert_healthy(64);
}

#[test]
fn a_deep_or_unclosed_envelope_is_answered() {
    let gateway = Capped::ready(json!({}));
    let client = gateway.client(Kind::Bare);
    client.http("POST").body("[".repeat(MIB)).send().assert_error(200, -32700);
    let bad_id = json!({"jsonrpc": "2.0", "id": "DEEP", "method": "ping"});
    send_deep(client.post(bad_id)).assert_error(200, -32600);
    let hello = json!({"capabilities": {"sampling": "DEEP"}, "clientInfo": "DEEP"});
    let opened = send_deep(client.request("initialize", hello));
    let ping = client.request("ping", json!({}));
    ping.header("mcp-session-id", opened.header("mcp-session-id").unwrap()).send().result();
    gateway.assert_healthy(64);
}

#[test]
fn a_change_at_the_bottom_of_a_deep_tool_is_withheld_shown_and_approved() {
    let leaf = Arc::new(AtomicUsize::new(0));
    let current = leaf.clone();
    let tools = move || {
        let definition = tool("t").with(json!({"inputSchema": {"properties": {"x": "DEEP"}}}));
        definition.to_string().replace(r#""DEEP""#, &deep(current.load(Ordering::SeqCst)))
    };
    let server = raw_server(tools, |id, reply| answer(id, "{}", reply));
    let gateway = Capped::ready(json!({
        "mcpServers": {"fx": raw_entry(&server).with(json!({"approval": "required"}))},
        "groups": {"seekers": {"toolSearch": true}},
        "users": [user("alice", "seekers")],
    }));
    let (admin, client) = (gateway.admin(), gateway.client(Kind::Bare));
    eventually("it is pinned", || client.list_tools().body.contains(&deep(0)));
    leaf.store(1, Ordering::SeqCst);
    admin.post("/admin/api/servers/fx/restart").ok();
    gateway.wait_for_server("fx", |server| server["withheld"] == 1);
    for view in ["approval", "tools"] {
        admin.get(&format!("/admin/api/servers/fx/{view}")).assert_status(200);
    }
    admin.post("/admin/api/servers/fx/approve").ok();
    let seeker = gateway.user("alice").connect(Kind::Bare);
    assert!(seeker.call("search_tools", json!({"query": "t"})).body.contains(&deep(1)));
    gateway.assert_healthy(100);
}

#[test]
fn deep_schemas_and_tool_calls_are_translated_both_ways() {
    let call = json!({"type": "tool_use", "id": "c", "name": "f", "input": "DEEP"});
    let anthropic = json!({"content": [call], "stop_reason": "tool_use"});
    let parts = json!([{"functionCall": {"name": "f", "args": "DEEP"}}]);
    let gemini = json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]});
    let function = json!({"name": "f", "arguments": deep(0)});
    let message = json!({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]});
    let openai = json!({"choices": [{"message": message}], "usage": "DEEP"});
    each([("anthropic", anthropic), ("gemini", gemini), ("openai", openai)], |(kind, answer)| {
        let provider = Stub::new(move |_, reply| {
            reply.head(200, &[("content-type", "application/json")]);
            reply.chunk(deepen(&answer));
            reply.end();
        });
        let typed = json!({"providers": {"p": {"type": kind}}});
        let gateway = Capped::ready(with_provider(&provider).with(typed));
        let outcome = json!({"role": "tool", "tool_call_id": "c", "content": deep(0)});
        let format = json!({"type": "json_schema", "json_schema": {"name": "s", "schema": "DEEP"}});
        let asked = json!({
            "messages": [{"role": "user", "content": "hello"}, message, outcome],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": "DEEP"}}],
            "response_format": format,
        });
        let reply = send_deep(gateway.chat("p/m", asked));
        assert!(reply.assert_status(200).body.contains(&json!(deep(0)).to_string()), "{reply:?}");
        gateway.assert_healthy(100);
    });
}

#[test]
fn a_config_that_is_too_deep_or_grows_through_aliases_is_refused() {
    let gateway = Capped::ready(json!({}));
    let aliases = |levels: usize, each: usize| {
        let level = |n| format!("&a{n} [{}]", vec![format!("*a{}", n - 1); each].join(","));
        format!("[&a0 x, {}]", (1..levels).map(level).collect::<Vec<_>>().join(", "))
    };
    let yaml =
        |value| format!("servers:\n  s:\n    command: x\n    clientCapabilities: {{x: {value}}}");
    let lists = "[".repeat(DEPTH) + &"]".repeat(DEPTH);
    for (text, cause) in [
        (format!(r#"{{"include": {lists}}}"#), "nesting depth"),
        (yaml(lists), "invalid YAML"),
        (format!("include:\n{}x", "- ".repeat(DEPTH)), "invalid YAML"),
        (yaml(aliases(12, 10)), "stand for too much"),
        (yaml(aliases(1000, 1)), "nest too deep"),
    ] {
        gateway.write("greenroom.yaml", &text);
        let reply = gateway.admin().post("/admin/api/reload");
        assert!(reply.assert_status(400).body.contains(cause), "{reply:?}");
    }
    gateway.assert_healthy(64);
}
