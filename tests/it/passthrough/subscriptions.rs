//! Tests what a subscription may cost a server, and its other users.

use super::test_env::*;
use crate::support::*;

const SUBSCRIBE: &str = "resources/subscribe";

fn subscribe(test_env: &TestEnv, user: &str) -> Reply {
    test_env.client(user, Kind::Legacy).send(SUBSCRIBE, json!({"uri": README}))
}

#[test]
fn a_uri_that_a_listen_repeats_is_subscribed_to_once() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let _stream = test_env.client("alice", Kind::Modern).listen(&[README; 50]);
    assert_eq!(test_env.fixture.received(SUBSCRIBE).len(), 1);
}

#[test]
fn one_user_can_take_only_a_share_of_a_servers_subscriptions() {
    let test_env =
        TestEnv::new(Fixture::stdio(Script::default().quirk(Quirk::Unrecorded)), json!({}));
    let uris: Vec<_> = (0..1000).map(|number| format!("fixture://notes/{number}")).collect();
    let uris: Vec<_> = uris.iter().map(String::as_str).collect();
    let stream = test_env.client("bob", Kind::Modern).listen(&uris);
    subscribe(&test_env, "bob").assert_error(503, -32603).assert_says("1000");
    subscribe(&test_env, "alice").result();
    drop(stream);
    eventually("bob has room again", || subscribe(&test_env, "bob").has_result());
}

#[test]
fn subscribes_do_not_queue_without_end_behind_one_that_hangs() {
    let fixture = Fixture::stdio(Script::default().fault(SUBSCRIBE, Fault::Hang));
    let test_env = TestEnv::new(fixture, json!({"timeouts": {"call": "1s"}}));
    let uris = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|id| format!("fixture://notes/{id}"));
    test_env.client("alice", Kind::Modern).listen(&uris.each_ref().map(String::as_str));
    assert!(test_env.fixture.received(SUBSCRIBE).len() < uris.len());
}

#[test]
fn a_subscribe_that_always_gets_404_is_not_chased_for_ever() {
    let fixture = Fixture::http(Script::default().fault(SUBSCRIBE, Fault::status(404)));
    let test_env = TestEnv::new(fixture, json!({"isolation": "shared"}));
    subscribe(&test_env, "alice").assert_error(200, -32603);
    assert_eq!(test_env.fixture.received(SUBSCRIBE).len(), 3);
}

#[test]
fn a_404_for_an_unknown_method_is_relayed_and_the_session_is_kept() {
    let body = r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"Unknown"}}"#.into();
    let unknown = Fault::Http { status: 404, headers: Vec::new(), body };
    let test_env =
        TestEnv::new(Fixture::http(Script::default().fault(SUBSCRIBE, unknown)), json!({}));
    let count = || test_env.client("alice", Kind::Bare).call("fx_count", json!({})).text();
    assert_eq!(count(), "1");
    subscribe(&test_env, "alice").assert_error(200, -32601);
    assert_eq!(count(), "2");
}
