//! Tests that what belongs to no call reaches the one node that has the client's stream.

use super::*;

const NOTES: [&str; 3] = ["fixture://notes/0", "fixture://notes/1", "fixture://notes/2"];

#[track_caller]
fn update(client: &Client, uri: &str) {
    client.call("fx_announce", json!({"uri": uri})).result();
}

#[track_caller]
fn subscribe(client: &Client, uri: &str) {
    client.send("resources/subscribe", json!({"uri": uri})).result();
}

#[track_caller]
fn assert_updates(stream: &mut Exchange, uris: &[&str]) {
    let received: Vec<_> =
        uris.iter().map(|_| stream.until(UPDATED)["params"]["uri"].take()).collect();
    assert_eq!(received, uris);
}

#[test]
fn an_update_comes_once_wherever_the_session_subscribed_and_unsubscribed() {
    let (_fixture, nodes) = serving(json!({"singleton": true}));
    let [a, b, c] = on_each(&nodes, Kind::Legacy);
    subscribe(&b, NOTES[0]);
    subscribe(&c, NOTES[0]);
    let mut stream = a.listen(&[]);
    subscribe(&b, NOTES[0]);
    subscribe(&c, NOTES[1]);
    for uri in [NOTES[0], NOTES[1]] {
        update(&b, uri);
        assert_updates(&mut stream, &[uri]);
    }
    c.send("resources/unsubscribe", json!({"uri": NOTES[0]})).result();
    update(&b, NOTES[0]);
    update(&b, NOTES[1]);
    assert_updates(&mut stream, &[NOTES[1]]);
}

#[test]
fn a_stream_that_moves_ends_the_old_one_and_brings_what_was_missed() {
    let (_fixture, nodes) = serving(json!({}));
    let [a, b, _] = on_each(&nodes, Kind::Legacy);
    let mut old = a.listen(&NOTES);
    NOTES.iter().for_each(|uri| update(&a, uri));
    let last_event = next_id(&mut old);
    assert_updates(&mut old, &NOTES[1..]);
    let mut new = resume(&b, &last_event);
    assert_updates(&mut new, &NOTES[1..]);
    assert_eq!(old.next_message(), None);
    update(&b, NOTES[0]);
    assert_updates(&mut new, &NOTES[..1]);
}

#[test]
fn a_subscription_outlives_every_node_but_that_of_its_stream_and_then_moves() {
    let (_fixture, mut nodes) = serving(json!({}));
    let [a, b, c] = on_each(&nodes, Kind::Legacy);
    let mut stream = a.listen(&[]);
    subscribe(&b, README);
    nodes[1].stop(Signal::KILL);
    update(&a, README);
    assert_updates(&mut stream, &[README]);

    nodes[0].stop(Signal::KILL);
    let mut stream = c.listen(&[]);
    update(&c, README);
    assert_updates(&mut stream, &[README]);
}

#[test]
fn a_session_keeps_its_level_and_subscriptions_through_a_rolling_restart() {
    let (_fixture, mut nodes) = serving(json!({}));
    let [a, b, _] = on_each(&nodes, Kind::Legacy);
    let _first = a.listen(&[README]);
    a.send("logging/setLevel", json!({"level": "error"})).result();
    for node in [2, 1, 0] {
        nodes[node].relaunch(Signal::TERM);
    }
    let mut stream = b.listen(&[]);
    update(&b, README);
    assert_updates(&mut stream, &[README]);
    assert_eq!(b.call("fx_log", json!({"level": "info"})).notifications(LOG).len(), 0);
}

#[test]
fn a_call_with_no_stream_asks_on_the_standalone_one_if_there_is_one() {
    let (_fixture, nodes) = serving(json!({}));
    let [a, b, c] = on_each(&nodes, Kind::Legacy);
    let call = b.call_request("fx_ask", json!({})).header("accept", "application/json");
    call.send().assert_says("no stream open");
    let (mut stream, mut call) = (a.listen(&[]), call.start());
    c.answer(&stream.until(ELICIT), accept("aside")).assert_status(202);
    assert_eq!(answers_in(&call.finish().json()), [accept("aside")]);
}

#[test]
fn news_for_a_session_waits_for_its_stream_and_comes_in_order() {
    const STATUS: &str = "notifications/tasks/status";
    each([json!({}), json!({"singleton": true})], |settings| {
        let (_fixture, nodes) = serving(settings);
        let [a, b, c] = on_each(&nodes, Kind::Legacy);
        b.call("fx_result", json!({"result": {"task": {"taskId": "1"}}})).result();
        let tell = |step: u32| {
            let notification = json!({"method": STATUS, "params": {"taskId": "1", "step": step}});
            b.call("fx_notify", notification).result();
        };
        (0..5).for_each(tell);
        for (client, steps, more) in [(&a, 0..10, 5..10), (&c, 10..15, 10..15)] {
            let mut stream = client.listen(&[]);
            more.for_each(tell);
            steps.for_each(|step| assert_eq!(stream.until(STATUS)["params"]["step"], step));
        }
    });
}

#[test]
fn a_sessions_instance_hears_once_of_new_roots_from_any_node() {
    const CHANGED: &str = "notifications/roots/list_changed";
    let (fixture, nodes) = serving(json!({"isolation": "session"}));
    let clients = on_each(&nodes, Kind::Legacy);
    clients[..2].iter().for_each(|client| client.assert_echoes("fx_echo"));
    for (count, client) in (1..).zip(&clients) {
        client.notify(CHANGED, json!({})).assert_status(202);
        fixture.wait_for(count, CHANGED);
    }
    clients[1].assert_echoes("fx_echo");
    assert_eq!(fixture.received(CHANGED).len(), 3);
}

#[test]
fn a_list_that_changes_on_one_node_is_announced_on_the_others() {
    let (fixture, nodes) = serving(json!({}));
    let clients = STREAMING.map(|kind| on_each(&nodes, kind));
    let mut streams = clients.each_ref().map(|[_, b, _]| b.listen(&[]));
    fixture.rescript(|script| script.prompts = Some(vec![tool("new")]));
    clients[0][0].call("fx_announce", json!({"list": "prompts"})).result();
    streams.iter_mut().for_each(|stream| _ = stream.until("notifications/prompts/list_changed"));
    assert_eq!(clients[0][0].send("prompts/list", json!({})).names("prompts"), ["fx_new"]);
}
