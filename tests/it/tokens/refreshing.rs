//! Tests that a login's tokens are replaced once, and the login outlasts whatever is not its provider's
//! verdict.

use super::*;

#[test]
fn many_calls_cause_one_refresh_and_each_rotated_token_is_used_in_turn() {
    let (protected, gateway) = logged_in();
    for round in 1..=3 {
        call_concurrently(&protected, &gateway.user("alice"), "alices-account");
        assert_eq!(protected.grants("refresh_token"), round);
    }
    assert_shows_no_token(&protected, &gateway);
}

#[test]
fn three_nodes_refresh_once_between_them_and_all_hear_of_a_logout() {
    let protected = Protected::start();
    let nodes = Nodes::start(3, config(protected.entry("user")));
    log_in(&protected, &nodes[0], "alice");
    nodes.iter().for_each(|node| wait_for_account(node, "alice"));
    for round in 1..=2 {
        call_concurrently(&protected, &nodes.user("alice"), "alices-account");
        assert_eq!(protected.grants("refresh_token"), round);
    }
    nodes[1].user("alice").post("/v1/mcp/servers/fx/logout").ok();
    nodes.iter().for_each(|node| wait_for_logout(node, "alice"));
    assert!(protected.live_accounts().is_empty());
}

#[test]
fn a_token_is_replaced_by_its_age_before_the_server_refuses_it() {
    let protected = Protected::start();
    protected.oauth_state().token_answer = json!({"expires_in": 1});
    let gateway = Gateway::start(config(protected.entry("user")));
    log_in(&protected, &gateway, "alice");
    eventually("it is refreshed twice", || {
        assert_eq!(whoami(&gateway.user("alice")), "alices-account");
        protected.grants("refresh_token") >= 2
    });
}

#[test]
fn a_refresh_is_stored_though_its_caller_has_left_and_the_gateway_is_stopping() {
    let (protected, mut gateway) = logged_in();
    protected.oauth_state().stalled = true;
    protected.expire_tokens();
    let client = gateway.user("alice").connect(Kind::Modern);
    let call = client.call_request("fx_whoami", json!({})).start();
    eventually("the provider is asked", || protected.grants("refresh_token") == 1);
    drop(call);
    gateway.wait_for_server("fx", |it| it["inFlight"] == 0);
    gateway.signal(Signal::TERM);
    let address = gateway.url().replace("http://", "");
    eventually("it stops listening", || std::net::TcpStream::connect(&address).is_err());
    protected.oauth_state().stalled = false;
    gateway.wait_for_exit();
    gateway.launch();
    assert_eq!(whoami(&gateway.user("alice")), "alices-account");
    assert_eq!(protected.grants("refresh_token"), 1);
}

#[test]
fn a_providers_outage_keeps_the_login_and_its_refusal_ends_it() {
    let (protected, gateway) = logged_in();
    protected.oauth_state().token_fault = Some((503, "invalid_grant"));
    protected.expire_tokens();
    let alice = gateway.user("alice").connect(Kind::Bare);
    alice.call("fx_whoami", json!({})).assert_says("token endpoint answered HTTP 503");
    protected.oauth_state().token_fault = None;
    wait_for_account(&gateway, "alice");

    protected.withdraw_consents();
    alice.call("fx_whoami", json!({}));
    wait_for_logout(&gateway, "alice");
    log_in(&protected, &gateway, "alice");
    assert_eq!(protected.asked("/register").len(), 1);
}

#[test]
fn tokens_that_arrive_while_redis_is_away_are_stored_when_it_is_back() {
    let protected = Protected::start();
    let nodes = Nodes::start(2, config(protected.entry("user")));
    log_in(&protected, &nodes[0], "alice");
    protected.oauth_state().stalled = true;
    protected.expire_tokens();
    let client = nodes[0].user("alice").connect(Kind::Bare);
    let _call = client.call_request("fx_whoami", json!({})).start();
    eventually("the provider is asked", || protected.grants("refresh_token") == 1);
    nodes.redis.signal(Signal::STOP);
    eventually("the outage is noticed", || nodes[0].log().contains("Redis is unavailable"));
    protected.oauth_state().stalled = false;
    nodes.redis.signal(Signal::CONT);
    nodes.iter().for_each(|node| wait_for_account(node, "alice"));
    assert_eq!(protected.grants("refresh_token"), 1);
}

#[test]
fn a_registration_that_the_provider_has_dropped_is_made_again() {
    let (protected, gateway) = logged_in();
    protected.oauth_state().clients.clear();
    protected.expire_tokens();
    gateway.user("alice").connect(Kind::Bare).call("fx_whoami", json!({}));
    wait_for_logout(&gateway, "alice");
    log_in(&protected, &gateway, "alice");
    assert_eq!(protected.asked("/register").len(), 2);
}

#[test]
fn a_token_that_is_refused_only_for_a_list_asks_for_a_login_and_is_not_refreshed_for_ever() {
    let protected = Protected::start();
    let gateway = Gateway::start(config(protected.entry("user")));
    protected.oauth_state().refuses_lists = true;
    let link = crate::login::test_env::link(&gateway.user("alice"));
    crate::login::test_env::follow(&protected, &gateway.user("alice"), &link, "alices-account");
    let alice = gateway.user("alice").connect(Kind::Bare);
    eventually("a new token is tried", || {
        alice.list_tools();
        protected.grants("refresh_token") > 0
    });
    wait_for_logout(&gateway, "alice");
    let goes_on = || protected.grants("refresh_token") > 3;
    assert!(within(std::time::Duration::from_secs(2), goes_on).is_none());
    protected.oauth_state().refuses_lists = false;
    log_in(&protected, &gateway, "alice");
}
