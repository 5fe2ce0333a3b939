//! Tests that progress arrives as it is sent and keeps its call alive, and a slow reader holds up nobody.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

#[test]
fn progress_arrives_before_the_call_ends_under_the_clients_own_token() {
    each_pair(json!({}), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let calls = [json!(0), json!("a \"token\"")].map(|token| {
            let call = client
                .call_request("fx_progress", json!({"steps": 2, "text": "é", "endGate": "go"}));
            let call = with_id(call, &token.to_string());
            let mut call = with_meta(call, json!({"progressToken": token})).start();
            for step in 1..=2 {
                let sent =
                    json!({"progressToken": token, "progress": step, "total": 2, "message": "é"});
                assert_eq!(call.until(PROGRESS)["params"], sent);
            }
            call
        });
        test_env.fixture.open_gate("go");
        for mut call in calls {
            assert_eq!(call.finish().text(), "é");
        }
    });
}

#[test]
fn a_client_that_gave_no_token_or_takes_no_stream_gets_plain_json() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let json_only =
            tracked(&client, "fx_progress", json!({})).header("accept", "application/json");
        for call in [client.call_request("fx_progress", json!({})), json_only] {
            let reply = call.send();
            assert!(reply.has_result() && !reply.is_stream(), "{reply:?}");
        }
    });
}

#[test]
fn progress_extends_a_calls_timeout_up_to_the_maximum() {
    let timeouts = json!({"timeouts": {"call": "2s", "maxCall": "6s"}});
    each(ERAS, |era| {
        let test_env = TestEnv::new(Fixture::new(Transport::Stdio, era), timeouts.clone());
        let calls = STREAMING.map(|kind| {
            [25, 100_000].map(|steps| {
                let arguments = json!({"steps": steps, "everyMs": 100, "text": "done"});
                tracked(&test_env.client("alice", kind), "fx_progress", arguments).start()
            })
        });
        for [mut long, mut endless] in calls {
            assert_eq!(long.finish().text(), "done");
            endless.finish().assert_error(200, -32603).assert_says("timed out");
        }
        eventually("both endless calls are cancelled", || test_env.cancelled_calls().len() == 2);
    });
}

#[test]
fn another_calls_progress_extends_nothing() {
    let test_env =
        TestEnv::new(Fixture::stdio(Script::default()), json!({"timeouts": {"call": "2s"}}));
    let client = test_env.client("alice", Kind::Modern);
    let _busy =
        test_env.begin(&tracked(&client, "fx_progress", json!({"steps": 100_000, "everyMs": 100})));
    tracked(&client, "fx_hang", json!({})).send().assert_says("timed out");
}

/// Far more than the sockets between the gateway and the reader can hold.
#[test]
fn a_client_that_does_not_read_stalls_no_other_and_still_gets_its_result() {
    each(TOPOLOGY.client_cases(STREAMING), |kind| {
        let test_env = TestEnv::on_a_pipe(Era::Legacy);
        let flood = json!({"steps": 400, "text": "x".repeat(50_000)});
        let mut unread =
            test_env.begin(&tracked(&test_env.client("bob", kind), "fx_progress", flood));
        let alice = test_env.client("alice", kind);
        eventually("the server has sent it all", || {
            let reply = tracked(&alice, "fx_progress", json!({})).send();
            assert_eq!(reply.notifications(PROGRESS).len(), 3);
            test_env.gateway.server("fx")["inFlight"] == 0
        });
        assert_eq!(unread.finish().text().len(), 50_000);
    });
}
