//! Tests who gets a legacy server's question or log on a shared pipe, where it does not say whose it is. It
//! goes to a client only if it can be nobody else's. Everyone here uses the same request id and progress
//! token.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

/// Each pair has the kinds of alice's and bob's clients.
const MIXES: [(Kind, Kind); 4] = [
    (Kind::Legacy, Kind::Legacy),
    (Kind::Legacy, Kind::Modern),
    (Kind::Modern, Kind::Legacy),
    (Kind::Modern, Kind::Modern),
];

#[track_caller]
fn assert_is_asked(client: &Client) {
    let (questions, last) =
        converse(client, &client.call_request("fx_ask", json!({})), &accept("own"));
    assert_eq!((questions.len(), answers_in(&last)), (1, vec![accept("own")]));
}

#[track_caller]
fn assert_is_not_asked(client: &Client) {
    assert_unasked(&client.call("fx_ask", json!({})), "isolation");
}

fn held(client: &Client) -> Request {
    client.call_request("fx_echo", json!({"gate": "go", "text": "held"}))
}

#[test]
fn two_users_never_see_each_others_progress() {
    each(TOPOLOGY.server_kinds(), |(transport, era)| {
        let test_env = TestEnv::new(Fixture::new(transport, era), json!({"isolation": "shared"}));
        let callers =
            ["alice", "bob"].into_iter().flat_map(|user| STREAMING.map(|kind| (user, kind)));
        let start = |(user, kind)| {
            let name = format!("{user} {kind:?}");
            let arguments = json!({"gate": "go", "steps": 20, "everyMs": 1, "text": name});
            (test_env.begin(&tracked(&test_env.client(user, kind), "fx_progress", arguments)), name)
        };
        let calls: Vec<_> = callers.map(start).collect();
        test_env.fixture.open_gate("go");
        for (mut call, name) in calls {
            let reply = call.finish();
            let seen =
                reply.notifications(PROGRESS).into_iter().map(|step| step["message"].clone());
            assert_eq!((seen.collect::<Vec<_>>(), reply.text()), (vec![json!(name); 20], name));
        }
    });
}

#[test]
fn two_users_never_cancel_each_others_calls() {
    each_pair(json!({"isolation": "shared"}), |test_env, kind| {
        let (alice, bob) = (test_env.client("alice", kind), test_env.client("bob", kind));
        let mut kept = test_env.begin(&held(&alice));
        cancel(&bob, test_env.begin(&bob.call_request("fx_hang", json!({}))));
        assert_eq!(test_env.wait_for_cancelled_call()["params"]["name"], "hang");
        bob.notify("notifications/cancelled", json!({"requestId": 1}));
        test_env.fixture.open_gate("go");
        assert_eq!(kept.finish().text(), "held");
        assert_eq!(test_env.cancelled_calls().len(), 1);
    });
}

#[test]
fn a_question_is_refused_while_another_client_has_a_call_open() {
    each(TOPOLOGY.client_cases(MIXES), |(hers, his)| {
        let test_env = TestEnv::on_a_pipe(Era::Legacy);
        let alice = test_env.client("alice", hers);
        let mut bobs = test_env.begin(&held(&test_env.client("bob", his)));
        assert_is_not_asked(&alice);
        test_env.fixture.open_gate("go");
        assert_eq!(bobs.finish().messages.len(), 1);
        assert_is_asked(&alice);
    });
}

#[test]
fn a_log_that_may_be_anothers_is_kept_for_admins() {
    each(
        TOPOLOGY.client_cases(MIXES).into_iter().flat_map(|mix| ERAS.map(|era| (era, mix))),
        |(era, (hers, his))| {
            let test_env = TestEnv::on_a_pipe(era);
            let waiting = json!({"gate": "go"});
            let mut bobs =
                test_env.begin(&logged(&test_env.client("bob", his), "debug", "fx_echo", waiting));
            let secret = json!({"text": "for alice"});
            let reply = logged(&test_env.client("alice", hers), "debug", "fx_log", secret).send();
            test_env.fixture.open_gate("go");
            assert_eq!((reply.messages.len(), bobs.finish().messages.len()), (1, 1));
            eventually("it is kept", || test_env.gateway.server_log("fx").contains("for alice"));
        },
    );
}

#[test]
fn one_user_with_two_sessions_is_two_clients_but_one_session_with_two_calls_is_one() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let [first, second] = [(); 2].map(|()| test_env.client("alice", Kind::Legacy));
    let mut older = test_env.begin(&with_id(held(&first), "older"));
    assert_is_not_asked(&second);
    assert_is_asked(&first);
    test_env.fixture.open_gate("go");
    older.finish().result();
}

#[test]
fn a_cancelled_call_counts_until_the_server_answers_it() {
    each(TOPOLOGY.client_cases(MIXES), |(hers, his)| {
        let stubborn = Fixture::stdio(Script::default().quirk(Quirk::IgnoresCancellation));
        let test_env = TestEnv::new(stubborn, json!({}));
        let (alice, bob) = (test_env.client("alice", hers), test_env.client("bob", his));
        cancel(
            &bob,
            test_env.begin(&bob.call_request("fx_ask", json!({"gate": "go", "text": "bob's"}))),
        );
        test_env.fixture.wait_for(1, "notifications/cancelled");
        assert_is_not_asked(&alice);

        // Now the server asks what bob's call caused, while only alice has a call open.
        let mut hers = test_env.begin(&alice.call_request("fx_echo", json!({"gate": "end"})));
        test_env.fixture.open_gate("go");
        let refusals =
            || test_env.fixture.traffic().iter().filter(|it| it.text.contains("isolation")).count();
        eventually("bob's question is refused", || refusals() == 2);
        test_env.fixture.open_gate("end");
        let reply = hers.finish();
        assert!(reply.has_result() && !reply.body.contains("bob's"), "{reply:?}");
        assert_is_asked(&alice);
    });
}

#[test]
fn a_timed_out_call_counts_for_one_more_timeout() {
    let test_env =
        TestEnv::new(Fixture::stdio(Script::default()), json!({"timeouts": {"call": "3s"}}));
    let alice = test_env.client("alice", Kind::Modern);
    test_env.client("bob", Kind::Legacy).call("fx_hang", json!({})).assert_says("timed out");
    assert_is_not_asked(&alice);
    eventually("alice is asked again", || alice.call("fx_ask", json!({})).has_result());
}

#[test]
fn where_a_question_names_its_call_clients_may_overlap() {
    let named = [(Transport::Stdio, Era::Modern), SERVER_KINDS[2], SERVER_KINDS[3]];
    each(named, |(transport, era)| {
        let test_env = TestEnv::new(Fixture::new(transport, era), json!({"isolation": "shared"}));
        let mut bobs = test_env.begin(&held(&test_env.client("bob", Kind::Legacy)));
        STREAMING.into_iter().for_each(|kind| assert_is_asked(&test_env.client("alice", kind)));
        test_env.fixture.open_gate("go");
        assert_eq!(bobs.finish().messages.len(), 1);
    });
}

#[test]
fn a_log_about_a_subscription_does_not_reach_anothers_call() {
    let log = json!({"jsonrpc": "2.0", "method": LOG, "params": {"level": "info", "data": README}});
    let logging = Fault::raw(&format!(r#"[{log},{{"jsonrpc":"2.0","id":$ID,"result":{{}}}}]"#));
    each(["resources/subscribe", "resources/unsubscribe"], |method| {
        let fixture = Fixture::stdio(Script::default().fault(method, logging.clone()));
        let test_env = TestEnv::new(fixture, json!({}));
        let mut bobs = test_env.begin(&held(&test_env.client("bob", Kind::Legacy)));
        let alice = test_env.client("alice", Kind::Legacy);
        alice.send("resources/subscribe", json!({"uri": README})).result();
        alice.send("resources/unsubscribe", json!({"uri": README})).result();
        eventually("the log is kept for admins", || {
            test_env.gateway.server_log("fx").contains(README)
        });
        test_env.fixture.open_gate("go");
        assert_eq!(bobs.finish().messages.len(), 1);
    });
}
