//! Tests what does and does not cancel a call at its server.

use super::ROAD;
use super::scene::*;
use crate::support::*;

#[test]
fn a_cancellation_reaches_the_server() {
    each_pair(json!({}), |scene, kind| {
        let client = scene.client("alice", kind);
        cancel(&client, scene.begin(&client.call_request("fx_hang", json!({}))));
        assert_eq!(scene.wait_for_cancelled_call()["params"]["name"], "hang");
        scene.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    });
}

#[test]
fn a_call_can_be_cancelled_after_its_reply_has_become_a_stream() {
    each_pair(json!({}), |scene, kind| {
        let client = scene.client("alice", kind);
        let mut call = tracked(&client, "fx_progress", json!({"endGate": "never"})).start();
        call.until(PROGRESS);
        cancel(&client, call);
        assert_eq!(scene.wait_for_cancelled_call()["params"]["name"], "progress");
    });
}

#[test]
fn a_legacy_cancellation_ends_that_request_and_no_other_of_the_session() {
    let scene = Scene::on_a_pipe(Era::Legacy);
    let client = scene.client("alice", Kind::Legacy);
    let held = client.call_request("fx_echo", json!({"gate": "go"}));
    // The string "1" is another id than the number.
    let (mut cancelled, mut kept) = (scene.begin(&held), scene.begin(&with_id(held, "1")));
    client.notify("notifications/cancelled", json!({"requestId": 1, "reason": "no need"}));
    assert!(!cancelled.finish().has_result());
    scene.wait_for_cancelled_call();
    scene.fixture.open_gate("go");
    kept.finish().result();
}

#[test]
fn a_legacy_clients_disconnect_cancels_nothing() {
    each(ROAD.server_kinds(), |(transport, era)| {
        let scene = Scene::new(Fixture::new(transport, era), json!({}));
        let [legacy, modern] = STREAMING.map(|kind| scene.client("alice", kind));
        drop(scene.begin(&legacy.call_request("fx_echo", json!({"gate": "go"}))));
        // Once this later disconnect has had its effect, the first has had its chance.
        drop(scene.begin(&modern.call_request("fx_hang", json!({}))));
        scene.wait_for_cancelled_call();
        scene.gateway.wait_for_server("fx", |server| server["inFlight"] == 1);
        scene.fixture.open_gate("go");
        scene.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
        assert_eq!(scene.cancelled_calls().len(), 1);
    });
}

#[test]
fn ending_a_session_cancels_its_calls() {
    let scene = Scene::on_a_pipe(Era::Legacy);
    let client = scene.client("alice", Kind::Legacy);
    let mut call = scene.begin(&client.call_request("fx_hang", json!({})));
    client.http("DELETE").send();
    scene.wait_for_cancelled_call();
    assert!(!call.finish().has_result());
}
