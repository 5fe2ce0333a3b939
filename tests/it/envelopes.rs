//! Tests JSON-RPC at the client's edge: handshakes, notifications, batches, and what is malformed.

use crate::support::*;

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

fn running() -> (Fixture, Gateway) {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    (fixture, gateway)
}

fn status_for(kind: Kind, modern: u16) -> u16 {
    if kind == Kind::Modern { modern } else { 200 }
}

fn echo(id: usize) -> Value {
    let params = json!({"name": "fx_echo", "arguments": {"text": id.to_string()}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

#[test]
fn initialize_echoes_a_known_version_and_answers_any_other_with_the_newest() {
    let gateway = Gateway::start(json!({}));
    let known = LEGACY_VERSIONS.map(|version| (json!({"protocolVersion": version}), version));
    let others = [MODERN_VERSION, "1999-01-01"].map(|version| json!({"protocolVersion": version}));
    let others = others.into_iter().chain([json!({})]).map(|params| (params, "2025-11-25"));
    for (params, expected) in others.chain(known) {
        let reply = gateway.client(Kind::Bare).send("initialize", params);
        assert_eq!(reply.result()["protocolVersion"], expected);
        assert!(reply.result()["capabilities"]["tools"].is_object());
        assert!(reply.header("mcp-session-id").is_some());
    }
}

#[test]
fn initialize_and_ping_do_not_wait_for_a_server() {
    let fixture = Fixture::stdio(Script { start_gate: Some("never".into()), ..Script::default() });
    let gateway = Gateway::start(json!({"mcpServers": {"fx": fixture.entry()}}));
    for path in ["/mcp", "/mcp/fx"] {
        for kind in [Kind::Legacy, Kind::Bare] {
            let client = gateway.admin().at(path).connect(kind);
            assert_eq!(client.send("ping", json!({})).result(), json!({}));
        }
    }
    assert_eq!(gateway.server("fx")["state"], "starting");
}

#[test]
fn instructions_are_unchanged_for_one_server_and_merged_for_the_callers_servers() {
    let saying = |text: &str| {
        Fixture::stdio(Script { instructions: Some(text.into()), ..Script::default() })
    };
    let (files, vault) = (saying("Read before you write."), saying("Tell nobody."));
    let gateway = Gateway::ready(json!({
        "mcpServers": {"files": files.entry(), "vault": vault.entry()},
        "groups": {"eng": {"mcpServers": ["files"]}},
        "users": [user("alice", "eng")],
    }));
    let instructions = |path| {
        gateway.user("alice").at(path).connect(Kind::Legacy).handshake["instructions"].take()
    };
    assert_eq!(instructions("/mcp/files"), "Read before you write.");
    let merged = instructions("/mcp").to_string();
    assert!(merged.contains("files") && merged.contains("Read before you write."), "{merged}");
    assert!(!merged.contains("vault") && !merged.contains("Tell nobody."), "{merged}");
}

#[test]
fn a_notification_is_202_with_no_body() {
    let (_fixture, gateway) = running();
    for kind in Kind::ALL {
        for method in
            ["notifications/initialized", "notifications/cancelled", "notifications/novel"]
        {
            let reply = gateway.client(kind).notify(method, json!({"requestId": 99}));
            assert_eq!((reply.status, reply.body.as_str()), (202, ""), "{kind:?} {method}");
        }
    }
}

#[test]
fn malformed_json_is_a_parse_error_with_a_null_id() {
    let (_fixture, gateway) = running();
    let bodies: [&[u8]; 5] = [
        b"",
        b"not json",
        br#"{"jsonrpc":"2.0","id":1,"method":"ping""#,
        br#"{"jsonrpc":"2.0","id":1,"method":"ping"} and more"#,
        b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}",
    ];
    for kind in Kind::ALL {
        for body in bodies {
            let reply = gateway.client(kind).http("POST").body(body).send();
            reply.assert_error(status_for(kind, 400), -32700);
            assert_eq!(reply.json().get("id"), Some(&Value::Null));
        }
    }
}

#[test]
fn json_that_is_no_request_is_an_invalid_request() {
    let (_fixture, gateway) = running();
    let ping = |id: Value| json!({"jsonrpc": "2.0", "id": id, "method": "ping"});
    let numbered = json!({"jsonrpc": "2.0", "id": 1, "method": 5});
    for body in [json!(7), json!("ping"), json!({}), json!([]), numbered, ping(json!({}))] {
        gateway.client(Kind::Bare).post(body).send().assert_error(200, -32600);
    }
}

#[test]
fn a_batch_of_up_to_100_is_answered_and_a_longer_one_is_refused_whole() {
    let (fixture, gateway) = running();
    let batch = |count| json!((0..count).map(echo).collect::<Vec<_>>());
    for kind in [Kind::Legacy, Kind::Bare] {
        let client = gateway.admin().legacy_version("2025-03-26").connect(kind);
        client.post(batch(101)).send().assert_error(200, -32600).assert_says("100");

        let Value::Array(mut answers) = client.post(batch(100)).send().ok() else {
            panic!("no array")
        };
        answers.sort_by_key(|answer| answer["id"].as_u64());
        let texts: Vec<_> =
            answers.iter().map(|it| it["result"]["content"][0]["text"].clone()).collect();
        assert_eq!(texts, (0..100).map(|id| json!(id.to_string())).collect::<Vec<_>>());
    }
    assert_eq!(fixture.received("tools/call").len(), 200);
}

#[test]
fn a_huge_batch_is_refused_without_being_built() {
    let (_fixture, gateway) = running();
    let peak_kib = || -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    };
    let before = peak_kib();
    let batch = format!("[{}0]", "0,".repeat(4 << 20));
    gateway.client(Kind::Bare).http("POST").body(batch).send().assert_says("100");
    // Built, its items would take 128 MiB.
    assert!(peak_kib() < before + (80 << 10), "from {before} KiB to {} KiB", peak_kib());
}

#[test]
fn each_part_of_a_batch_stands_alone() {
    let (_fixture, gateway) = running();
    let client = gateway.client(Kind::Bare);
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let unknown = json!({"jsonrpc": "2.0", "id": 2, "method": "no/such"});
    let answers = client.post(json!([echo(1), notification, unknown])).send().ok();
    let answers = answers.as_array().unwrap();
    let answer = |id: u64| answers.iter().find(|answer| answer["id"] == id).unwrap();
    assert_eq!(answers.len(), 2);
    assert_eq!(answer(1)["result"]["content"][0]["text"], "1");
    assert_eq!(answer(2)["error"]["code"], -32601);
    client.post(json!([notification])).send().assert_status(202);
}

#[test]
fn an_unknown_method_is_method_not_found() {
    let (_fixture, gateway) = running();
    for kind in Kind::ALL {
        let reply = gateway.client(kind).send("no/such", json!({}));
        assert_eq!(reply.assert_error(status_for(kind, 404), -32601).json()["id"], 1);
    }
}

#[test]
fn a_modern_request_whose_headers_do_not_mirror_its_body_is_refused() {
    let (fixture, gateway) = running();
    let good = || gateway.client(Kind::Modern).call_request("fx_echo", json!({}));
    let bad = [
        good().without("mcp-protocol-version"),
        good().header("mcp-protocol-version", "2025-11-25"),
        good().without("mcp-method"),
        good().header("mcp-method", "tools/list"),
        good().without("mcp-name"),
        good().header("mcp-name", "fx_whoami"),
        good().header("mcp-name", "=?base64?not base64?="),
    ];
    for request in bad {
        assert_eq!(request.send().assert_error(400, -32020).json()["id"], 1);
    }
    assert_eq!(fixture.received("tools/call"), []);
    good().header("mcp-name", "=?base64?ZnhfZWNobw==?=").send().result();
}

#[test]
fn a_modern_request_with_an_unknown_version_is_told_the_supported_ones() {
    let (_fixture, gateway) = running();
    let request = gateway
        .client(Kind::Modern)
        .request("tools/list", json!({"_meta": {VERSION_KEY: "2099-01-01"}}));
    let error = request
        .header("mcp-protocol-version", "2099-01-01")
        .send()
        .assert_error(400, -32022)
        .error();
    assert_eq!(error["data"]["requested"], "2099-01-01");
    assert!(error["data"]["supported"].as_array().unwrap().contains(&json!(MODERN_VERSION)));
}

#[test]
fn a_modern_request_without_its_required_meta_is_refused() {
    let (_fixture, gateway) = running();
    for meta in [json!({}), json!({VERSION_KEY: MODERN_VERSION}), json!({CAPABILITIES_KEY: {}})] {
        let request = gateway.client(Kind::Modern).request("tools/list", json!({}));
        request.edit(|message| message["params"]["_meta"] = meta).send().assert_error(400, -32602);
    }
}
