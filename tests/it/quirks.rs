//! Tests servers that bend the protocol or HTTP, as real ones do, and are served all the same.

use std::collections::BTreeSet;

use crate::support::*;

/// Checks that calls are served. Each has its own text, so a reply left on a pooled connection would show.
fn assert_served(transport: Transport, era: Era, quirks: Vec<Quirk>) {
    let fixture = Fixture::scripted(transport, era, Script { quirks, ..Script::default() });
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Bare);
    assert!(client.tool_names().contains(&"fx_echo".into()));
    for number in 0..6 {
        let text = format!("call {number}\nof six");
        let tool = if number % 2 == 0 { "fx_echo" } else { "fx_log" };
        assert_eq!(client.call(tool, json!({"text": text})).text(), text);
    }
    assert_eq!(fixture.received("tools/call").len(), 6);
    assert_eq!(gateway.server("fx")["restarts"], 0);
}

fn redirect(status: u16, location: &str) -> Fault {
    Fault::Http { status, headers: vec![("location".into(), location.into())], body: String::new() }
}

#[test]
fn sloppy_json_rpc_is_served() {
    for quirk in [Quirk::NoInitialize, Quirk::NoJsonrpcField, Quirk::AnswersNotifications] {
        let cases =
            [Transport::Stdio, Transport::Http, Transport::Sse].map(|transport| (transport, quirk));
        each(cases, |(transport, quirk)| assert_served(transport, Era::Legacy, vec![quirk]));
    }
}

#[test]
fn banners_and_garbage_on_stdout_are_skipped() {
    each([Era::Legacy, Era::Modern], |era| {
        assert_served(Transport::Stdio, era, vec![Quirk::Banner])
    });
}

#[test]
fn every_legal_form_of_sse_is_read() {
    each(REMOTE_KINDS, |(transport, era)| assert_served(transport, era, vec![Quirk::MessySse]));
}

#[test]
fn unusual_http_is_served() {
    let quirks = [
        vec![Quirk::Sessionless],
        vec![Quirk::NoGetStream],
        vec![Quirk::AlwaysStreams],
        vec![Quirk::PrettyJson],
        vec![Quirk::Gzip],
        vec![Quirk::JsonLabelledSse],
        vec![Quirk::JsonLabelledSse, Quirk::PrettyJson],
        vec![Quirk::RedirectsToSlash],
        vec![Quirk::EndsByClose],
        vec![Quirk::EndsByClose, Quirk::Gzip],
        vec![Quirk::EarlyHints],
        vec![Quirk::EarlyHints, Quirk::AlwaysStreams],
    ];
    each(quirks, |quirks| assert_served(Transport::Http, Era::Legacy, quirks));
}

#[test]
fn a_server_that_declares_nothing_is_asked_for_its_tools() {
    each(SERVER_KINDS, |(transport, era)| {
        let script =
            Script { capabilities: Some(json!({})), ..Script::default() }.listing(&["one"]);
        let fixture = Fixture::scripted(transport, era, script);
        assert_eq!(Gateway::serving(&fixture).client(Kind::Bare).tool_names(), ["fx_one"]);
    });
}

#[test]
fn a_server_is_never_asked_for_what_it_did_not_declare() {
    each([("tools", "tools/list"), ("prompts", "prompts/list")], |(declared, only_list)| {
        let fixture = Fixture::stdio(Script {
            capabilities: Some(json!({declared: {}})),
            ..Script::default()
        });
        let gateway = Gateway::serving(&fixture);
        for list in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            gateway.client(Kind::Bare).send(list, json!({})).result();
        }
        let lists: Vec<_> =
            fixture.methods().into_iter().filter(|it| it.ends_with("/list")).collect();
        assert_eq!(lists, [only_list]);
    });
}

#[test]
fn an_error_with_a_useless_id_still_ends_its_http_call() {
    each([r#""id":null,"#, r#""id":"server-error","#, ""], |id| {
        let fixture = Fixture::http(Script::default());
        let gateway = Gateway::serving(&fixture);
        let text =
            format!(r#"{{"jsonrpc":"2.0",{id}"error":{{"code":-32602,"message":"Bad ticket"}}}}"#);
        let reply = gateway.client(Kind::Bare).call("fx_fault", json!(Fault::raw(&text)));
        assert_eq!(reply.assert_error(200, -32602).assert_says("Bad ticket").json()["id"], 1);
    });
}

#[test]
fn a_redirect_to_another_origin_is_not_followed() {
    let elsewhere = Fixture::http(Script::default());
    let fixture = Fixture::http(Script::default());
    let entry = fixture.entry().with(json!({"headers": {"X-Token": "for-the-first-only"}}));
    let gateway = Gateway::ready(json!({"mcpServers": {"fx": entry}}));
    for status in [301, 302, 303, 307, 308] {
        let reply =
            gateway.client(Kind::Bare).call("fx_fault", json!(redirect(status, &elsewhere.url)));
        reply.assert_error(200, -32603).assert_says(&format!("HTTP {status}"));
    }
    assert_eq!(elsewhere.traffic(), []);
}

#[test]
fn a_redirect_that_would_change_the_method_is_not_followed_and_a_loop_ends() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Bare);
    client.call("fx_fault", json!(redirect(302, "/moved"))).assert_says("HTTP 302");
    assert!(fixture.traffic().iter().all(|request| request.path == "/mcp"));
    client.call("fx_fault", json!(redirect(307, "/mcp"))).assert_error(200, -32603);
    assert!(fixture.received("tools/call").len() < 20);
}

#[test]
fn connections_to_a_server_are_reused() {
    each([vec![], vec![Quirk::AlwaysStreams]], |quirks| {
        let fixture = Fixture::http(Script { quirks, ..Script::default() });
        let gateway = Gateway::serving(&fixture);
        // One client connection stays with one worker, and so with one pool.
        let request = gateway.client(Kind::Bare).call_request("fx_echo", json!({}));
        let mut connection = request.start();
        connection.finish().result();
        for _ in 0..40 {
            connection.then(&request).unwrap().result();
        }
        let calls = fixture.received("tools/call");
        let used: BTreeSet<_> = calls.iter().map(|call| call.connection).collect();
        assert!(used.len() <= 10, "41 calls took {} connections", used.len());
    });
}

#[test]
fn a_reply_that_is_not_quite_json_fails_its_call_at_once() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Bare);
        let garbled = Fault::raw(r#"{"jsonrpc":"2.0","result":{"mean":NaN},"id":$ID}"#);
        client.call("fx_fault", json!(garbled)).assert_says("invalid response");
        client.assert_echoes("fx_echo");
    });
}
