//! Tests that payloads cross the tunnel as they are, and within the slot's `sizes`.

use crate::support::*;

#[test]
fn long_numbers_and_unknown_fields_pass_both_ways_unchanged() {
    const PAYLOAD: &str = r#"{"z":123456789012345678901234567890,"a":0.100000000000000000001}"#;
    let fixture = Fixture::stdio(Script::default());
    let gateway = Topology::Tunnel.serving(&fixture);
    let client = gateway.client(Kind::Modern);
    let request = client.call_request("fx_echo", json!({"deep": "PAYLOAD"}));
    let body = request.text().replace("\"PAYLOAD\"", PAYLOAD);
    request.body(body).send().result();
    assert!(fixture.received("tools/call")[0].text.contains(PAYLOAD));

    let answer = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"novel":{PAYLOAD}}}}}"#);
    let reply = client.call("fx_fault", json!(Fault::raw(&answer)));
    assert!(reply.has_result() && reply.body.contains(PAYLOAD), "{reply:?}");
}

#[test]
fn a_modern_server_gets_its_mirrored_headers() {
    let fixture = Fixture::new(Transport::Http, Era::Modern);
    let gateway = Topology::Tunnel.serving(&fixture);
    let client = gateway.client(Kind::Legacy);
    assert_eq!(client.call("fx_regional", json!({"region": "west"})).text(), "west");
}

#[test]
fn a_result_of_several_windows_passes_up_to_exactly_the_cap() {
    const CAP: usize = 2 << 20;
    let fixture = Fixture::stdio(Script::default());
    let entry = fixture.entry().with(json!({"sizes": {"result": CAP}}));
    let gateway = Topology::Tunnel.for_two_users(entry);
    let client = gateway.client(Kind::Bare);
    let sized = |bytes| client.call("fx_sized", json!({"bytes": bytes}));
    let text = sized(CAP).text();
    assert!(text.len() > CAP - 200 && text == "x".repeat(text.len()));
    sized(CAP + 1).assert_error(200, -32603).assert_says("response too large");
}

#[test]
fn a_list_past_its_cap_costs_only_its_own_tools() {
    let big = Fixture::stdio(Script::default());
    let small = Fixture::stdio(Script::default().listing(&["one"]));
    let capped = big.entry().with(json!({"sizes": {"list": 1024}}));
    let gateway =
        Topology::Tunnel.ready(json!({"mcpServers": {"big": capped, "small": small.entry()}}));
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["small_one"]);
    let error = gateway.server("big")["lastError"].to_string();
    assert!(error.contains("too large"), "{error}");
}

#[test]
fn resources_are_listed_and_read() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Topology::Tunnel.serving(&fixture);
    let client = gateway.client(Kind::Legacy);
    let uri = client.send("resources/list", json!({})).result()["resources"][0]["uri"].take();
    let read = client.send("resources/read", json!({"uri": uri})).result();
    assert!(uri.is_string() && read["contents"][0]["uri"] == uri, "{read}");
}
