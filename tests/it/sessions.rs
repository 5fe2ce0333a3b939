//! Tests the sessions of legacy clients: bound to their user, ended for good, and lasting across restarts.

use crate::support::*;

#[track_caller]
fn assert_no_session(request: Request) {
    let reply = request.edit(|message| message["id"] = json!("mine")).send();
    assert_eq!(reply.assert_error(404, -32001).json()["id"], "mine");
}

fn echo(client: &Client) -> Request {
    client.call_request("fx_echo", json!({}))
}

#[test]
fn an_unknown_or_altered_session_id_is_404_for_every_kind_of_client() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    let real = gateway.user("alice").connect(Kind::Legacy).session.unwrap();
    let (front, back) = real.split_at(real.len() / 2);
    let altered = format!("{front}{}{}", if back.starts_with('A') { 'B' } else { 'A' }, &back[1..]);
    for kind in Kind::ALL {
        for id in ["made-up", front, &altered] {
            assert_no_session(
                echo(&gateway.user("alice").connect(kind)).header("mcp-session-id", id),
            );
        }
    }
    assert_eq!(fixture.received("tools/call"), []);
}

#[test]
fn a_session_is_of_no_use_to_another_user_or_without_its_key() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    let alice = gateway.user("alice").connect(Kind::Legacy);
    assert_no_session(echo(&alice).key(&key_of("bob")));
    echo(&alice).without("authorization").send().assert_status(401);
    for verb in ["GET", "DELETE"] {
        assert_eq!(alice.http(verb).key(&key_of("bob")).start().status(), 404, "{verb}");
    }
    alice.assert_echoes("fx_echo");
}

#[test]
fn a_session_is_of_no_use_on_another_gateway() {
    let fixture = Fixture::stdio(Script::default());
    let (first, second) =
        (Gateway::for_two_users(fixture.entry()), Gateway::for_two_users(fixture.entry()));
    let session = first.user("alice").connect(Kind::Legacy).session.unwrap();
    assert_no_session(
        echo(&second.user("alice").connect(Kind::Legacy)).header("mcp-session-id", &session),
    );
}

#[test]
fn delete_ends_one_session_and_its_stream() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    let [ended, kept] = [(); 2].map(|()| gateway.user("alice").connect(Kind::Legacy));
    let mut stream = ended.listen(&[]);
    assert!((200..300).contains(&ended.http("DELETE").send().status));
    assert_eq!(stream.next_message(), None);
    assert_no_session(echo(&ended));
    ended.http("DELETE").send().assert_status(404);
    kept.assert_echoes("fx_echo");
}

#[test]
fn across_a_restart_a_live_session_lives_and_an_ended_one_stays_ended() {
    each([Signal::TERM, Signal::KILL], |signal| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = Gateway::for_two_users(fixture.entry());
        let [ended, kept] = [(); 2].map(|()| gateway.user("alice").connect(Kind::Legacy));
        ended.http("DELETE").send();
        gateway.relaunch(signal);
        kept.assert_echoes("fx_echo");
        assert_no_session(echo(&ended));
    });
}

#[test]
fn only_initialize_opens_a_session() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    for kind in [Kind::Modern, Kind::Bare] {
        let reply = echo(&gateway.user("alice").connect(kind)).send();
        assert!(reply.has_result());
        assert_eq!(reply.header("mcp-session-id"), None);
    }
}

/// Opens and ends 10,100 of alice's sessions on `gateway`, and returns the first and the last.
fn end_many_sessions(gateway: &Gateway) -> [Client; 2] {
    let end_one = || {
        let client = gateway.user("alice").connect(Kind::Legacy);
        client.http("DELETE").send().assert_status(200);
        client
    };
    let first = end_one();
    each(0..20, |_| (0..505).for_each(|_| drop(end_one())));
    [first, end_one()]
}

#[test]
fn ended_sessions_stay_ended_past_the_bound_on_every_node_and_open_ones_stay_open() {
    let users = json!({"groups": {"all": {}}, "users": [user("alice", "all"), user("bob", "all")]});
    let mut nodes = Nodes::start(2, users.clone());
    let ping = |client: &Client, node: &Gateway| client.on(node).send("ping", json!({})).status;
    let [own, bobs] = ["alice", "bob"].map(|name| nodes[0].user(name).connect(Kind::Legacy));
    assert_eq!(ping(&own, &nodes[0]), 200);
    let elsewhere = nodes[1].user("alice").connect(Kind::Legacy);
    assert_eq!(ping(&elsewhere, &nodes[1]), 200);
    let [first, last] = end_many_sessions(&nodes[0]);
    let statuses = |node: &Gateway| [&first, &last, &own, &bobs].map(|client| ping(client, node));
    assert_eq!(statuses(&nodes[0]), [404, 404, 200, 200]);

    eventually("Redis holds no more than the bound", || {
        let held = nodes.redis.command("ZCARD {greenroom}:shelf:ended-sessions");
        held.trim_matches([':', '\r', '\n']).parse::<usize>().unwrap() <= 10_000
    });
    let newcomer = Gateway::start(Nodes::config(&nodes.redis, users));
    for node in [&newcomer, &nodes[1]] {
        assert_eq!(statuses(node), [404, 404, 200, 200]);
    }
    assert_eq!([&newcomer, &nodes[0], &nodes[1]].map(|node| ping(&elsewhere, node)), [200; 3]);
    nodes.redis.stop(Signal::KILL);
    nodes[0].relaunch(Signal::KILL);
    assert_eq!(statuses(&nodes[0]), [404, 404, 200, 200]);
}
