//! Tests how the gateway finds out which era a server speaks, from the ways in which real ones answer the
//! probe.

use crate::support::*;

const PROBE: &str = "server/discover";
const NEWEST_LEGACY: &str = LEGACY_VERSIONS[0];

fn assert_speaks(gateway: &Gateway, version: &str) {
    assert_eq!(gateway.server("fx")["protocolVersion"], version);
    gateway.client(Kind::Modern).assert_echoes("fx_echo");
}

fn json_error(status: u16, id: &str) -> Fault {
    let body = format!(
        r#"{{"jsonrpc":"2.0",{id}"error":{{"code":-32600,"message":"Missing session ID"}}}}"#
    );
    Fault::Http { status, headers: vec![("content-type".into(), "application/json".into())], body }
}

#[test]
fn any_error_in_answer_to_the_probe_on_stdio_means_legacy() {
    each([-32601, -32602, -32600, -32000], |code| {
        let fixture = Fixture::stdio(Script::default().fault(PROBE, Fault::error(code)));
        assert_speaks(&Gateway::serving(&fixture), NEWEST_LEGACY);
        assert_eq!(fixture.starts().len(), 1);
    });
}

#[test]
fn a_server_that_the_probe_silences_or_kills_is_served_as_legacy() {
    each([Fault::GoDeaf, Fault::Crash, Fault::Hang], |fault| {
        let fixture = Fixture::stdio(Script::default().fault(PROBE, fault));
        assert_speaks(&Gateway::serving(&fixture), NEWEST_LEGACY);
        assert_eq!(fixture.received(PROBE).len(), 1);
    });
}

#[test]
fn a_slow_start_is_not_silence() {
    each(
        [(Era::Modern, MODERN_VERSION), (Era::Dual, MODERN_VERSION), (Era::Legacy, NEWEST_LEGACY)],
        |(era, version)| {
            let slow = Script { start_delay_ms: 6000, ..Script::default() };
            let fixture = Fixture::scripted(Transport::Stdio, era, slow);
            assert_speaks(&Gateway::serving(&fixture), version);
            assert_eq!(fixture.starts().len(), 1);
        },
    );
}

#[test]
fn the_era_is_remembered_when_a_server_comes_back() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Bare);
    client.call("fx_crash", json!({})).error();
    eventually("the server is back", || client.call("fx_echo", json!({})).has_result());
    assert_eq!((fixture.starts().len(), fixture.received(PROBE).len()), (2, 1));
}

#[test]
fn eras_are_never_mixed_on_one_pipe() {
    let fixture = Fixture::new(Transport::Stdio, Era::Dual);
    let gateway = Gateway::serving(&fixture);
    for kind in Kind::ALL {
        assert_eq!(gateway.client(kind).call("fx_whoami", json!({})).structured()["modern"], true);
    }
    assert_eq!(fixture.received("initialize"), []);
}

#[test]
fn the_config_can_choose_the_era() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let choices = [("legacy", NEWEST_LEGACY, PROBE), ("modern", MODERN_VERSION, "initialize")];
        for (protocol, version, unsent) in choices {
            let fixture = Fixture::new(transport, Era::Dual);
            let entry = fixture.entry().with(json!({"protocol": protocol}));
            assert_speaks(&Gateway::ready(json!({"mcpServers": {"fx": entry}})), version);
            assert_eq!(fixture.received(unsent), []);
        }
    });
}

#[test]
fn an_http_server_that_refuses_the_probe_is_offered_initialize() {
    let refusals = [
        Fault::status(400),
        Fault::status(404),
        Fault::status(405),
        Fault::error(-32601),
        json_error(400, r#""id":null,"#),
        json_error(400, r#""id":"server-error","#),
        json_error(200, r#""id":null,"#),
        json_error(200, ""),
    ];
    each(refusals, |refusal| {
        let fixture = Fixture::http(Script::default().fault(PROBE, refusal));
        assert_speaks(&Gateway::serving(&fixture), NEWEST_LEGACY);
    });
}

#[test]
fn a_session_id_on_a_refusal_is_not_used() {
    let fixture = Fixture::http(Script::default().quirk(Quirk::SessionIdOnRefusal));
    assert_speaks(&Gateway::serving(&fixture), NEWEST_LEGACY);
    assert!(fixture.traffic().iter().all(|it| it.header("mcp-session-id") != Some("never-opened")));
}

#[test]
fn a_probe_that_meets_an_outage_or_a_limit_decides_no_era() {
    each([Fault::status(401), Fault::status(429), Fault::status(500), Fault::HangUp], |fault| {
        let fixture =
            Fixture::scripted(Transport::Http, Era::Dual, Script::default().fault(PROBE, fault));
        let gateway = Gateway::start(json!({"mcpServers": {"fx": fixture.entry()}}));
        fixture.wait_for(2, PROBE);
        fixture.set_script(&Script::default());
        gateway.wait_until_ready();
        assert_speaks(&gateway, MODERN_VERSION);
        assert_eq!(fixture.received("initialize"), []);
    });
}

#[test]
fn an_older_legacy_version_is_accepted_and_then_sent_as_a_header() {
    each(LEGACY_VERSIONS, |version| {
        let fixture =
            Fixture::http(Script { legacy_version: Some(version.into()), ..Script::default() });
        assert_speaks(&Gateway::serving(&fixture), version);
        assert_eq!(fixture.received("tools/call")[0].header("mcp-protocol-version"), Some(version));
    });
}

#[test]
fn a_url_with_no_type_that_turns_out_to_be_the_older_sse_transport_works() {
    let fixture = Fixture::new(Transport::Sse, Era::Legacy);
    let gateway = Gateway::ready(json!({"mcpServers": {"fx": {"url": fixture.url}}}));
    gateway.client(Kind::Modern).assert_echoes("fx_echo");
    assert_eq!(gateway.server("fx")["transport"], "sse");
}

#[test]
fn a_legacy_server_is_offered_elicitation_and_sampling_but_not_roots() {
    each([Transport::Stdio, Transport::Http, Transport::Sse], |transport| {
        let fixture = Fixture::new(transport, Era::Legacy);
        let gateway = Gateway::serving(&fixture);
        let rooted = gateway.admin().capabilities(json!({"roots": {}})).connect(Kind::Legacy);
        rooted.assert_echoes("fx_echo");
        for handshake in fixture.wait_for(1, "initialize").iter().filter(|it| it.path != "/sse") {
            let declared = &handshake.json()["params"]["capabilities"];
            assert!(
                declared["elicitation"].is_object() && declared["sampling"].is_object(),
                "{declared}"
            );
            assert_eq!(declared.get("roots"), None);
        }
    });
}

#[test]
fn a_legacy_server_sees_none_of_a_modern_clients_era_keys() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let params = json!({"name": "fx_whoami", "_meta": {"example.com/trace": "t1"}});
    let seen = gateway.client(Kind::Modern).send("tools/call", params).structured();
    assert_eq!(seen["meta"], json!({"example.com/trace": "t1"}));
}

#[test]
fn a_modern_server_gets_headers_that_mirror_the_renamed_body() {
    let script = Script::default().listing(&["café menu"]);
    let fixture = Fixture::scripted(Transport::Http, Era::Modern, script);
    let gateway = Gateway::serving(&fixture);
    for kind in Kind::ALL {
        let client = gateway.client(kind);
        let seen = client.call(&client.tool_names()[0], json!({})).structured();
        assert_eq!(seen["tool"], "café menu");
        assert_eq!(seen["headers"]["mcp-name"], "=?base64?Y2Fmw6kgbWVudQ==?=");
    }
}

#[test]
fn a_modern_server_is_never_pinged() {
    each([Transport::Stdio, Transport::Http], |transport| {
        let fixture = Fixture::new(transport, Era::Modern);
        let watched = fixture.entry().with(json!({"healthCheck": "100ms"}));
        let gateway = Gateway::ready(json!({"mcpServers": {"fx": watched}}));
        gateway.admin().at("/mcp/fx").connect(Kind::Legacy).send("ping", json!({})).result();
        fixture.wait_for(3, PROBE);
        assert_eq!(fixture.received("ping"), []);
    });
}
