//! Tests every kind of client with every kind of server.

use crate::support::*;

fn for_every_pair(test: impl Fn(&Gateway, &Fixture, Kind) + Sync) {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        // One kind at a time, so that a test can count what the server receives.
        for kind in Kind::ALL {
            each([(transport, era, kind)], |_| test(&gateway, &fixture, kind));
        }
    });
}

#[test]
fn tools_are_listed_and_called_on_both_routes() {
    for_every_pair(|gateway, _, kind| {
        let merged = gateway.client(kind);
        let single = gateway.admin().at("/mcp/fx").connect(kind);
        let prefixed: Vec<_> =
            single.tool_names().iter().map(|name| format!("fx_{name}")).collect();
        assert!(prefixed.contains(&"fx_echo".into()));
        assert_eq!(merged.tool_names(), prefixed);
        merged.assert_echoes("fx_echo");
        single.assert_echoes("echo");
    });
}

#[test]
fn a_reply_is_plain_json_under_the_clients_own_id() {
    for_every_pair(|gateway, _, kind| {
        let client = gateway.client(kind);
        for id in
            [json!(0), json!(-7), json!(""), json!("1"), json!("a \"quoted\" é"), json!(u64::MAX)]
        {
            let request = client.call_request("fx_echo", json!({"text": "hi"}));
            let reply = request.edit(|message| message["id"] = id.clone()).send();
            assert_eq!(reply.header("content-type"), Some("application/json"));
            assert_eq!(reply.text(), "hi");
            assert_eq!((&reply.json()["id"], &reply.json()["jsonrpc"]), (&id, &json!("2.0")));
        }
    });
}

#[test]
fn modern_clients_get_the_fields_that_their_era_requires() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        for (path, echo) in [("/mcp", "fx_echo"), ("/mcp/fx", "echo")] {
            let client = gateway.admin().at(path).connect(Kind::Modern);
            let list = client.list_tools().result();
            assert_eq!(list["resultType"], "complete");
            assert_eq!(list["cacheScope"], "private");
            assert!(list["ttlMs"].is_u64(), "{list}");
            assert_eq!(client.call(echo, json!({})).result()["resultType"], "complete");
        }
    });
}

#[test]
fn a_steady_call_is_exactly_one_upstream_request() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let quiet = fixture.entry().with(json!({"healthCheck": "0s", "refresh": "1h"}));
        let gateway = Gateway::ready(json!({"mcpServers": {"fx": quiet}}));
        let clients = Kind::ALL.map(|kind| gateway.client(kind));
        clients.iter().for_each(|client| client.assert_echoes("fx_echo"));
        // The stream for announcements is opened in the background, at a time of its own.
        let requests = || {
            let all = fixture.methods().into_iter();
            all.filter(|method| method != "subscriptions/listen").collect::<Vec<_>>()
        };
        let before = requests().len();
        for client in clients.iter().cycle().take(30) {
            client.assert_echoes("fx_echo");
            client.tool_names();
        }
        assert_eq!(requests()[before..], ["tools/call"; 30]);
    });
}

#[test]
fn long_numbers_and_unknown_fields_pass_both_ways_unchanged() {
    const PAYLOAD: &str =
        r#"{"z":123456789012345678901234567890,"a":0.10000000000000000000001,"e":"\u00e9"}"#;
    for_every_pair(|gateway, fixture, kind| {
        let client = gateway.client(kind);
        let request = client.call_request("fx_echo", json!({"deep": "PAYLOAD"}));
        let body = request.text().replace("\"PAYLOAD\"", PAYLOAD);
        request.body(body).send().result();
        let arrived = fixture.received("tools/call").pop().unwrap().text;
        assert!(arrived.contains(PAYLOAD), "{arrived}");

        let result = format!(r#"{{"resultType":"complete","content":[],"novel":{PAYLOAD}}}"#);
        let answer = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#);
        let reply = client.call("fx_fault", json!(Fault::raw(&answer)));
        assert!(reply.has_result() && reply.body.contains(PAYLOAD), "{reply:?}");
    });
}

#[test]
fn a_request_spread_over_lines_does_not_break_the_servers_framing() {
    for_every_pair(|gateway, _, kind| {
        let arguments = json!({"text": "two\nlines", "nested": {"list": [1, 2]}});
        let request = gateway.client(kind).call_request("fx_echo", arguments);
        let message: Value = serde_json::from_str(&request.text()).unwrap();
        let reply = request.body(format!("{message:#}").replace('\n', "\r\n")).send();
        assert_eq!(reply.text(), "two\nlines");
    });
}

#[test]
fn a_tools_own_failure_is_a_result() {
    for_every_pair(|gateway, _, kind| {
        let failure =
            json!({"content": [{"type": "text", "text": "no such file"}], "isError": true});
        let reply = gateway.client(kind).call("fx_result", json!({"result": failure}));
        assert_eq!(
            (reply.text().as_str(), &reply.result()["isError"]),
            ("no such file", &json!(true))
        );
    });
}

#[test]
fn a_trailing_slash_makes_no_difference() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    for kind in Kind::ALL {
        gateway.admin().at("/mcp/").connect(kind).assert_echoes("fx_echo");
        gateway.admin().at("/mcp/fx/").connect(kind).assert_echoes("echo");
    }
}
