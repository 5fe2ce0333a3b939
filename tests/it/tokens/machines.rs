//! Tests `mode: clientCredentials`, and what discovery refuses.

use super::*;

#[test]
fn one_token_serves_all_and_is_replaced_once() {
    let protected = Protected::start();
    let gateway = Gateway::ready(config(protected.entry("clientCredentials")));
    for name in ["alice", "bob"] {
        assert_eq!(whoami(&gateway.user(name)), "gateway");
    }
    assert_eq!(protected.grants("client_credentials"), 1);
    call_concurrently(&protected, &gateway.user("alice"), "gateway");
    assert_eq!(protected.grants("client_credentials"), 2);
    assert!(!format!("{:?}", protected.server.hits()).contains("key-of-"));
}

#[test]
fn a_scope_that_the_server_misses_is_asked_for_at_once() {
    let protected = Protected::start();
    let gateway = Gateway::ready(config(protected.entry("clientCredentials")));
    assert_eq!(gateway.client(Kind::Modern).call("fx_write", json!({})).text(), "gateway");
    let scopes = protected.asked("/token").into_iter().map(|form| form["scope"].clone());
    assert_eq!(scopes.collect::<Vec<_>>(), ["read", "read write"]);
}

#[test]
fn the_secret_goes_to_no_provider_that_fails_a_check() {
    let cases = [
        (json!({"resource": "http://127.0.0.1:1/mcp"}), json!({}), "for another resource"),
        (json!({"authorization_servers": []}), json!({}), "names no provider"),
        (json!({}), json!({"issuer": "http://127.0.0.1:1"}), "for another issuer"),
        (json!({}), json!({"token_endpoint": "ftp://127.0.0.1:1/token"}), "must be an HTTPS URL"),
        (json!({}), json!({"padding": "x".repeat(300_000)}), "response too large"),
    ];
    each(0..cases.len(), |case| {
        let (protected, (resource, provider, words)) = (Protected::start(), cases[case].clone());
        protected.oauth_state().resource_metadata = resource;
        protected.oauth_state().provider_metadata = provider;
        let gateway = Gateway::start(config(protected.entry("clientCredentials")));
        gateway.wait_for_server("fx", |it| it["lastError"].to_string().contains(words));
        assert!(protected.asked("/token").is_empty());
    });
}

#[test]
fn a_configured_client_stays_with_its_provider_until_the_config_names_another() {
    let (protected, other) = (Protected::start(), Protected::start());
    let gateway = Gateway::ready(config(protected.entry("clientCredentials")));
    protected.oauth_state().resource_metadata =
        json!({"authorization_servers": [other.provider.url()]});
    protected.expire_tokens();
    gateway.client(Kind::Bare).call("fx_whoami", json!({})).assert_says("changed its provider");
    assert!(other.asked("/token").is_empty());

    let pinned = json!({"oauth": {"issuer": other.provider.url()}});
    gateway.write_config(&config(protected.entry("clientCredentials").with(pinned)));
    gateway.admin().post("/admin/api/reload");
    eventually("the new provider is asked", || other.grants("client_credentials") > 0);
}

#[test]
fn doctor_and_attach_say_that_only_a_gateway_has_tokens() {
    let (protected, gateway) = (Protected::start(), Gateway::start(json!({})));
    gateway
        .write("other.json", &json!({"mcpServers": {"fx": protected.entry("user")}}).to_string());
    let file = gateway.path("other.json");
    for (command, passes) in [("doctor", true), ("attach", false)] {
        let (url, key) = (gateway.url(), gateway.admin_key());
        let args = [command, "--config", file.to_str().unwrap(), "--url", &url, "--key", &key];
        let ran = gateway.command(&args).output().unwrap();
        assert!(format!("{ran:?}").contains("it has `oauth`, and only"), "{ran:?}");
        assert_eq!(ran.status.success(), passes, "{ran:?}");
    }
    assert!(protected.server.hits().is_empty());
}
