//! Tests the way to the gateway: TLS, a forward proxy, and a reverse proxy that is set up wrongly.

use std::process::Command;

use super::config;
use crate::support::*;

/// Starts a gateway with a certificate of its own for `localhost`, in `cert.pem`.
fn secure() -> (Gateway, String) {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let mut gateway = Gateway::prepare();
    gateway.write("cert.pem", &identity.cert.pem());
    gateway.write("key.pem", &identity.signing_key.serialize_pem());
    let tls = json!({"tls": {"cert": "cert.pem", "key": "key.pem"}});
    gateway.write_config(&config(json!({})).with(tls));
    gateway.launch();
    let url = gateway.url().replace("http://127.0.0.1", "https://localhost");
    (gateway, url)
}

#[test]
fn it_attaches_over_tls_directly_or_through_https_proxy() {
    each([("", true), ("localhost", false)], |(no_proxy, proxied)| {
        let ((gateway, url), fixture) = (secure(), Fixture::stdio(Script::default()));
        let proxy = Proxy::demanding("alice:secret");
        let trusting = |mut command: Command| {
            command.env("GREENROOM_URL", &url).env("SSL_CERT_FILE", "cert.pem");
            command.env("GREENROOM_KEY", key_of("alice"));
            command
        };
        let mut command = trusting(gateway.command(&["attach"]));
        command.env("HTTPS_PROXY", format!("http://alice:secret@{}", proxy.address()));
        let attach =
            Attach::spawn(command.env("NO_PROXY", no_proxy).args(fixture.attach_args("fx")));
        attach.wait_for_log("attached to the gateway");
        let mut call = trusting(gateway.command(&["call", "fx_echo", r#"{"text": "sealed"}"#]));
        eventually("a call passes", || call.output().unwrap().stdout == b"sealed\n");
        assert_eq!(proxy.was_asked_for(&url), proxied);
    });
}

#[test]
fn a_certificate_that_is_not_trusted_is_named_as_the_cause() {
    let (gateway, url) = secure();
    let attach = gateway.attach("alice", &["--url", &url, "--name", "fx", "--", "true"]);
    attach.wait_for_log("certificate");
}

#[test]
fn it_waits_for_a_gateway_that_is_not_there_yet() {
    let (gateway, fixture) = (Gateway::start(config(json!({}))), Fixture::stdio(Script::default()));
    let relay = TcpRelay::to(&gateway);
    relay.cut();
    let mut command = gateway.attach_command("alice", &["--url", &relay.url()]);
    let attach = Attach::spawn(command.args(fixture.attach_args("fx")));
    attach.wait_for_log("trying again");
    relay.restore();
    gateway.wait_for_state("fx", "ready");
}

#[test]
fn an_address_that_has_no_tunnel_ends_it_with_the_reason() {
    let gateway = Gateway::start(config(json!({})));
    gateway.user("alice").get("/v1/tunnel").assert_status(426);
    each([(426, "Upgrade"), (406, "another version"), (404, "no tunnel")], |(status, words)| {
        let stub = Stub::new(move |_, reply| reply.json(status, &json!({})));
        let args = ["--url", &stub.url(), "--name", "fx", "--", "true"];
        gateway.attach("alice", &args).assert_exits(1, words);
    });
}

#[test]
fn a_slot_is_its_users_alone_until_a_group_names_it() {
    let gateway = Gateway::start(json!({
        "mcpServers": {"fx": slot("alice")},
        "groups": {
            "all": {"fileTransfer": true},
            "star": {"mcpServers": ["*"]},
            "named": {"mcpServers": ["fx"]},
        },
        "users": [user("alice", "all"), user("bob", "all"), user("carol", "star"), user("dave", "named")],
    }));
    let fixture = Fixture::stdio(Script::default());
    let _attach = gateway.fill("alice", "fx", &fixture);
    for name in ["alice", "dave"] {
        gateway.user(name).connect(Kind::Bare).assert_echoes("fx_echo");
    }
    for name in ["bob", "carol"] {
        let client = gateway.user(name).connect(Kind::Bare);
        assert!(client.tool_names().is_empty());
        client.call("fx_echo", json!({})).assert_error(200, -32602);
    }
    let mut copy = gateway.command(&["cp", "--url", &gateway.url(), "fx:file", "./file"]);
    let copied = copy.env("GREENROOM_KEY", key_of("bob")).output().unwrap();
    assert_eq!(copied.status.code(), Some(5), "{copied:?}");
}
