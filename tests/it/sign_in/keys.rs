//! Tests how the provider's keys are found and kept.

use super::*;

#[test]
fn a_new_key_is_fetched_once_and_made_up_ones_at_a_bounded_rate() {
    let issuer = Issuer::start();
    let gateway = Gateway::start(config(&issuer, json!({})));
    eventually("the first keys", || gateway.log().contains("has the identity provider's keys"));
    issuer.replace_key();
    let began = now();
    each(0..8, |number| {
        _ = ping(holding(&gateway, &issuer.token(json!({"jti": number})))).result()
    });
    assert_eq!(issuer.fetches(), 2);
    let stranger = new_key();
    for number in 0..20 {
        let token = sign(&stranger, number.to_string(), &issuer.claims(json!({})));
        ping(holding(&gateway, &token)).assert_status(401);
    }
    assert!(issuer.fetches() as u64 <= 2 + (now() - began) / 5);
}

#[test]
fn a_withdrawn_key_stops_working_for_cached_tokens_too() {
    let issuer = Issuer::start();
    issuer.state.lock().metadata_path = "/.well-known/oauth-authorization-server/realm";
    let gateway = Gateway::start(config(&issuer, json!({"keyRefresh": "1s"})));
    let caller = holding(&gateway, &issuer.token(json!({})));
    ping(caller.clone()).result();
    issuer.replace_key();
    eventually("a refusal", || !ping(caller.clone()).has_result());
    ping(caller).assert_status(401);
}

#[test]
fn keys_outlast_an_outage_and_a_restart_during_it() {
    let issuer = Issuer::start();
    let mut gateway = Gateway::start(config(&issuer, json!({"keyRefresh": "1s"})));
    ping(holding(&gateway, &issuer.token(json!({})))).result();
    issuer.state.lock().is_down = true;
    eventually("a failed fetch", || gateway.log().contains("cannot fetch"));
    ping(holding(&gateway, &issuer.token(json!({"sub": "bob"})))).result();
    gateway.relaunch(Signal::TERM);
    ping(holding(&gateway, &issuer.token(json!({"sub": "carol"})))).result();
}

#[test]
fn with_no_keys_a_token_gets_503_and_a_key_still_works() {
    each([true, false], |is_down| {
        let issuer = Issuer::start();
        issuer.state.lock().is_down = is_down;
        issuer.state.lock().metadata = json!({"issuer": "https://other.example"});
        let gateway = Gateway::start(config(&issuer, json!({"keyRefresh": "1s"})));
        let caller = holding(&gateway, &issuer.token(json!({})));
        assert!(ping(caller.clone()).assert_status(503).header("retry-after").is_some());
        caller.get("/v1/models").assert_status(503);
        ping(gateway.user("alice")).result();
        let cause = if is_down { "HTTP 500" } else { "calls itself" };
        eventually("the cause in the log", || gateway.log().contains(cause));
        issuer.state.lock().is_down = false;
        issuer.state.lock().metadata = json!({});
        eventually("the token to be taken", || ping(caller.clone()).has_result());
    });
}

#[test]
fn the_keys_are_not_fetched_from_an_address_that_the_issuer_may_not_lead_to() {
    let issuer = Issuer::start();
    // The issuer's own port, by an address that belongs to no network.
    let port = url::Url::parse(&issuer.url()).unwrap().port().unwrap();
    issuer.state.lock().metadata = json!({"jwks_uri": format!("https://0.0.0.0:{port}/keys")});
    let gateway = Gateway::start(config(&issuer, json!({})));
    ping(holding(&gateway, &issuer.token(json!({})))).assert_status(503);
    eventually("the cause in the log", || gateway.log().contains("may not lead to"));
}
