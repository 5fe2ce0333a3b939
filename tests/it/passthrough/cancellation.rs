//! Tests what does and does not cancel a call at its server.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

#[test]
fn a_cancellation_reaches_the_server() {
    each_pair(json!({}), |test_env, kind| {
        let client = test_env.client("alice", kind);
        cancel(&client, test_env.begin(&client.call_request("fx_hang", json!({}))));
        assert_eq!(test_env.wait_for_cancelled_call()["params"]["name"], "hang");
        test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    });
}

#[test]
fn a_call_can_be_cancelled_after_its_reply_has_become_a_stream() {
    each_pair(json!({}), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let mut call = tracked(&client, "fx_progress", json!({"endGate": "never"})).start();
        call.until(PROGRESS);
        cancel(&client, call);
        assert_eq!(test_env.wait_for_cancelled_call()["params"]["name"], "progress");
    });
}

#[test]
fn a_legacy_cancellation_ends_that_request_and_no_other_of_the_session() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Legacy);
    let held = client.call_request("fx_echo", json!({"gate": "go"}));
    // The string "1" is another id than the number.
    let (mut cancelled, mut kept) = (test_env.begin(&held), test_env.begin(&with_id(held, "1")));
    client.notify("notifications/cancelled", json!({"requestId": 1, "reason": "no need"}));
    assert!(!cancelled.finish().has_result());
    test_env.wait_for_cancelled_call();
    test_env.fixture.open_gate("go");
    kept.finish().result();
}

#[test]
fn a_legacy_clients_disconnect_cancels_nothing() {
    each(TOPOLOGY.server_kinds(), |(transport, era)| {
        let test_env = TestEnv::new(Fixture::new(transport, era), json!({}));
        let [legacy, modern] = STREAMING.map(|kind| test_env.client("alice", kind));
        drop(test_env.begin(&legacy.call_request("fx_echo", json!({"gate": "go"}))));
        // Once this later disconnect has had its effect, the first has had its chance.
        drop(test_env.begin(&modern.call_request("fx_hang", json!({}))));
        test_env.wait_for_cancelled_call();
        test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 1);
        test_env.fixture.open_gate("go");
        test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
        assert_eq!(test_env.cancelled_calls().len(), 1);
    });
}

#[test]
fn ending_a_session_cancels_its_calls() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Legacy);
    let mut call = test_env.begin(&client.call_request("fx_hang", json!({})));
    client.http("DELETE").send();
    test_env.wait_for_cancelled_call();
    assert!(!call.finish().has_result());
}
