//! Tests that streams are kept alive, and a legacy client can take a broken one up again.

use super::test_env::*;
use crate::support::*;

fn resume(client: &Client, last_event: &str) -> Exchange {
    client
        .http("GET")
        .header("accept", "text/event-stream")
        .header("last-event-id", last_event)
        .start()
}

/// Reads one message, drops the stream, and gives that event's id.
#[track_caller]
fn break_after_a_message(mut stream: Exchange) -> String {
    let event = std::iter::from_fn(|| stream.next_event()).find(|event| event.message().is_some());
    event.expect("a message").id.expect("an event id")
}

#[track_caller]
fn update(client: &Client, uri: &str) {
    client.call("fx_announce", json!({"uri": uri})).result();
}

#[test]
fn a_silent_stream_or_call_gets_keep_alives() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let streams = STREAMING.map(|kind| {
        let client = test_env.client("alice", kind);
        [client.listen(&[]), client.call_request("fx_echo", json!({"gate": "go"})).start()]
    });
    let mut calls = streams.map(|mut both| {
        for stream in &mut both {
            std::iter::from_fn(|| stream.next_event())
                .find_map(|it| it.comment)
                .expect("a comment");
        }
        both.into_iter().next_back().unwrap()
    });
    test_env.fixture.open_gate("go");
    assert!(calls.iter_mut().all(|call| call.finish().has_result()));
}

#[test]
fn a_calls_stream_resumes_with_what_was_missed_and_the_result() {
    each(SERVER_KINDS, |(transport, era)| {
        let test_env = TestEnv::new(Fixture::new(transport, era), json!({}));
        let client = test_env.client("alice", Kind::Legacy);
        for (id, ends_meanwhile) in [("running", false), ("ended", true)] {
            let call = tracked(&client, "fx_progress", json!({"text": id, "endGate": id}));
            let last_event = break_after_a_message(with_id(call, id).start());
            if ends_meanwhile {
                test_env.fixture.open_gate(id);
                test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
            }
            let mut resumed = resume(&client, &last_event);
            assert_eq!(
                [(); 2].map(|()| resumed.until(PROGRESS)["params"]["progress"].take()),
                [2, 3]
            );
            test_env.fixture.open_gate(id);
            let last = resumed.next_message().unwrap();
            assert_eq!([&last["id"], &last["result"]["content"][0]["text"]], [id, id]);
        }
        assert_eq!(test_env.fixture.received("tools/call").len(), 2);
    });
}

#[test]
fn the_standalone_stream_resumes_with_what_was_missed_and_nothing_from_other_streams() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Legacy);
    let [seen, missed, fresh] = ["1", "2", "3"].map(|id| format!("fixture://notes/{id}"));
    let stream = client.listen(&[&seen, &missed, &fresh]);
    let mut observer = test_env.client("bob", Kind::Legacy).listen(&[&missed]);
    update(&client, &seen);
    let last_event = break_after_a_message(stream);
    tracked(&client, "fx_progress", json!({})).send().result();
    update(&client, &missed);
    observer.until(UPDATED);

    let mut resumed = resume(&client, &last_event);
    assert_eq!(resumed.next_message().unwrap()["params"]["uri"], missed);
    update(&client, &fresh);
    assert_eq!(resumed.next_message().unwrap()["params"]["uri"], fresh);
}

#[test]
fn an_event_id_gives_nothing_to_another_session() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let alice = test_env.client("alice", Kind::Legacy);
    let last_event =
        break_after_a_message(tracked(&alice, "fx_progress", json!({"text": "private"})).start());
    for user in ["alice", "bob"] {
        let other = test_env.client(user, Kind::Legacy);
        let mut stream = resume(&other, &last_event);
        stream.status();
        other.http("DELETE").send();
        let reply = stream.finish();
        assert!(!reply.body.contains("private"), "{reply:?}");
    }
}

#[test]
fn a_client_that_returns_with_an_id_from_before_a_restart_hears_announcements_again() {
    let mut test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Legacy);
    let stream = client.listen(&[README]);
    update(&client, README);
    let last_event = break_after_a_message(stream);
    test_env.gateway.relaunch(Signal::TERM);

    let mut resumed = resume(&client, &last_event);
    assert_eq!(resumed.status(), 200);
    client.send("resources/subscribe", json!({"uri": README})).result();
    update(&client, README);
    resumed.until(UPDATED);
}

#[test]
fn the_buffer_is_bounded_and_keeps_the_result() {
    const STEPS: usize = 400;
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.client("alice", Kind::Legacy);
    let flood =
        tracked(&client, "fx_progress", json!({"steps": STEPS, "text": "x".repeat(50_000)}));
    let last_event = break_after_a_message(flood.start());
    test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    let reply = resume(&client, &last_event).finish();
    assert!(
        reply.has_result() && reply.messages.len() < STEPS,
        "{} messages",
        reply.messages.len()
    );
}
