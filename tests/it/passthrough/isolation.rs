//! Tests that `isolation` gives a user or a session an instance of its own, and with it questions and
//! roots.

use super::test_env::*;
use crate::support::*;

const LIST_ROOTS: &str = "roots/list";

fn isolated(isolation: &str) -> TestEnv {
    TestEnv::new(Fixture::stdio(Script::default()), json!({"isolation": isolation}))
}

#[track_caller]
fn pid(client: &Client) -> u32 {
    serde_json::from_value(client.call("fx_whoami", json!({})).structured()["pid"].take()).unwrap()
}

#[test]
fn roots_pass_under_session_isolation() {
    let roots = json!({"roots": [{"uri": "file:///home/alice", "name": "home"}]});
    each_pair(json!({"isolation": "session"}), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let seen = client.call("fx_whoami", json!({})).structured();
        assert!(seen["clientCapabilities"]["roots"].is_object(), "{seen}");
        let call = client.call_request("fx_ask", json!({"method": LIST_ROOTS}));
        let (questions, last) = converse(&client, &call, &roots);
        assert_eq!(json!(answers_in(&last)), json!([roots]));
        assert_eq!(questions[0]["method"], LIST_ROOTS);
    });
}

#[test]
fn without_it_a_legacy_server_is_refused_roots() {
    each(["shared", "user"], |isolation| {
        let test_env = isolated(isolation);
        for kind in STREAMING {
            let reply =
                test_env.client("alice", kind).call("fx_ask", json!({"method": LIST_ROOTS}));
            assert_unasked(&reply, "isolation: session");
        }
    });
}

#[test]
fn a_change_of_roots_reaches_only_that_sessions_instance() {
    const CHANGED: &str = "notifications/roots/list_changed";
    let test_env = isolated("session");
    let [mover, other] = [(); 2].map(|()| test_env.client("alice", Kind::Legacy));
    let (own, _) = (pid(&mover), pid(&other));
    mover.notify(CHANGED, json!({})).assert_status(202);
    test_env.fixture.wait_for(1, CHANGED);
    other.assert_echoes("fx_echo");
    let told = test_env.fixture.event_log().into_iter().filter(|entry| {
        matches!(&entry.event, Event::Received(message) if message.json()["method"] == CHANGED)
    });
    assert_eq!(told.map(|entry| entry.pid).collect::<Vec<_>>(), [own]);
}

#[test]
fn each_session_has_its_own_process_until_it_ends() {
    let test_env = isolated("session");
    let [ended, kept] = [(); 2].map(|()| test_env.client("alice", Kind::Legacy));
    let (first, second) = (pid(&ended), pid(&kept));
    assert_ne!(first, second);
    assert_eq!(pid(&ended), first);
    ended.http("DELETE").send();
    eventually("the session's process ends", || !test_env.fixture.is_alive(first));
    assert_eq!(pid(&kept), second);
}

#[test]
fn for_callers_with_no_session_it_means_one_process_per_user() {
    let test_env = isolated("session");
    let hers = pid(&test_env.client("alice", Kind::Modern));
    assert_eq!(pid(&test_env.client("alice", Kind::Bare)), hers);
    assert_ne!(pid(&test_env.client("bob", Kind::Modern)), hers);
}

#[test]
fn isolated_clients_are_asked_at_the_same_time_and_each_its_own_question() {
    each([("user", "bob"), ("session", "alice")], |(isolation, second)| {
        let test_env = isolated(isolation);
        let asked = [("alice", "first"), (second, "second")].map(|(user, text)| {
            let client = test_env.client(user, Kind::Legacy);
            let mut call = client.call_request("fx_ask", json!({"text": text})).start();
            (call.until(ELICIT), call, client, text)
        });
        for (question, mut call, client, text) in asked {
            assert_eq!(question["params"]["message"], text);
            client.answer(&question, accept(text));
            assert_eq!(answers_in(&call.finish().json()), [accept(text)]);
        }
    });
}
