//! Tests servers that are given each user's own name, group or secrets.

use crate::support::*;

fn config(entry: Value, alices: &str) -> Value {
    let with_token =
        |name, token: &str| user(name, "eng").with(json!({"secrets": {"TOKEN": token}}));
    json!({
        "mcpServers": {"fx": entry},
        "groups": {"eng": {}},
        "users": [with_token("alice", alices), with_token("bob", "token-of-bob"), user("carol", "eng")],
    })
}

fn by_header(fixture: &Fixture) -> Value {
    let headers =
        json!({"X-Token": "{user.secrets.TOKEN}", "X-Who": "{user.name} of {user.group}"});
    fixture.entry().with(json!({"headers": headers}))
}

fn seen(client: &Client, fixture: &Fixture) -> [String; 2] {
    client.assert_echoes("fx_echo");
    let call = fixture.received("tools/call").pop().unwrap();
    ["x-token", "x-who"].map(|name| call.header(name).unwrap().into())
}

#[test]
fn each_users_own_headers_reach_the_server_and_the_gateway_sends_nothing_for_itself() {
    each(REMOTE_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let gateway = Gateway::ready(config(by_header(&fixture), "token-of-alice"));
        for kind in Kind::ALL {
            for name in ["alice", "bob"] {
                let client = gateway.user(name).connect(kind);
                assert!(client.tool_names().contains(&"fx_whoami".into()));
                assert_eq!(
                    seen(&client, &fixture),
                    [format!("token-of-{name}"), format!("{name} of eng")]
                );
            }
        }
        let is_a_users = |token: &str| token.starts_with("token-of-");
        assert!(fixture.traffic().iter().all(|it| it.header("x-token").is_some_and(is_a_users)));
        assert_eq!(gateway.server("fx")["state"], "ready");
    });
}

#[test]
fn a_user_without_the_secret_does_not_see_the_server() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::ready(config(by_header(&fixture), "token-of-alice"));
    gateway.user("alice").connect(Kind::Bare).assert_echoes("fx_echo");
    let before = fixture.received("tools/call").len();
    for caller in [gateway.user("carol"), gateway.admin()] {
        let client = caller.connect(Kind::Bare);
        assert!(client.tool_names().is_empty());
        client.call("fx_echo", json!({})).assert_error(200, -32602);
        caller.clone().at("/mcp/fx").connect(Kind::Bare).list_tools().assert_status(404);
        assert_eq!(caller.get("/v1/mcp/servers").ok()["servers"], json!([]));
    }
    assert_eq!(fixture.received("tools/call").len(), before);
}

#[test]
fn a_changed_secret_takes_effect_on_reload() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::ready(config(by_header(&fixture), "token-of-alice"));
    let alice = gateway.user("alice").connect(Kind::Legacy);
    assert_eq!(seen(&alice, &fixture)[0], "token-of-alice");
    gateway.write_config(&config(by_header(&fixture), "a-newer-token"));
    gateway.admin().post("/admin/api/reload").ok();
    assert_eq!(seen(&alice, &fixture)[0], "a-newer-token");
}

#[test]
fn each_user_gets_a_process_with_their_own_env_whose_secrets_are_masked() {
    let fixture = Fixture::stdio(Script::default());
    let script = r#"echo "$WHO has $TOKEN" | tee -a seen >&2; exec "$@""#;
    let program = Fixture::program().to_str().unwrap().to_owned();
    let args = [vec!["-c".into(), script.into(), "sh".into(), program], fixture.args()].concat();
    let env = json!({"WHO": "{user.name}", "TOKEN": "{user.secrets.TOKEN}"});
    let gateway = Gateway::ready(config(
        json!({"command": "sh", "args": args, "env": env}),
        "token-of-alice",
    ));
    for name in ["alice", "bob", "alice"] {
        gateway.user(name).connect(Kind::Modern).assert_echoes("fx_echo");
    }
    let seen = std::fs::read_to_string(gateway.path("seen")).unwrap();
    assert_eq!(seen, "alice has token-of-alice\nbob has token-of-bob\n");
    eventually("its output is kept", || gateway.server_log("fx").contains("bob has ***"));
    assert!(!gateway.admin().get("/admin/api/config").ok().to_string().contains("token-of"));
}

#[test]
fn a_field_that_does_not_exist_or_a_shared_instance_is_an_error() {
    let cases = [
        (json!({"headers": {"X-Who": "{user.email}"}}), "`{user.secrets.NAME}`"),
        (json!({"headers": {"X-Who": "{user.name}"}, "isolation": "shared"}), "cannot be `shared`"),
    ];
    for (entry, words) in cases {
        let gateway = Gateway::prepare();
        gateway.write_config(&config(entry.with(json!({"url": "http://127.0.0.1:1"})), "token"));
        let checked = gateway.command(&["check"]).output().unwrap();
        assert!(!checked.status.success());
        assert!(String::from_utf8_lossy(&checked.stderr).contains(words), "{checked:?}");
    }
}
