//! Tests who a request is from.

use ring::digest::{SHA256, digest};

use crate::support::*;

fn ping(caller: Caller) -> u16 {
    caller.connect(Kind::Bare).send("ping", json!({})).status
}

#[test]
fn a_key_comes_in_either_header() {
    let gateway = Gateway::start(json!({"groups": {"all": {}}, "users": [user("alice", "all")]}));
    let key = key_of("alice");
    let forms = [("authorization", "Bearer "), ("authorization", "bearer "), ("x-api-key", "")];
    for (header, scheme) in forms {
        assert_eq!(
            ping(gateway.keyless().header(header, &format!("{scheme}{key}"))),
            200,
            "{header} {scheme}"
        );
    }
}

#[test]
fn a_key_may_be_stored_as_a_digest_in_a_variable_in_a_file_or_in_a_list() {
    let hashed = format!("sha256:{}", hex::encode(digest(&SHA256, key_of("hashed").as_bytes())));
    let keys = json!([hashed, "env:ALICE_KEY", "file:alice.key", key_of("plain")]);
    let mut gateway = Gateway::prepare();
    gateway.set_env("ALICE_KEY", &key_of("variable"));
    gateway.write("alice.key", &format!("{}\n", key_of("file")));
    let alice = user("alice", "all").with(json!({"apiKey": keys}));
    gateway.write_config(&json!({"groups": {"all": {}}, "users": [alice]}));
    gateway.launch();
    for form in ["hashed", "variable", "file", "plain"] {
        assert_eq!(ping(gateway.user(form)), 200, "{form}");
    }
    assert_eq!(ping(gateway.keyless().key(&hashed)), 401, "a digest is not a key");
}

#[test]
fn keyless_callers_get_the_anonymous_group_and_a_wrong_key_does_not() {
    let (open, closed) =
        (Fixture::stdio(Script::default().listing(&["a"])), Fixture::stdio(Script::default()));
    let gateway = Gateway::ready(json!({
        "mcpServers": {"open": open.entry(), "closed": closed.entry()},
        "groups": {"public": {"mcpServers": ["open"]}},
        "anonymous": {"group": "public"},
    }));
    for kind in Kind::ALL {
        assert_eq!(gateway.keyless().connect(kind).tool_names(), ["open_a"]);
    }
    assert_eq!(ping(gateway.user("nobody")), 401);
    gateway.keyless().get("/admin/api/servers").assert_status(401);
}

#[test]
fn no_key_or_secret_reaches_the_log_an_error_or_the_admin_api() {
    const SECRET: &str = "tok-3f9a1c77e2b04d58";
    let local = Fixture::stdio(Script {
        die_at_start: Some(format!("bad token {SECRET}")),
        ..Script::default()
    });
    let echoing = Fault::Http { status: 500, headers: vec![], body: format!("bad token {SECRET}") };
    let remote = Fixture::http(Script::default().fault("tools/call", echoing));
    let mut gateway = Gateway::prepare();
    gateway.set_env("TOKEN", SECRET);
    gateway.set_env("RUST_LOG", "debug");
    gateway.write_config(&json!({
        "mcpServers": {
            "local": local.entry().with(json!({"env": {"TOKEN": "${TOKEN}"}})),
            "remote": remote.entry().with(json!({"headers": {"Authorization": "Bearer ${TOKEN}"}})),
        },
        "groups": {"all": {}},
        "users": [user("alice", "all")],
    }));
    gateway.launch();
    gateway.wait_for_state("local", "backoff");
    let alice = gateway.user("alice").connect(Kind::Legacy);
    let shown = [
        alice.call("local_echo", json!({})).error().to_string(),
        alice.call("remote_echo", json!({})).error().to_string(),
        gateway.user("mistyped").connect(Kind::Bare).list_tools().body,
        gateway.admin().get("/admin/api/servers").ok().to_string(),
        gateway.admin().get("/admin/api/servers/local/logs").ok().to_string(),
        gateway.usage().to_string(),
        gateway.log(),
    ];
    for text in shown {
        for secret in [SECRET, &key_of("alice"), &key_of("mistyped"), &gateway.admin_key()] {
            assert!(!text.contains(secret), "{secret} in {text}");
        }
    }
}

#[test]
fn a_gateway_does_not_start_with_a_short_key() {
    let mut gateway = Gateway::start(json!({}));
    gateway.stop(Signal::TERM);
    gateway.write("data/admin.key", "admin\n");
    gateway.try_launch().unwrap_err();
    assert!(gateway.log().contains("admin.key needs 16 characters or more"));

    std::fs::remove_file(gateway.path("data/admin.key")).unwrap();
    gateway.set_env("KEY", "abc");
    gateway.write_config(&json!({"users": [{"name": "root", "admin": true, "apiKey": "${KEY}"}]}));
    gateway.try_launch().unwrap_err();
    assert!(gateway.log().contains("`apiKey` needs 16 characters or more"));
}

#[test]
fn a_short_key_opens_nothing_even_as_a_digest() {
    let hashed = |key: &str| format!("sha256:{}", hex::encode(digest(&SHA256, key.as_bytes())));
    let gateway = Gateway::start(json!({
        "groups": {"all": {}},
        "anonymous": {"group": "all"},
        "users": [{"name": "root", "admin": true, "apiKey": [hashed("x"), hashed("sixteen-letters!")]}],
        "telemetry": {"metricsKey": hashed("y")},
    }));
    let short = gateway.keyless().key("x").connect(Kind::Bare).send("ping", json!({}));
    short.assert_status(401).assert_says("`greenroom key` makes one");
    gateway.keyless().key("y").get("/metrics").assert_status(401);
    gateway.keyless().get("/v1/models?key=x").assert_status(401);
    assert_eq!(ping(gateway.keyless().key("sixteen-letters!")), 200);
}
