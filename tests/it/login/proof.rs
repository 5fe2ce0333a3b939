//! Tests that a link leads to the provider only in a browser that is proved to be its user's.

use super::test_env::*;
use crate::support::*;

fn start() -> (Protected, Gateway) {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "user"));
    (hosted, gateway)
}

#[test]
fn a_link_that_is_passed_on_is_of_no_use_to_its_receiver() {
    let (hosted, gateway) = start();
    let [alice, bob] = ["alice", "bob"].map(|name| gateway.user(name));
    let (link, mut hers, mut his) = (link(&alice), Browser::default(), Browser::default());
    let code = his.code(&link);
    assert_eq!(his.code(&link), code);
    his.request("POST", &link).send().assert_status(403).shows(&code);
    his.enter_key(&link, &key_of("bob")).assert_status(403);
    his.enter_key(&link, &gateway.admin_key()).assert_status(403);
    submit_code(&bob, &code).assert_status(400);
    submit_code(&gateway.keyless(), &code).assert_status(401);

    // What alice proves holds for her browser alone.
    submit_code(&alice, &hers.code(&link)).ok();
    his.request("POST", &link).send().assert_status(403);
    let callback = hosted.authorize(&hers.press(&link), "a");
    hers.get(&callback).assert_status(200);
    assert_eq!(account_of(&alice), "a");
}

#[test]
fn a_mistyped_code_is_refused_and_its_case_and_dashes_do_not_matter() {
    let (_hosted, gateway) = start();
    let (alice, mut browser) = (gateway.user("alice"), Browser::default());
    let link = link(&alice);
    let code = browser.code(&link);
    let mistyped = format!("{}{}", if code.starts_with('A') { 'B' } else { 'A' }, &code[1..]);
    for wrong in ["", "é", &code[..9], &mistyped, &format!("{code}0")] {
        submit_code(&alice, wrong).assert_status(400);
    }
    submit_code(&alice, &code.to_lowercase().replace('-', " ")).ok();
    browser.press(&link);
}

#[test]
fn the_users_key_is_proof_but_not_in_a_form_from_another_site() {
    let (hosted, gateway) = start();
    let (link, mut browser) = (link(&gateway.user("alice")), Browser::default());
    browser.get(&link);
    let form = browser.request("POST", &link).body(format!("key={}", key_of("alice")));
    form.header("origin", "https://elsewhere.example").send().assert_status(403);
    let sent_on = browser.enter_key(&link, &key_of("alice"));
    let provider = sent_on.assert_status(303).header("location").unwrap();
    browser.get(&hosted.authorize(provider, "a")).assert_status(200);
    assert!(!gateway.log().contains(&key_of("alice")));
}

#[test]
fn the_browser_that_asks_the_admin_api_for_a_link_needs_no_other_proof() {
    let (_hosted, gateway) = start();
    let mut browser = Browser::default();
    let reply = browser.send(gateway.admin().http("POST", "/admin/api/servers/fx/login")).ok();
    let (link, mut other) = (reply["url"].as_str().unwrap(), Browser::default());
    other.code(link);
    other.request("POST", link).send().assert_status(403);
    assert!(!browser.get(link).body.contains("<output"));
    browser.press(link);
}

#[test]
fn a_providers_url_that_is_passed_on_ends_the_login() {
    let (hosted, gateway) = start();
    let (alice, mut hers) = (gateway.user("alice"), Browser::default());
    let callback = hosted.authorize(&hers.confirm(&alice, &link(&alice)), "bobs-account");
    Browser::default().get(&callback).assert_status(403);
    // Even if bob then tells her where his browser ended.
    hers.get(&callback).assert_status(400);
    paste(&alice, &callback).assert_status(400);
    assert_eq!(hosted.grants("authorization_code"), 0);
}
