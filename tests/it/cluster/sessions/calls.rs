//! Tests that answers, returns, cancellations and resumptions find the node that has their call.

use super::*;

/// Gives the call's stream, if it has one, and its question or input-required result.
#[track_caller]
fn be_asked(client: &Client, arguments: &Value) -> (Exchange, Value) {
    let mut call = client.call_request("fx_ask", arguments.clone()).start();
    let asked = call.next_message().unwrap();
    (call, asked)
}

fn answering(client: &Client, arguments: &Value, asked: &Value, text: &str) -> Request {
    if client.kind == Kind::Legacy {
        return client.post(json!({"jsonrpc": "2.0", "id": asked["id"], "result": accept(text)}));
    }
    returning(&client.call_request("fx_ask", arguments.clone()), &asked["result"], |_| accept(text))
}

/// Answers by way of `client`, and gives the call's last message.
#[track_caller]
fn conclude(client: &Client, (mut call, asked): (Exchange, Value), text: &str) -> Value {
    let reply = answering(client, &json!({}), &asked, text).send();
    if client.kind == Kind::Modern {
        return reply.json();
    }
    reply.assert_status(202);
    call.next_message().unwrap()
}

#[test]
fn an_answer_reaches_its_call_from_any_node_and_only_from_its_own_user() {
    let (fixture, nodes) = serving(json!({}));
    for kind in STREAMING {
        let (alice, bob) = (on_each(&nodes, kind), nodes.user("bob").connect(kind).on(&nodes[1]));
        for by in &alice {
            let asked = be_asked(&alice[0], &json!({}));
            assert!(!answering(&bob, &json!({}), &asked.1, "bob").send().has_result());
            assert_eq!(answers_in(&conclude(by, asked, "alice")), [accept("alice")]);
        }
    }
    assert_eq!(fixture.received("tools/call").len(), 6);
}

#[test]
fn a_carried_request_is_recorded_once() {
    let (_fixture, nodes) = serving(json!({}));
    let [a, b, _] = on_each(&nodes, Kind::Modern);
    answers_in(&conclude(&b, be_asked(&a, &json!({})), "yes"));
    let recorded = |node: &Gateway| {
        let metrics = node.admin().get("/metrics").body;
        let calls = metrics
            .lines()
            .filter(|it| it.contains("requests_total{") && it.contains("tools/call"));
        calls.map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    eventually("both legs are recorded where they ran", || recorded(&nodes[0]) == 2);
    assert_eq!(recorded(&nodes[1]), 0);
}

#[test]
fn one_batch_answers_the_questions_of_two_nodes() {
    let (_fixture, nodes) = serving(json!({}));
    let [a, b, c] = on_each(&nodes, Kind::Legacy);
    let mut asked = [&a, &b].map(|client| be_asked(client, &json!({})));
    let answer = |n: usize| json!({"jsonrpc": "2.0", "id": asked[n].1["id"], "result": {"n": n}});
    let ping = json!({"jsonrpc": "2.0", "id": "ping", "method": "ping"});
    assert_eq!(c.post(json!([answer(0), ping, answer(1)])).send().ok()[0]["id"], "ping");
    for (n, (call, _)) in asked.iter_mut().enumerate() {
        assert_eq!(answers_in(&call.next_message().unwrap()), [json!({"n": n})]);
    }
}

#[test]
fn an_answer_for_a_dead_node_is_refused_and_the_next_call_works() {
    each([(Kind::Legacy, 410), (Kind::Modern, 200)], |(kind, status)| {
        let (_fixture, mut nodes) = serving(json!({}));
        let [a, b, c] = on_each(&nodes, kind);
        let (_call, asked) = be_asked(&a, &json!({}));
        nodes[0].stop(Signal::KILL);
        answering(&b, &json!({}), &asked, "late")
            .send()
            .assert_status(status)
            .assert_says("is gone");
        assert_eq!(answers_in(&conclude(&c, be_asked(&b, &json!({})), "new")), [accept("new")]);
    });
}

#[test]
fn in_an_outage_an_answer_for_another_node_is_to_be_tried_again() {
    each(STREAMING, |kind| {
        let (_fixture, mut nodes) = serving(json!({}));
        let [a, b, _] = on_each(&nodes, kind);
        let (mut call, asked) = be_asked(&a, &json!({}));
        let answer = answering(&b, &json!({}), &asked, "patient");
        nodes.redis.stop(Signal::KILL);
        eventually("it is refused", || answer.send().status == 503);
        nodes.redis.launch(&[]);
        let reply = eventually("it is taken", || Some(answer.send()).filter(|it| it.status != 503));
        let last = if kind == Kind::Modern { reply.json() } else { call.next_message().unwrap() };
        assert_eq!(answers_in(&last), [accept("patient")]);
    });
}

#[test]
fn a_node_that_shuts_down_waits_for_the_answers_to_its_questions() {
    each(STREAMING, |kind| {
        let (_fixture, mut nodes) = serving(json!({}));
        let [a, b, _] = on_each(&nodes, kind);
        let asked = be_asked(&a, &json!({}));
        nodes[0].signal(Signal::TERM);
        eventually("it drains", || nodes[0].keyless().get("/readyz").status == 503);
        assert_eq!(answers_in(&conclude(&b, asked, "in time")), [accept("in time")]);
        assert!(nodes[0].wait_for_exit().success());
    });
}

#[test]
fn a_cancellation_reaches_the_node_of_its_call() {
    let (fixture, nodes) = serving(json!({}));
    let [a, b, _] = on_each(&nodes, Kind::Legacy);
    let mut kept = with_id(a.call_request("fx_echo", json!({"gate": "go"})), "kept").start();
    let call = a.call_request("fx_hang", json!({})).start();
    fixture.wait_for(2, "tools/call");
    cancel(&b, call);
    fixture.wait_for(1, "notifications/cancelled");
    fixture.open_gate("go");
    kept.finish().result();
}

#[test]
fn leaving_a_carried_request_cancels_its_call() {
    let (fixture, nodes) = serving(json!({}));
    let ([a, b, _], arguments) = (on_each(&nodes, Kind::Modern), json!({"endGate": "never"}));
    let (_, asked) = be_asked(&a, &arguments);
    let carried = answering(&b, &arguments, &asked, "carried").start();
    eventually("the server has the answer", || {
        fixture.traffic().iter().any(|it| it.text.contains("carried"))
    });
    drop(carried);
    fixture.wait_for(1, "notifications/cancelled");
}

#[test]
fn a_calls_stream_resumes_on_another_node() {
    let (fixture, mut nodes) = serving(json!({}));
    let [a, b, c] = on_each(&nodes, Kind::Legacy);
    let call = tracked(&a, "fx_progress", json!({"text": "whole", "endGate": "go"}));
    let last_event = next_id(&mut call.start());
    let mut resumed = resume(&b, &last_event);
    assert_eq!([(); 2].map(|()| resumed.until(PROGRESS)["params"]["progress"].take()), [2, 3]);
    fixture.open_gate("go");
    assert_eq!(resumed.finish().text(), "whole");
    nodes[0].stop(Signal::KILL);
    resume(&c, &last_event).finish().assert_status(410);
}

#[test]
fn an_sse_client_posts_to_any_node() {
    let (_fixture, mut nodes) = serving(json!({}));
    let mut stream = nodes[0].user("alice").http("GET", "/sse").start();
    let endpoint = stream.next_event().unwrap().data;
    let post = |node: &Gateway, user, message: Value| {
        let message = message.with(json!({"jsonrpc": "2.0"}));
        node.user(user).http("POST", &endpoint).body(message.to_string()).send().status
    };
    let hello = json!({"protocolVersion": "2024-11-05", "capabilities": all_capabilities()});
    let hello = json!({"id": 1, "method": "initialize", "params": hello});
    assert_eq!(post(&nodes[1], "bob", hello.clone()), 404);
    assert_eq!(post(&nodes[1], "alice", hello.clone()), 202);
    let reply = std::iter::from_fn(|| stream.next_message()).find(|it| it["id"] == 1).unwrap();
    assert_eq!(reply["result"]["protocolVersion"], "2024-11-05", "{reply}");
    post(
        &nodes[2],
        "alice",
        json!({"id": 2, "method": "tools/call", "params": {"name": "fx_ask"}}),
    );
    post(&nodes[1], "alice", json!({"id": stream.until(ELICIT)["id"], "result": accept("far")}));
    assert_eq!(answers_in(&stream.next_message().unwrap()), [accept("far")]);
    nodes[0].stop(Signal::KILL);
    assert_eq!(post(&nodes[1], "alice", hello), 404);
}

#[test]
fn a_log_level_holds_on_every_node() {
    let (_fixture, nodes) = serving(json!({}));
    let clients = on_each(&nodes, Kind::Legacy);
    clients[0].send("logging/setLevel", json!({"level": "error"})).result();
    for client in &clients {
        let logs = |level| client.call("fx_log", json!({"level": level})).notifications(LOG).len();
        assert_eq!([logs("info"), logs("error")], [0, 1]);
    }
}

#[test]
fn a_link_that_one_node_saw_leads_to_its_server_from_another() {
    let [one, two] = ["one", "two"].map(|it| Fixture::stdio(Script::default().labelled(it)));
    let nodes = Nodes::ready(json!({"mcpServers": {"one": one.entry(), "two": two.entry()}}));
    let ([a, b, _], uri) = (on_each(&nodes, Kind::Legacy), "unlisted://two/link");
    let result = json!({"content": [{"type": "resource_link", "name": "link", "uri": uri}]});
    a.call("two_result", json!({"result": result})).result();
    // Only a URI with one known server can be subscribed to.
    eventually("it is known", || {
        b.send("resources/subscribe", json!({"uri": uri}));
        !two.received("resources/subscribe").is_empty()
    });
    assert_eq!(one.received("resources/subscribe"), []);
}

/// Every call has the id 1. The one server holds them all, then answers the last first.
#[test]
fn calls_through_three_nodes_to_one_pipe_each_get_their_own_reply() {
    const CALLS: usize = 300;
    let (fixture, nodes) = serving(json!({"singleton": true}));
    let prepare = |number: usize| {
        let client = nodes.user(["alice", "bob"][number % 2]).connect(Kind::ALL[number / 3 % 3]);
        let arguments = json!({"count": CALLS, "text": format!("nonce-{number}")});
        client.on(&nodes[number % 3]).call_request("fx_barrier", arguments)
    };
    let requests: Vec<_> = (0..CALLS).map(prepare).collect();
    let under_way: Vec<_> = requests.iter().map(Request::start).collect();
    for (number, mut call) in under_way.into_iter().enumerate() {
        assert_eq!(call.finish().text(), format!("nonce-{number}"));
    }
    assert!(fixture.events().contains(&Event::Released { count: CALLS }));
    assert_eq!((fixture.received("tools/call").len(), fixture.starts().len()), (CALLS, 1));
}

#[test]
fn many_questions_at_once_each_get_their_own_answer() {
    let fixture = Fixture::new(Transport::Http, Era::Legacy);
    let nodes = Nodes::ready(json!({"mcpServers": {"fx": fixture.entry()}}));
    let ask = |number: usize| {
        let clients = on_each(&nodes, STREAMING[number % 2]);
        (number, be_asked(&clients[number % 3], &json!({})), clients[(number + 1) % 3].clone())
    };
    for (number, asked, client) in (0..30).map(ask).collect::<Vec<_>>().into_iter().rev() {
        let text = format!("nonce-{number}");
        assert_eq!(answers_in(&conclude(&client, asked, &text)), [accept(&text)]);
    }
}
