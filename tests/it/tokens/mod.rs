//! Tests the OAuth tokens that the gateway holds for its servers.

mod keeping;
mod machines;
mod refreshing;
pub mod suspending;

use crate::login::test_env::Browser;
use crate::support::*;

/// Returns a config with this entry as `fx`.
pub fn config(entry: Value) -> Value {
    json!({
        "mcpServers": {"fx": entry},
        "groups": {"all": {}},
        "users": [user("alice", "all"), user("bob", "all")],
    })
}

/// Returns the account that the server sees for this caller.
#[track_caller]
pub fn whoami(caller: &Caller) -> String {
    caller.connect(Kind::Bare).call("fx_whoami", json!({})).text()
}

#[track_caller]
fn wait_for_account(gateway: &Gateway, name: &str) {
    eventually("the account is reached", || {
        let reply = gateway.user(name).connect(Kind::Bare).call("fx_whoami", json!({}));
        reply.body.contains(&format!("{name}s-account"))
    });
}

#[track_caller]
fn wait_for_logout(gateway: &Gateway, name: &str) {
    let client = gateway.user(name).connect(Kind::Bare);
    eventually("a login is needed", || client.tool_names() == ["fx_login"]);
}

#[track_caller]
fn log_in(protected: &Protected, gateway: &Gateway, name: &str) {
    let (link, mut browser) =
        (gateway.user(name).post("/v1/mcp/servers/fx/login").ok(), Browser::default());
    let page = browser.confirm(&gateway.user(name), link["url"].as_str().unwrap());
    browser.get(&protected.authorize(&page, &format!("{name}s-account"))).assert_status(200);
    wait_for_account(gateway, name);
}

/// Starts a server with `mode: user`, to which alice is logged in.
pub fn logged_in() -> (Protected, Gateway) {
    let protected = Protected::start();
    let gateway = Gateway::start(config(protected.entry("user")));
    log_in(&protected, &gateway, "alice");
    (protected, gateway)
}

#[track_caller]
fn reload(gateway: &Gateway, config: &Value) {
    gateway.write_config(config);
    gateway.admin().post("/admin/api/reload").ok();
}

#[track_caller]
fn assert_shows_no_token(protected: &Protected, gateway: &Gateway) {
    let stored = std::fs::read(gateway.data_dir().join("store/db")).unwrap();
    let stored = String::from_utf8_lossy(&stored).into_owned();
    assert!(stored.contains("oauth-grants"));
    let shown = [stored, gateway.log(), gateway.server_log("fx"), gateway.server("fx").to_string()];
    for token in &protected.oauth_state().issued {
        assert!(shown.iter().all(|text| !text.contains(token)), "{token}");
    }
}

/// Makes many calls meet an expired token. The provider answers only once the server has refused them all.
#[track_caller]
fn call_concurrently(protected: &Protected, caller: &Caller, account: &str) {
    let calls = || {
        let hits = protected.server.hits();
        hits.iter().filter(|hit| String::from_utf8_lossy(&hit.body).contains("tools/call")).count()
    };
    let (client, before) = (caller.connect(Kind::Bare), calls());
    protected.oauth_state().stalled = true;
    protected.expire_tokens();
    let started = (0..12).map(|_| client.call_request("fx_whoami", json!({})).start());
    let started: Vec<_> = started.collect();
    eventually("all are refused", || calls() == before + 12);
    protected.oauth_state().stalled = false;
    started.into_iter().for_each(|mut call| assert_eq!(call.finish().text(), account));
}
