//! Tests a token's user, with an account of their own at a server.

use super::*;
use crate::login::test_env::{
    AssertPage, Browser, account_of, follow, is_logged_in, link, link_in,
};
use crate::tokens::suspending::{leave_ms, wait_for_suspensions};

#[test]
fn a_login_is_made_and_kept_through_restarts_and_ends_with_a_denial() {
    let (issuer, hosted) = (Issuer::start(), Protected::start());
    let config = |oidc| serving(&issuer, oidc, hosted.entry("user"));
    let mut gateway = Gateway::start_on(Port::reserve(), config(json!({})));
    let (token, mut browser) = (issuer.token(json!({})), Browser::default());
    let url = link(&holding(&gateway, &token));
    gateway.relaunch(Signal::TERM);
    let callback = hosted.authorize(&browser.confirm(&holding(&gateway, &token), &url), "by-token");
    gateway.relaunch(Signal::TERM);
    browser.get(&callback).shows("is connected");

    assert!(!is_logged_in(&gateway.user("alice")));
    follow(&hosted, &gateway.user("alice"), &link(&gateway.user("alice")), "by-key");
    gateway.relaunch(Signal::TERM);
    hosted.expire_tokens();
    assert_eq!(account_of(&holding(&gateway, &token)), "by-token");
    assert_eq!(account_of(&gateway.user("alice")), "by-key");
    let hits = [hosted.server.hits(), hosted.provider.hits()];
    let mut sent = hits.iter().flatten().filter_map(|hit| hit.header("authorization"));
    assert!(sent.all(|it| !it.contains(&token)));

    let url = link(&holding(&gateway, &token));
    gateway.write_config(&config(json!({"denySubjects": ["alice"]})));
    gateway.relaunch(Signal::TERM);
    Browser::default().get(&url).assert_status(403);
    wait_for_suspensions(&gateway, 1);
    leave_ms(&mut gateway, 300);
    eventually("it is revoked", || hosted.live_accounts() == ["by-key"]);
}

#[test]
fn a_denial_or_another_issuer_suspends_a_login_until_it_is_undone() {
    let (issuer, other, hosted) = (Issuer::start(), Issuer::start(), Protected::start());
    let config = |issuer, oidc| serving(issuer, oidc, hosted.entry("user"));
    let changes = [config(&issuer, json!({"denySubjects": ["alice"]})), config(&other, json!({}))];
    for change in changes {
        let (gateway, token) =
            (Gateway::start(config(&issuer, json!({}))), issuer.token(json!({})));
        let (alice, mut browser) = (holding(&gateway, &token), Browser::default());
        let sent_on = browser.enter_key(&link(&alice), &token);
        browser.get(&hosted.authorize(sent_on.header("location").unwrap(), "a"));
        for config in [change, config(&issuer, json!({}))] {
            gateway.write_config(&config);
            gateway.admin().post("/admin/api/reload").ok();
            wait_for_suspensions(&gateway, 1);
        }
        assert_eq!(account_of(&alice), "a");
    }
    assert!(hosted.asked("/revoke").is_empty());
}

#[test]
fn a_user_with_only_an_mcp_client_logs_in_and_adds_a_scope_through_the_login_tool() {
    let (issuer, hosted) = (Issuer::start(), Protected::start());
    let gateway = Gateway::start(serving(&issuer, json!({}), hosted.entry("user")));
    let alice = holding(&gateway, &issuer.token(json!({})));
    let client = alice.capabilities(json!({"elicitation": {"url": {}}})).connect(Kind::Legacy);
    for (tool, then) in [("fx_login", "fx_whoami"), ("fx_write", "fx_write")] {
        let (text, mut browser) = (client.call(tool, json!({})).text(), Browser::default());
        assert_eq!(client.tool_names().iter().filter(|it| *it == "fx_login").count(), 1);
        client.call("fx_login", json!({"code": "0000-0000-0000"})).shows("not the code");
        let code = browser.code(link_in(&text));
        client.call("fx_login", json!({"code": code})).shows("is accepted");
        let callback = hosted.authorize(&browser.press(link_in(&text)), "a");
        browser.get(&callback).shows("is connected");
        eventually("the tool works", || client.call(then, json!({})).text() == "a");
        eventually("the login tool goes", || !client.tool_names().contains(&"fx_login".into()));
    }
}
