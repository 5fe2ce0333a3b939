//! Tests that a server's questions reach the client and its answers return, whichever era each speaks.

use std::thread::sleep;
use std::time::Duration;

use super::test_env::*;
use crate::support::*;

fn url_question() -> Value {
    json!({"mode": "url", "message": "Sign in", "url": "https://example.com/in", "elicitationId": "e1"})
}

/// Returns the settings of a server that may send each of several users to a page.
fn apart() -> Value {
    json!({"isolation": "user"})
}

/// Returns the error, and the fault that answers with it.
fn url_elicitation_error() -> (Value, Fault) {
    let data = json!({"elicitations": [url_question()]});
    let error = json!({"code": -32042, "message": "Sign in first", "data": data});
    let fault = Fault::raw(&format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#));
    (error, fault)
}

#[test]
fn elicitation_and_sampling_pass_unchanged() {
    let schema = json!({"type": "object", "properties": {"answer": {"type": "string"}}});
    let text = json!({"type": "text", "text": "é"});
    let cases = [
        (ELICIT, json!({"message": "Who?", "requestedSchema": schema, "novel": 1}), accept("me")),
        (
            SAMPLE,
            json!({"messages": [{"role": "user", "content": text}], "maxTokens": 9}),
            json!({"role": "assistant", "content": text, "model": "m", "novel": 1}),
        ),
    ];
    across(&STREAMING, Script::default(), |test_env, kind| {
        for (path, prefix) in ROUTES {
            let caller = test_env.gateway.user("alice").at(path).capabilities(all_capabilities());
            let client = caller.connect(kind);
            for (method, params, answer) in &cases {
                let arguments = json!({"method": method, "params": params});
                let call = client.call_request(&format!("{prefix}ask"), arguments);
                let (questions, last) = converse(&client, &call, answer);
                let [question] = &questions[..] else { panic!("got {questions:?}, then {last}") };
                assert_eq!((&question["method"], &question["params"]), (&json!(method), params));
                assert_eq!(json!(answers_in(&last)), json!([answer]));
                assert_eq!(last["id"], 1);
            }
        }
    });
    each_pair(apart(), |test_env, kind| {
        let (client, answer) = (test_env.client("alice", kind), json!({"action": "decline"}));
        let call = client.call_request("fx_ask", json!({"params": url_question()}));
        let (questions, last) = converse(&client, &call, &answer);
        assert_eq!(Vec::from_iter(questions.iter().map(|it| &it["params"])), [&url_question()]);
        assert_eq!(answers_in(&last), [answer]);
    });
}

#[test]
fn a_call_may_ask_several_things_at_once_and_in_several_rounds() {
    across(&STREAMING, Script::default(), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let call = client.call_request("fx_ask", json!({"together": 2, "rounds": 3}));
        let (questions, last) = converse(&client, &call, &accept("yes"));
        assert_eq!((questions.len(), answers_in(&last)), (6, vec![accept("yes"); 6]));
    });
}

#[test]
fn a_legacy_server_sees_one_call_however_often_a_modern_client_returns() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Modern);
    let call = client.call_request("fx_ask", json!({"rounds": 2}));
    let first = call.send().result();
    let second = with_id(returning(&call, &first, |_| accept("one")), "second").send().result();
    let last = with_id(returning(&call, &second, |_| accept("two")), "third").send().json();
    assert_eq!(answers_in(&last), [accept("one"), accept("two")]);
    assert_eq!((&last["id"], &last["result"]["resultType"]), (&json!("third"), &json!("complete")));
    assert_eq!(test_env.fixture.received("tools/call").len(), 1);
}

#[test]
fn a_client_without_the_capability_gets_an_error_and_no_question() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        let forms_only = json!({"elicitation": {}});
        let client = test_env.gateway.user("alice").capabilities(forms_only).connect(kind);
        let reply = client.call("fx_ask", json!({"method": SAMPLE}));
        assert!(reply.error().to_string().contains("sampling"), "{reply:?}");
        assert_eq!(reply.messages.len(), 1, "{reply:?}");
        if kind == Kind::Modern {
            let error = reply.assert_error(400, -32021).error();
            assert_eq!(error["data"]["requiredCapabilities"], json!({"sampling": {}}));
        }
    });
}

#[test]
fn a_client_that_takes_only_forms_is_not_sent_a_url() {
    let test_env = TestEnv::new(Fixture::new(Transport::Stdio, Era::Legacy), apart());
    for kind in STREAMING {
        let client =
            test_env.gateway.user("alice").capabilities(json!({"elicitation": {}})).connect(kind);
        let reply = client.call("fx_ask", json!({"params": url_question()}));
        assert!(reply.error().to_string().contains("url"), "{reply:?}");
        assert_eq!(reply.messages.len(), 1, "{reply:?}");
    }
}

#[test]
fn a_client_that_cannot_answer_does_not_spoil_the_next_clients_question() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let able = test_env.client("alice", Kind::Legacy);
    for kind in Kind::ALL {
        test_env.gateway.user("bob").connect(kind).call("fx_ask", json!({})).error();
        // The server has had its turn to end that call once it has answered a later one.
        able.assert_echoes("fx_echo");
        let (_, last) = converse(&able, &able.call_request("fx_ask", json!({})), &accept("yes"));
        assert_eq!(answers_in(&last), [accept("yes")]);
    }
}

#[test]
fn a_legacy_clients_error_in_place_of_an_answer_ends_the_call() {
    across(&[Kind::Legacy], Script::default(), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let mut call = client.call_request("fx_ask", json!({"method": SAMPLE})).start();
        let error = json!({"code": -1, "message": "User rejected"});
        let refusal = json!({"jsonrpc": "2.0", "id": call.until(SAMPLE)["id"], "error": error});
        client.post(refusal).send().assert_status(202);
        call.finish().assert_says("User rejected");
    });
}

#[test]
fn only_the_session_that_was_asked_can_answer() {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        let asked = test_env.client("alice", Kind::Legacy);
        let mut call = asked.call_request("fx_ask", json!({})).start();
        let question = call.until(ELICIT);
        for (user, kind) in [("bob", Kind::Legacy), ("alice", Kind::Legacy), ("bob", Kind::Bare)] {
            test_env.client(user, kind).answer(&question, accept("forged"));
        }
        asked.answer(&question, accept("own"));
        assert_eq!(answers_in(&call.finish().json()), [accept("own")]);
    });
}

#[test]
fn a_question_that_nobody_answers_ends_with_the_calls_timeout() {
    each(ERAS, |era| {
        let test_env =
            TestEnv::new(Fixture::new(Transport::Stdio, era), json!({"timeouts": {"call": "2s"}}));
        let reply = test_env.client("alice", Kind::Legacy).call("fx_ask", json!({}));
        assert_eq!(reply.notifications(ELICIT).len(), 1);
        reply.assert_error(200, -32603);
    });
}

#[test]
fn the_end_of_a_url_elicitation_is_told_to_the_client_that_was_asked() {
    const COMPLETE: &str = "notifications/elicitation/complete";
    let test_env = TestEnv::new(Fixture::new(Transport::Stdio, Era::Legacy), apart());
    let mut asked = ["alice", "bob"].map(|user| {
        let client = test_env.client(user, Kind::Legacy);
        let own = json!({"elicitationId": user});
        let call =
            client.call_request("fx_ask", json!({"params": url_question().with(own.clone())}));
        answers_in(&converse(&client, &call, &json!({"action": "accept"})).1);
        (client.listen(&[]), own)
    });
    for (user, id) in [("alice", "bob"), ("bob", "alice"), ("alice", "alice"), ("bob", "bob")] {
        let notification = json!({"method": COMPLETE, "params": {"elicitationId": id}});
        test_env.client(user, Kind::Bare).call("fx_notify", notification).result();
    }
    for (stream, own) in &mut asked {
        assert_eq!(stream.until(COMPLETE)["params"], *own);
    }
}

#[test]
fn a_legacy_servers_demand_to_visit_a_page_takes_the_form_of_the_clients_era() {
    let (error, fault) = url_elicitation_error();
    let shared = TestEnv::on_a_pipe(Era::Legacy);
    shared.client("alice", Kind::Legacy).call("fx_fault", json!(fault)).assert_says("isolation");
    let test_env = TestEnv::new(Fixture::new(Transport::Stdio, Era::Legacy), apart());
    let demand = |kind| test_env.client("alice", kind).call("fx_fault", json!(fault));
    assert_eq!(demand(Kind::Legacy).error(), error);
    let asked = demand(Kind::Modern).result();
    let questions: Vec<_> = asked["inputRequests"].as_object().unwrap().values().collect();
    assert_eq!(questions, [&json!({"method": ELICIT, "params": url_question()})]);
}

#[test]
fn a_call_is_made_again_only_if_the_user_agreed_to_visit_the_page() {
    let fixture = Fixture::stdio(Script::default().fault("tools/call", url_elicitation_error().1));
    let test_env = TestEnv::new(fixture, apart());
    let call =
        test_env.client("alice", Kind::Modern).call_request("fx_echo", json!({"text": "ran"}));
    let asked = call.send().result();
    test_env.fixture.set_script(&Script::default());
    let answer = |action| returning(&call, &asked, |_| json!({"action": action})).send();
    for action in ["decline", "cancel"] {
        answer(action).assert_error(200, -32000).assert_says("chose not to");
    }
    assert_eq!(answer("accept").text(), "ran");
    let calls = test_env.fixture.received("tools/call");
    assert_eq!(calls.len(), 2);
    assert_eq!(calls[1].json()["params"], calls[0].json()["params"]);
}

#[test]
fn an_answer_starts_the_calls_timeout_afresh() {
    // Each side takes less than the timeout, and the two together take more.
    const TURN: Duration = Duration::from_millis(3500);
    let test_env =
        TestEnv::new(Fixture::stdio(Script::default()), json!({"timeouts": {"call": "6s"}}));
    let client = test_env.client("alice", Kind::Legacy);
    let mut call = client.call_request("fx_ask", json!({"endGate": "end"})).start();
    let question = call.until(ELICIT);
    sleep(TURN);
    client.answer(&question, accept("slow"));
    sleep(TURN);
    test_env.fixture.open_gate("end");
    assert_eq!(answers_in(&call.finish().json()), [accept("slow")]);
}
