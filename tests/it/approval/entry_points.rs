//! Tests that no entry point reaches a withheld tool.

use super::*;

fn assert_no_entry_point_reaches_read(gateway: &Gateway, fixture: &Fixture, earlier: &Client) {
    let attach = gateway.attach("bob", &["--listen", "127.0.0.1:0"]);
    eventually("the tunnel is up", || attach.local_caller().get("/v1/mcp/servers").status == 200);
    for caller in [gateway.user("alice"), gateway.admin(), attach.local_caller()] {
        for (path, prefix) in [("/mcp", "fx_"), ("/mcp?servers=fx", "fx_"), ("/mcp/fx", "")] {
            for kind in Kind::ALL {
                let client = caller.clone().at(path).connect(kind);
                assert_eq!(client.tool_names(), [format!("{prefix}steady")]);
                for name in ["read", "READ", "unlisted"] {
                    client.call(&format!("{prefix}{name}"), json!({})).assert_error(200, -32602);
                }
            }
        }
    }
    earlier.call("fx_read", json!({})).assert_error(200, -32602);
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "fx_read"}});
    let batch = gateway.user("alice").connect(Kind::Bare).post(json!([call])).send();
    assert_eq!(batch.json()[0]["error"]["code"], -32602);
    let try_it = gateway.admin().http("POST", "/admin/api/servers/fx/call");
    try_it.body(r#"{"name": "read"}"#).send().assert_error(200, -32602);
    assert!(fixture.received("tools/call").is_empty());

    earlier.call("fx_steady", json!({})).result();
    gateway.admin().post(APPROVE).ok();
    earlier.call("fx_read", json!({})).result();
}

#[test]
fn of_a_server_that_the_gateway_runs() {
    let fixture = fixture();
    let gateway = Gateway::ready(config(fixture.entry()));
    let earlier = gateway.user("alice").connect(Kind::Legacy);
    assert_eq!(earlier.tool_names().len(), 2);
    reword(&gateway, &fixture, "Reads more");
    assert_no_entry_point_reaches_read(&gateway, &fixture, &earlier);
}

#[test]
fn of_a_server_behind_a_tunnel() {
    let named = json!({"groups": {"all": {"mcpServers": ["fx"]}}});
    let gateway = Gateway::start(config(slot("alice")).with(named));
    assert!(listed(&gateway).is_empty());
    assert_eq!(review(&gateway)["state"], "unpinned");
    let (first, second) = (fixture(), Fixture::stdio(script("Reads more")));
    let mut attach = gateway.fill("alice", "fx", &first);
    gateway.wait_for_state("fx", "ready");
    let earlier = gateway.user("alice").connect(Kind::Legacy);
    assert_eq!(earlier.tool_names().len(), 2);
    attach.stop(Signal::TERM);
    gateway.wait_for_state("fx", "detached");
    let _attach = gateway.fill("alice", "fx", &second);
    gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["withheld"] == 1);
    assert_no_entry_point_reaches_read(&gateway, &second, &earlier);
}

#[test]
fn of_a_group_that_searches() {
    let fixture = fixture();
    let searching = json!({"groups": {"all": {"toolSearch": true}}});
    let gateway = Gateway::start(config(fixture.entry()).with(searching));
    let alice = gateway.user("alice").connect(Kind::Legacy);
    let finds = || {
        let found = alice.call("search_tools", json!({"query": "fx_read"})).structured();
        found["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "fx_read")
    };
    assert!(finds());
    reword(&gateway, &fixture, "Reads more");
    assert!(!finds());
    assert!(!alice.call("call_tool", json!({"name": "fx_reed"})).body.contains("fx_read"));
    alice.call("call_tool", json!({"name": "fx_read"}));
    assert!(fixture.received("tools/call").is_empty());
    gateway.admin().post(APPROVE).ok();
    assert!(finds());
    alice.call("call_tool", json!({"name": "fx_read"})).result();
    assert_eq!(fixture.received("tools/call").len(), 1);
}

#[test]
fn attach_refuses_a_config_that_asks_for_approval() {
    let (fixture, gateway) = (fixture(), Gateway::start(config(slot("alice"))));
    let entry = fixture.entry().with(json!({"approval": "required"}));
    gateway.write("far.json", &json!({"mcpServers": {"fx": entry}}).to_string());
    let mut command = gateway.attach_command("alice", &["--config", "far.json"]);
    Attach::spawn(&mut command).assert_exits(2, "`approval` of \"fx\" belongs on its slot");
}
