//! A token's user, with an account of their own at a server.

use super::*;
use crate::login::scene::{Browser, Shows, account_of, follow, is_logged_in, link};

#[test]
fn a_login_is_made_and_kept_through_restarts_and_ends_with_a_denial() {
    let (issuer, hosted) = (Issuer::start(), Protected::start());
    let config = |oidc| serving(&issuer, oidc, hosted.entry("user"));
    let mut gateway = Gateway::start_on(Port::reserve(), config(json!({})));
    let (token, mut browser) = (issuer.token(json!({})), Browser::default());
    let url = link(&holding(&gateway, &token));
    gateway.relaunch(Signal::TERM);
    let callback = hosted.authorize(&browser.confirm(&url), "by-token");
    gateway.relaunch(Signal::TERM);
    browser.get(&callback).shows("is connected");

    assert!(!is_logged_in(&gateway.user("alice")));
    follow(&hosted, &link(&gateway.user("alice")), "by-key");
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
    eventually("it is revoked", || hosted.live_accounts() == ["by-key"]);
    Browser::default().get(&url).assert_status(403);
}
