//! Tests what a client is told when a server refuses, breaks or is late, and that no call is sent twice.

use crate::support::*;

/// Calls `fault` on both routes, and with an `Accept` that lacks SSE, which changes the status.
fn assert_fails(gateway: &Gateway, fault: &Fault, plain_status: u16, cause: &str) {
    let cases = [
        ("/mcp", "fx_fault", Kind::Bare, 200),
        ("/mcp", "fx_fault", Kind::Modern, 200),
        ("/mcp/fx", "fault", Kind::Legacy, 200),
        ("/mcp/fx", "fault", Kind::Bare, plain_status),
    ];
    for (path, tool, kind, status) in cases {
        let reply = gateway.admin().at(path).connect(kind).call(tool, json!(fault));
        reply.assert_error(status, -32603).assert_says("fx").assert_says(cause);
        assert_eq!(reply.json()["id"], 1);
    }
}

#[test]
fn a_servers_own_error_is_relayed_unchanged_under_the_clients_id() {
    let error =
        json!({"code": 4242, "message": "No such ticket", "data": {"ticket": [7]}, "novel": true});
    let fault = Fault::raw(&format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#));
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        for kind in Kind::ALL {
            for (path, tool) in [("/mcp", "fx_fault"), ("/mcp/fx", "fault")] {
                let request =
                    gateway.admin().at(path).connect(kind).call_request(tool, json!(fault));
                let reply = request.edit(|message| message["id"] = json!("mine")).send();
                assert_eq!(reply.ok(), json!({"jsonrpc": "2.0", "id": "mine", "error": error}));
            }
        }
    });
}

#[test]
fn a_servers_own_error_has_the_status_that_the_clients_era_gives_it() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        for (kind, status) in [(Kind::Modern, 404), (Kind::Legacy, 200), (Kind::Bare, 200)] {
            let reply = gateway.client(kind).call("fx_fault", json!(Fault::error(-32601)));
            reply.assert_error(status, -32601).assert_says("Scripted error");
        }
    });
}

#[test]
fn an_http_status_other_than_success_is_named_and_the_call_is_not_resent() {
    each([Era::Legacy, Era::Modern], |era| {
        for status in [403, 429, 500, 503] {
            let fixture = Fixture::new(Transport::Http, era);
            let gateway = Gateway::serving(&fixture);
            assert_fails(
                &gateway,
                &Fault::status(status),
                502,
                &format!("upstream returned HTTP {status}"),
            );
            assert_eq!(fixture.received("tools/call").len(), 4);
        }
    });
}

#[test]
fn a_reply_with_neither_result_nor_error_is_a_failure() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        assert_fails(&gateway, &Fault::raw(r#"{"jsonrpc":"2.0","id":$ID}"#), 502, "");
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
    });
}

#[test]
fn an_http_reply_that_cannot_be_read_is_never_a_success() {
    let body = |kind: &str, body: &str| Fault::Http {
        status: 200,
        headers: vec![("content-type".into(), kind.into())],
        body: body.into(),
    };
    let faults = [
        Fault::raw(""),
        Fault::raw("garbage"),
        Fault::raw(r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":["#),
        Fault::raw(r#"{"jsonrpc":"2.0","id":"someone else's","result":{"content":[]}}"#),
        Fault::status(202),
        body("text/html", "<h1>Sign in</h1>"),
        body("text/event-stream", ""),
        body("text/event-stream", "data: garbage\n\n"),
        body("text/event-stream", ": nothing but a comment\n\n"),
    ];
    each(faults, |fault| {
        let fixture = Fixture::http(Script::default());
        let gateway = Gateway::serving(&fixture);
        assert_fails(&gateway, &fault, 502, "");
        assert_eq!(fixture.received("tools/call").len(), 4);
        gateway.client(Kind::Bare).assert_echoes("fx_echo");
    });
}

#[test]
fn a_late_server_times_out_and_the_call_is_not_resent() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let short_timeouts = fixture.entry().with(json!({"timeouts": {"call": "400ms"}}));
        let gateway = Gateway::ready(json!({"mcpServers": {"fx": short_timeouts}}));
        eventually("a call is quick enough", || {
            gateway.client(Kind::Bare).call("fx_echo", json!({})).has_result()
        });
        assert_fails(&gateway, &Fault::Hang, 504, "timed out");
        let hung =
            fixture.received("tools/call").into_iter().filter(|call| call.text.contains("Hang"));
        assert!(hung.count() <= 4);
    });
}

#[test]
fn a_connection_that_closes_in_mid_call_fails_it_and_the_call_is_not_resent() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Legacy);
        // A pooled connection is the one that tempts an HTTP client to try again.
        client.assert_echoes("fx_echo");
        client.call("fx_fault", json!(Fault::HangUp)).assert_error(200, -32603).assert_says("fx");
        eventually("the server is back", || client.call("fx_echo", json!({})).has_result());
        let sent =
            fixture.received("tools/call").into_iter().filter(|call| call.text.contains("HangUp"));
        assert_eq!(sent.count(), 1);
    });
}

#[test]
fn an_unreachable_server_is_named_but_its_address_is_not() {
    let port = Port::reserve();
    let url = format!("http://{}/mcp?token=hunter2hunter2", port.address());
    let gateway = Gateway::start(json!({"mcpServers": {"fx": {"url": url}}}));
    gateway.wait_for_state("fx", "backoff");
    assert_fails(&gateway, &Fault::Hang, 502, "");
    let reply = gateway.client(Kind::Bare).call("fx_echo", json!({}));
    assert!(!reply.body.contains(&port.address().to_string()), "{reply:?}");
    for text in [reply.body, gateway.server("fx").to_string(), gateway.log()] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_list_fails_only_when_every_allowed_server_has_failed() {
    let (port, healthy) = (Port::reserve(), Fixture::stdio(Script::default().listing(&["one"])));
    let gateway = Gateway::start(json!({
        "mcpServers": {
            "down-http": {"url": format!("http://{}/mcp", port.address())},
            "down-stdio": {"command": "./no-such-program"},
            "up": healthy.entry(),
        },
        "groups": {"unlucky": {"mcpServers": ["down-*"]}, "none": {"mcpServers": []}},
        "users": [user("alice", "unlucky"), user("bob", "none")],
    }));
    for kind in Kind::ALL {
        let reply = gateway.user("alice").connect(kind).list_tools();
        reply.assert_error(200, -32603).assert_says("no MCP server reachable");
        assert_eq!(gateway.client(kind).tool_names(), ["up_one"]);
        assert_eq!(gateway.user("bob").connect(kind).tool_names(), [""; 0]);
    }
}
