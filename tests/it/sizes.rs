//! Tests the caps on what a server may send. They measure the whole decoded JSON-RPC message.

use crate::support::*;

const MIB: usize = 1 << 20;
const TOO_LARGE: &str = "response too large";

fn capped(fixture: &Fixture, sizes: Value) -> Gateway {
    Gateway::ready(json!({"sizes": sizes, "mcpServers": {"fx": fixture.entry()}}))
}

fn assert_cap_is_exact(gateway: &Gateway, cap: usize) {
    let client = gateway.client(Kind::Bare);
    let sized = |bytes| client.call("fx_sized", json!({"bytes": bytes}));
    assert!(sized(cap).text().len() > cap - 200);
    sized(cap + 1).assert_error(200, -32603).assert_says(TOO_LARGE).assert_says("fx");
    eventually("the server answers again", || client.call("fx_echo", json!({})).has_result());
}

#[test]
fn six_mebibytes_pass_and_the_default_cap_is_exactly_ten() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway = Gateway::serving(&fixture);
        let text = gateway.client(Kind::Modern).call("fx_sized", json!({"bytes": 6 * MIB})).text();
        assert!(text.len() > 6 * MIB - 200 && text == "x".repeat(text.len()));
        assert_cap_is_exact(&gateway, 10 * MIB);
    });
}

#[test]
fn a_result_of_exactly_the_cap_passes_and_one_byte_more_does_not() {
    let plain = SERVER_KINDS.map(|(transport, era)| (transport, era, vec![]));
    let framings = [Quirk::AlwaysStreams, Quirk::Gzip, Quirk::EndsByClose, Quirk::JsonLabelledSse];
    let framed = framings.map(|quirk| (Transport::Http, Era::Legacy, vec![quirk]));
    each(plain.into_iter().chain(framed), |(transport, era, quirks)| {
        let fixture = Fixture::scripted(transport, era, Script { quirks, ..Script::default() });
        assert_cap_is_exact(&capped(&fixture, json!({"result": 100_000})), 100_000);
    });
}

#[test]
fn an_oversized_result_fails_no_other_call_on_the_same_pipe() {
    each([Transport::Stdio, Transport::Sse], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway = capped(&fixture, json!({"result": "64KiB", "list": "64KiB"}));
        let client = gateway.client(Kind::Bare);
        let mut held =
            client.call_request("fx_echo", json!({"text": "mine", "gate": "go"})).start();
        fixture.wait_for(1, "tools/call");
        client.call("fx_sized", json!({"bytes": MIB})).assert_says(TOO_LARGE);
        fixture.open_gate("go");
        assert_eq!(held.finish().text(), "mine");
    });
}

#[test]
fn an_http_reply_that_never_ends_is_cut_off_at_the_cap() {
    each([vec![], vec![Quirk::AlwaysStreams], vec![Quirk::EndsByClose]], |quirks| {
        let fixture = Fixture::http(Script { quirks, ..Script::default() });
        let gateway = capped(&fixture, json!({"result": "1MiB"}));
        let client = gateway.client(Kind::Bare);
        client
            .call("fx_fault", json!(Fault::Endless))
            .assert_error(200, -32603)
            .assert_says(TOO_LARGE);
        client.assert_echoes("fx_echo");
    });
}

#[test]
fn a_client_that_takes_no_stream_gets_502_from_a_single_server() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = capped(&fixture, json!({"result": "64KiB"}));
    for (kind, status) in [(Kind::Bare, 502), (Kind::Legacy, 200), (Kind::Modern, 200)] {
        let reply =
            gateway.admin().at("/mcp/fx").connect(kind).call("sized", json!({"bytes": MIB}));
        reply.assert_error(status, -32603).assert_says(TOO_LARGE);
    }
}

#[test]
fn the_http_status_is_judged_before_the_size() {
    let fixture = Fixture::http(Script::default());
    let gateway = capped(&fixture, json!({"result": "16KiB"}));
    let fault = Fault::Http { status: 500, headers: vec![], body: "x".repeat(50_000) };
    gateway
        .client(Kind::Bare)
        .call("fx_fault", json!(fault))
        .assert_says("upstream returned HTTP 500");
}

#[test]
fn the_list_cap_covers_all_of_a_servers_pages_and_costs_only_its_own_tools() {
    let wordy = |number| tool(&format!("t{number}")).with(json!({"description": "x".repeat(1000)}));
    each([None, Some(1)], |page_size| {
        let tools = Some((0..20).map(wordy).collect());
        let big = Fixture::stdio(Script { tools, page_size, ..Script::default() });
        let small = Fixture::stdio(Script::default().listing(&["one"]));
        let servers = json!({"big": big.entry(), "small": small.entry()});
        let gateway = Gateway::ready(json!({"sizes": {"list": "8KiB"}, "mcpServers": servers}));
        assert_eq!(gateway.client(Kind::Bare).tool_names(), ["small_one"]);
        let error = gateway.server("big")["lastError"].to_string();
        assert!(error.contains("too large"), "{error}");
    });
}
