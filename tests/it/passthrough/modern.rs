//! Tests what the modern era checks and shows.

use super::test_env::*;
use crate::support::*;

const REGION: &str = "mcp-param-region";

#[test]
fn an_argument_that_a_tool_wants_in_a_header_must_be_there_and_agree() {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        for (path, prefix) in ROUTES {
            let client = test_env.gateway.user("alice").at(path).connect(Kind::Modern);
            let call = |arguments| client.call_request(&format!("{prefix}regional"), arguments);
            let west = call(json!({"region": "west"}));
            let before = test_env.fixture.received("tools/call").len();
            for wrong in [west.clone(), west.clone().header(REGION, "east")] {
                wrong.send().assert_error(400, -32020);
            }
            assert_eq!(test_env.fixture.received("tools/call").len(), before);
            assert_eq!(west.header(REGION, "west").send().text(), "west");
            let encoded = call(json!({"region": "é"})).header(REGION, "=?base64?w6k=?=");
            assert_eq!(encoded.send().text(), "é");
            call(json!({})).send().result();
        }
    });
}

#[test]
fn a_modern_server_gets_mirrored_headers_from_clients_that_send_none() {
    let test_env = TestEnv::new(Fixture::new(Transport::Http, Era::Modern), json!({}));
    for kind in [Kind::Legacy, Kind::Bare] {
        let client = test_env.client("alice", kind);
        for region in ["west", " é\n", ""] {
            assert_eq!(client.call("fx_regional", json!({"region": region})).text(), region);
        }
        client.send("prompts/get", json!({"name": "fx_greet"})).result();
        let arrived = test_env.fixture.received("prompts/get").pop().unwrap();
        assert_eq!(arrived.header("mcp-name"), Some("greet"));
    }
}

#[test]
fn the_name_of_a_prompt_or_resource_must_be_mirrored_too() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Modern);
    for (method, params) in
        [("prompts/get", json!({"name": "fx_greet"})), ("resources/read", json!({"uri": README}))]
    {
        let request = client.request(method, params);
        request.clone().without("mcp-name").send().assert_error(400, -32020);
        request.header("mcp-name", "other").send().assert_error(400, -32020);
        assert_eq!(test_env.fixture.received(method), []);
    }
}

#[test]
fn methods_that_the_era_took_away_are_unknown() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    for (path, _) in ROUTES {
        let client = test_env.gateway.user("alice").at(path).connect(Kind::Modern);
        for method in ["ping", "logging/setLevel", "resources/subscribe", "tasks/list"] {
            client.send(method, json!({})).assert_error(404, -32601);
        }
    }
}

#[test]
fn discovery_shows_only_what_the_caller_may_use() {
    let server = |name: &str| {
        let capabilities = json!({"tools": {}, "extensions": {format!("example.com/{name}"): {}}});
        let instructions = Some(format!("About {name}."));
        let script = Script { capabilities: Some(capabilities), instructions, ..Script::default() };
        Fixture::scripted(Transport::Stdio, Era::Modern, script)
    };
    let (open, hidden) = (server("open"), server("hidden"));
    let gateway = Gateway::ready(json!({
        "mcpServers": {"open": open.entry(), "hidden": hidden.entry()},
        "groups": {"narrow": {"mcpServers": ["open"]}},
        "users": [user("bob", "narrow")],
    }));
    assert!(introduction(&gateway.client(Kind::Modern)).to_string().contains("About hidden."));
    let said = introduction(&gateway.user("bob").connect(Kind::Modern));
    assert!(
        said.to_string().contains("About open.") && !said.to_string().contains("hidden"),
        "{said}"
    );
    assert_eq!(
        (&said["supportedVersions"][0], &said["cacheScope"]),
        (&json!(MODERN_VERSION), &json!("private"))
    );
    let direct = gateway.user("bob").at("/mcp/hidden").connect(Kind::Modern);
    direct.send("server/discover", json!({})).assert_status(404);
}
