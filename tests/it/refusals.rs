//! Tests requests that are turned away before any server hears of them.

use crate::support::*;

const OUR_APP: &str = "https://app.example.com";

fn gateway(fixture: &Fixture, more: Value) -> Gateway {
    let config = json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"all": {}},
        "users": [user("alice", "all")],
    });
    Gateway::ready(config.with(more))
}

#[test]
fn a_preflight_from_an_allowed_origin_needs_no_key() {
    let gateway = Gateway::start(json!({"allowedOrigins": [OUR_APP]}));
    let preflight = |origin| {
        let request = gateway.keyless().http("OPTIONS", "/mcp").header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        request.header("access-control-request-headers", "authorization, mcp-session-id").send()
    };
    let allowed = preflight(OUR_APP);
    allowed.assert_status(204);
    assert_eq!(allowed.header("access-control-allow-origin"), Some(OUR_APP));
    assert!(allowed.header("access-control-allow-methods").unwrap().contains("POST"));
    let headers = allowed.header("access-control-allow-headers").unwrap().to_lowercase();
    assert!(headers.contains("authorization") && headers.contains("mcp-session-id"), "{headers}");

    let foreign = preflight("https://other.example.com");
    assert_ne!(foreign.status, 204);
    assert_eq!(foreign.header("access-control-allow-origin"), None);
}

#[test]
fn without_a_session_only_post_is_allowed_and_that_is_said_before_the_key_is_checked() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    for verb in ["GET", "DELETE", "PUT", "PATCH"] {
        for caller in [gateway.keyless(), gateway.admin()] {
            for path in ["/mcp", "/mcp/fx", "/mcp/absent"] {
                let reply = caller.http(verb, path).send();
                assert_eq!(
                    (reply.status, reply.header("allow")),
                    (405, Some("POST")),
                    "{verb} {path}"
                );
            }
        }
    }
}

#[test]
fn a_missing_or_unknown_key_is_401() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = gateway(&fixture, json!({}));
    let key = key_of("alice");
    let callers = [
        gateway.keyless(),
        gateway.user("nobody"),
        gateway.keyless().key(""),
        gateway.keyless().key(&key[..key.len() - 1]),
        gateway.keyless().key(&key.to_uppercase()),
        gateway.keyless().header("authorization", &format!("Basic {key}")),
        gateway.keyless().header("x-api-key", "wrong"),
    ];
    for caller in callers {
        for path in ["/mcp", "/mcp/fx", "/mcp/absent"] {
            let reply = caller.clone().at(path).connect(Kind::Bare).call("fx_echo", json!({}));
            reply.assert_status(401).error();
            assert!(reply.header("www-authenticate").unwrap().starts_with("Bearer"));
        }
        caller.get("/v1/mcp/servers").assert_status(401);
    }
    assert_eq!(fixture.received("tools/call"), []);
}

#[test]
fn only_known_origins_may_call() {
    let fixture = Fixture::stdio(Script::default());
    let more = json!({"allowedOrigins": [OUR_APP], "publicUrl": "https://gw.example.com"});
    let gateway = gateway(&fixture, more);
    let call = |origin| {
        let client = gateway.user("alice").header("origin", origin).connect(Kind::Bare);
        client.call("fx_echo", json!({}))
    };
    let foreign = [
        "https://other.example.com",
        "http://app.example.com",
        "https://app.example.com:8443",
        "https://app.example.com.other.example",
        "http://localhost.other.example",
        "null",
    ];
    for origin in foreign {
        call(origin).assert_status(403).error();
    }
    assert_eq!(fixture.received("tools/call"), []);
    let own = gateway.url();
    for origin in
        [OUR_APP, "https://gw.example.com", &own, "http://localhost:5173", "http://[::1]:3000"]
    {
        assert!(call(origin).has_result(), "{origin}");
    }
}

#[test]
fn a_keyless_request_must_name_our_host() {
    let fixture = Fixture::stdio(Script::default());
    let more = json!({"anonymous": {"group": "all"}, "publicUrl": "https://gw.example.com"});
    let gateway = gateway(&fixture, more);
    let list = |caller: Caller, host| caller.header("host", host).connect(Kind::Bare).list_tools();
    for host in ["rebound.example.com", "localhost.other.example:7330", "127.0.0.1.other.example"] {
        list(gateway.keyless(), host).assert_status(403).error();
        list(gateway.user("alice"), host).result();
    }
    for host in ["localhost:7330", "127.0.0.1", "[::1]:7330", "gw.example.com"] {
        assert!(list(gateway.keyless(), host).has_result(), "{host}");
    }
}

#[test]
fn a_body_may_be_as_long_as_the_limit_and_no_longer() {
    const LIMIT: usize = 4096;
    let fixture = Fixture::stdio(Script::default());
    let gateway = gateway(&fixture, json!({"sizes": {"request": LIMIT}}));
    for kind in Kind::ALL {
        let request = gateway.client(kind).call_request("fx_echo", json!({"text": "fits"}));
        let padded = |length| request.clone().body(format!("{:length$}", request.text())).send();
        assert_eq!(padded(LIMIT).text(), "fits");
        padded(LIMIT + 1).assert_status(413).assert_says("sizes.request");
    }
    assert_eq!(fixture.received("tools/call").len(), Kind::ALL.len());
}

#[test]
fn a_server_with_too_many_calls_in_flight_is_503_until_they_end() {
    let fixture = Fixture::stdio(Script::default());
    let narrow = fixture.entry().with(json!({"maxInFlight": 2}));
    let gateway = Gateway::ready(json!({"mcpServers": {"fx": narrow}}));
    let client = gateway.client(Kind::Legacy);
    let held = [1, 2].map(|id| {
        let request = client.call_request("fx_echo", json!({"gate": "go"}));
        request.edit(|message| message["id"] = json!(format!("held-{id}"))).start()
    });
    fixture.wait_for(2, "tools/call");

    let refused = client.call("fx_echo", json!({}));
    refused.assert_status(503).error();
    assert!(refused.header("retry-after").unwrap().parse::<u64>().is_ok());

    fixture.open_gate("go");
    for mut call in held {
        call.finish().result();
    }
    client.assert_echoes("fx_echo");
    assert_eq!(fixture.received("tools/call").len(), 3);
}
