//! Tests what a group may use. What it may not use looks the same as what does not exist.

use crate::support::*;

const TOOLS: [&str; 3] = ["read_file", "write_file", "write_many"];

/// Returns two servers with the same tools, and alice in a group with these rules.
fn ruled(rules: Value) -> ([Fixture; 2], Gateway) {
    let [files, vault] = [(); 2].map(|()| Fixture::stdio(Script::default().listing(&TOOLS)));
    let quiet = json!({"healthCheck": "0s", "refresh": "0s"});
    let gateway = Gateway::ready(json!({
        "mcpServers": {"files": files.entry(), "vault": vault.entry().with(quiet)},
        "groups": {"eng": rules},
        "users": [user("alice", "eng")],
    }));
    ([files, vault], gateway)
}

#[test]
fn exactly_the_allowed_tools_are_listed_and_callable() {
    let all = ["files", "vault"].map(|server| TOOLS.map(|tool| (server, tool))).concat();
    let cases = [
        (json!({}), "111111"),
        (json!({"mcpServers": []}), "000000"),
        (json!({"mcpServers": ["fi*"]}), "111000"),
        (json!({"denyTools": ["files/write_*"]}), "100111"),
        (json!({"denyTools": ["*/write_many"]}), "110110"),
        (json!({"tools": ["*/read_*"]}), "100100"),
        (json!({"tools": []}), "000000"),
        (json!({"tools": ["files/*"], "denyTools": ["files/write_file"]}), "101000"),
        (json!({"mcpServers": ["files"], "tools": ["*/read_file"]}), "100000"),
    ];
    each(cases, |(rules, allowed)| {
        let (fixtures, gateway) = ruled(rules);
        let alice = |path: &str| gateway.user("alice").at(path).connect(Kind::Bare);
        let listed = alice("/mcp").tool_names();
        for ((server, tool), mark) in all.iter().zip(allowed.chars()) {
            let (merged, single) = (format!("{server}_{tool}"), alice(&format!("/mcp/{server}")));
            let seen = [
                listed.contains(&merged),
                single.list_tools().body.contains(tool),
                alice("/mcp").call(&merged, json!({})).has_result(),
                single.call(tool, json!({})).has_result(),
            ];
            assert_eq!(seen, [mark == '1'; 4], "{merged}");
        }
        let sent: usize = fixtures.iter().map(|fixture| fixture.received("tools/call").len()).sum();
        assert_eq!(sent, 2 * allowed.matches('1').count());
    });
}

#[test]
fn a_server_outside_the_group_gets_no_request_on_the_callers_behalf() {
    let ([_files, vault], gateway) = ruled(json!({"mcpServers": ["files"]}));
    let before = vault.traffic().len();
    for kind in Kind::ALL {
        let alice = gateway.user("alice").connect(kind);
        for list in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            alice.send(list, json!({})).result();
        }
        alice.call("vault_read_file", json!({})).assert_error(200, -32602);
        alice.send("prompts/get", json!({"name": "vault_greet"})).error();
        alice.send("resources/read", json!({"uri": "nowhere://at/all"})).error();
    }
    gateway.user("alice").at("/mcp/vault").connect(Kind::Bare).list_tools().assert_status(404);
    assert_eq!(vault.traffic()[before..], []);

    // With `refresh: 0s` a list does reach this server, when the caller may use it.
    gateway.client(Kind::Bare).tool_names();
    assert!(vault.traffic().len() > before);
}

#[test]
fn the_forbidden_cannot_be_told_from_the_absent() {
    let (_fixtures, gateway) =
        ruled(json!({"mcpServers": ["files"], "denyTools": ["files/write_file"]}));
    let answer = |path: &str, tool: &str| {
        let reply = gateway.user("alice").at(path).connect(Kind::Bare).call(tool, json!({}));
        let server = path.rsplit('/').next().unwrap();
        (reply.status, reply.error().to_string().replace(tool, "TOOL").replace(server, "SERVER"))
    };
    assert_eq!(answer("/mcp", "vault_read_file"), answer("/mcp", "absent_read_file"));
    assert_eq!(answer("/mcp", "files_write_file"), answer("/mcp", "files_absent"));
    assert_eq!(answer("/mcp/files", "write_file"), answer("/mcp/files", "absent"));
    assert_eq!(answer("/mcp/vault", "read_file"), answer("/mcp/absent", "read_file"));
    assert_eq!(answer("/mcp/absent", "read_file").0, 404);
}

#[test]
fn where_tool_rules_apply_only_listed_tools_can_be_called() {
    let (_fixtures, gateway) = ruled(json!({"denyTools": ["files/write_*"]}));
    let alice = gateway.user("alice").connect(Kind::Bare);
    alice.call("files_echo", json!({})).assert_error(200, -32602);
    alice.assert_echoes("vault_echo");
}

#[test]
fn only_the_name_that_was_authorised_reaches_the_server() {
    let ([files, _vault], gateway) = ruled(json!({"denyTools": ["files/write_*"]}));
    let alice = gateway.user("alice").at("/mcp/files").connect(Kind::Bare);
    let denied = r#"{"name":"write_file"}"#;
    let ambiguous = [
        r#""params":{"name":"read_file","name":"write_file"}"#.into(),
        r#""params":{"name":"write_file","name":"read_file"}"#.into(),
        r#""params":{"name":"read_file","Name":"write_file"}"#.into(),
        r#""params":{"name":"read_file","n\u0061me":"write_file"}"#.into(),
        r#""params":["write_file"]"#.into(),
        format!(r#""params":{denied},"params":{{"name":"read_file"}}"#),
        format!(r#""params":{{"name":"read_file"}},"Params":{denied}"#),
    ];
    for params in ambiguous {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{params}}}"#);
        alice.http("POST").body(body).send().json();
    }
    alice.notify("tools/call", json!({"name": "write_file"}));
    // The pipe keeps order, so by this reply the server has read all that came before.
    alice.call("read_file", json!({})).result();
    for received in files.traffic() {
        assert!(!received.text.contains("write_file"), "{}", received.text);
    }
}

#[test]
fn a_disabled_tool_is_gone_even_for_the_admin() {
    let fixture = Fixture::stdio(Script::default().listing(&TOOLS));
    let entry = fixture.entry().with(json!({"disabledTools": ["write_file"]}));
    let gateway = Gateway::ready(json!({"mcpServers": {"fx": entry}}));
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["fx_read_file", "fx_write_many"]);
    gateway.client(Kind::Bare).call("fx_write_file", json!({})).assert_error(200, -32602);
    gateway
        .admin()
        .at("/mcp/fx")
        .connect(Kind::Bare)
        .call("write_file", json!({}))
        .assert_error(200, -32602);
}

#[test]
fn the_directory_shows_the_callers_servers_alone() {
    let (_fixtures, gateway) = ruled(json!({"mcpServers": ["files"]}));
    let servers = gateway.user("alice").get("/v1/mcp/servers").ok()["servers"].take();
    let [files] = servers.as_array().unwrap().as_slice() else { panic!("{servers}") };
    assert_eq!(files["name"], "files");
    assert!(files["url"].as_str().unwrap().ends_with("/mcp/files"));
    assert_eq!(files["serverInfo"]["name"], "fixture");
    assert_eq!(files["protocolVersion"], LEGACY_VERSIONS[0]);
    assert!(files["capabilities"]["tools"].is_object());
}
