//! Tests who may log in to what.

use super::test_env::*;
use crate::support::*;

#[test]
fn only_an_admin_makes_or_ends_a_shared_login_and_is_named_for_it() {
    let hosted = Protected::start();
    let users = [user("alice", "all").with(json!({"admin": true})), user("bob", "all")];
    let gateway = Gateway::start(config_of(&hosted, "shared").with(json!({"users": users})));
    let advice = gateway.wait_for_state("fx", "unauthorized")["advice"].take();
    assert_eq!(advice, "an admin logs in with `greenroom login fx`");
    let bob = gateway.user("bob").capabilities(json!({"elicitation": {"url": {}}}));
    for path in [LOGIN, "/v1/mcp/servers/fx/login/begin", "/admin/api/servers/fx/login"] {
        bob.post(path).assert_status(403);
    }
    for kind in Kind::ALL {
        let told = bob.connect(kind).call("fx_login", json!({}));
        assert!(told.text().contains("ask an admin") && !told.body.contains("/oauth/"), "{told:?}");
    }

    let link = link(&gateway.user("alice"));
    Browser::default().get(&link).shows("Everybody");
    let mut browser = Browser::default();
    submit_code(&bob, &browser.code(&link)).assert_status(403);
    browser.enter_key(&link, &key_of("bob")).assert_status(403);
    follow(&hosted, &gateway.user("alice"), &link, "team");
    assert_eq!(account_of(&bob), "team");
    assert_eq!(gateway.server("fx")["oauth"]["shared"]["by"], "alice");
    let login_status = bob.get(LOGIN).ok();
    assert_eq!((&login_status["loggedIn"], &login_status["login"]), (&json!(true), &Value::Null));
    bob.post(LOGOUT).assert_status(403);
    bob.get("/admin/api/servers/fx/logins").assert_status(403);
    assert_eq!(gateway.admin().post("/admin/api/servers/fx/logout").ok()["loggedOut"], true);
    gateway.wait_for_state("fx", "unauthorized");
}

#[test]
fn a_login_needs_a_key_and_a_server_that_is_the_users_and_takes_one() {
    let (hosted, plain) = (Protected::start(), Fixture::stdio(Script::default()));
    let gateway = Gateway::start(config_of(&hosted, "user").with(json!({
        "mcpServers": {"plain": plain.entry()},
        "groups": {"none": {"mcpServers": []}},
        "users": [user("alice", "all"), user("bob", "none")],
        "anonymous": {"group": "all"},
    })));
    gateway.keyless().key("unknown").post(LOGIN).assert_status(401);
    gateway.keyless().post(LOGIN).assert_status(403);
    let told = gateway.keyless().connect(Kind::Bare).call("fx_login", json!({})).text();
    assert!(told.contains("a key of their own") && !told.contains("/oauth/"), "{told}");
    gateway.user("bob").post(LOGIN).assert_status(404).shows("there is no server named");
    gateway.user("alice").post("/v1/mcp/servers/plain/login").assert_status(400);
}

#[test]
fn a_right_that_is_lost_on_the_way_ends_the_login() {
    let hosted = Protected::start();
    let changes = [
        ("user", json!({"users": [user("bob", "all")]})),
        ("user", json!({"users": [user("alice", "all").with(json!({"apiKey": key_of("new")}))]})),
        ("user", json!({"groups": {"all": {"mcpServers": []}}})),
        ("user", json!({"mcpServers": {"fx": {"oauth": {"mode": "shared"}}}})),
        ("shared", json!({"users": [user("alice", "all")]})),
    ];
    each(changes, |(mode, change)| {
        let admin = user("alice", "all").with(json!({"admin": true}));
        let config = config_of(&hosted, mode).with(json!({"users": [admin]}));
        let (gateway, mut browser) = (Gateway::start(config.clone()), Browser::default());
        let alice = gateway.user("alice");
        let callback = hosted.authorize(&browser.confirm(&alice, &link(&alice)), "a");
        gateway.write_config(&config.with(change));
        gateway.admin().post("/admin/api/reload").ok();
        browser.get(&callback).assert_status(403).shows("has changed");
        assert_eq!(gateway.admin().get("/admin/api/servers/fx/logins").ok()["logins"], json!([]));
    });
}
