//! Tests that nothing is lost between stdio and the gateway.

use super::*;

fn in_every_pair_of_eras(test: impl Fn(&TestEnv, &mut Bridge) + Sync) {
    each(ERAS.map(|era| STREAMING.map(|kind| (kind, era))).concat(), |(kind, era)| {
        let test_env = TestEnv::on_a_pipe(era);
        test(&test_env, &mut Bridge::connect(&test_env.gateway, &test_env.gateway.url(), kind));
    });
}

#[test]
fn requests_run_side_by_side() {
    const CALLS: usize = 50;
    in_every_pair_of_eras(|_, bridge| {
        for id in (0..CALLS).map(|id| id.to_string()) {
            bridge.start(&id, "fx_barrier", json!({"count": CALLS, "text": id}));
        }
        let responses = bridge.finish();
        assert_eq!(responses.len(), CALLS);
        responses.iter().for_each(|response| assert_eq!(response["id"], text(response)));
    });
}

#[test]
fn progress_questions_and_updates_arrive_while_calls_are_open() {
    in_every_pair_of_eras(|test_env, bridge| {
        bridge.start("slow", "fx_progress", json!({"steps": 1, "endGate": "go"}));
        assert_eq!(bridge.next()["params"]["progressToken"], "slow");
        test_env.fixture.open_gate("go");
        assert_eq!(bridge.next()["id"], "slow");

        bridge.start("ask", "fx_ask", json!({}));
        let asked = bridge.next();
        if let Some(questions) = asked["result"]["inputRequests"].as_object() {
            let answers: Value = questions.keys().map(|key| (key.clone(), accept("yes"))).collect();
            let state = &asked["result"]["requestState"];
            let params =
                json!({"name": "fx_ask", "inputResponses": answers, "requestState": state});
            bridge.request("again", "tools/call", params);
        } else {
            bridge.send(json!({"id": asked["id"], "result": accept("yes")}));
        }
        assert_eq!(answers_in(&bridge.next()), [accept("yes")]);

        bridge.subscribe();
        test_env.client("bob", Kind::Bare).call("fx_announce", json!({"uri": README})).result();
        assert_eq!(bridge.next()["method"], UPDATED);
        assert_eq!(bridge.finish(), [Value::Null; 0]);
    });
}

#[test]
fn a_cancellation_reaches_the_server_and_nothing_more_is_said_of_the_call() {
    in_every_pair_of_eras(|test_env, bridge| {
        bridge.start("kept", "fx_echo", json!({"gate": "go", "text": "kept"}));
        bridge.start("dropped", "fx_hang", json!({}));
        test_env.fixture.wait_for(2, "tools/call");
        bridge
            .send(json!({"method": "notifications/cancelled", "params": {"requestId": "dropped"}}));
        assert_eq!(test_env.wait_for_cancelled_call()["params"]["name"], "hang");
        test_env.fixture.open_gate("go");
        assert_eq!(bridge.finish().iter().map(text).collect::<Vec<_>>(), ["kept"]);
    });
}

#[test]
fn arguments_are_mirrored_whether_or_not_the_client_has_listed_the_tools() {
    avoid_end_of(DAY);
    each([true, false], |lists_first| {
        let test_env = TestEnv::on_a_pipe(Era::Modern);
        let mut bridge = Bridge::connect(&test_env.gateway, &test_env.gateway.url(), Kind::Modern);
        if lists_first {
            bridge.ask("tools/list", json!({}));
        }
        for region in ["west", " é"] {
            bridge.start("call", "fx_regional", json!({"region": region}));
            assert_eq!(text(&bridge.next()), region);
        }
        assert_eq!(test_env.fixture.received("tools/call").len(), 2);
        if lists_first {
            assert_eq!(test_env.gateway.usage()["users"]["alice"]["requestsToday"], 3);
        }
        let read = bridge.ask("resources/read", json!({"uri": "fixture://notes/é"}));
        assert!(read["result"].is_object(), "{read}");
    });
}

#[test]
fn a_script_piped_in_whole_is_answered_and_then_its_session_is_ended() {
    let test_env = TestEnv::new(Fixture::stdio(Script::default()), json!({"isolation": "session"}));
    let mut command = command(&test_env.gateway, &test_env.gateway.url(), "alice");
    let mut bridge = Bridge::spawn(&mut command, Kind::Legacy);
    bridge.request(0, "initialize", json!({"capabilities": all_capabilities()}));
    bridge.send(json!({"method": "notifications/initialized"}));
    bridge.start("who", "fx_whoami", json!({"gate": "go"}));
    bridge.start("ask", "fx_ask", json!({}));
    bridge.close_input();

    assert_eq!(bridge.next()["id"], 0);
    assert_fails(&bridge.until("id", "ask"), "the client has left");
    test_env.fixture.open_gate("go");
    let [who] = &bridge.finish()[..] else { panic!("expected one more reply") };
    let pid = serde_json::from_value(who["result"]["structuredContent"]["pid"].clone()).unwrap();
    eventually("the session's process ends", || !test_env.fixture.is_alive(pid));
}

#[test]
fn sigterm_ends_the_session_without_waiting_for_its_calls() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let mut bridge = Bridge::connect(&test_env.gateway, &test_env.gateway.url(), Kind::Legacy);
    bridge.subscribe();
    bridge.start("endless", "fx_hang", json!({}));
    test_env.fixture.wait_for(1, "tools/call");
    signal(bridge.process.id(), Signal::TERM);
    test_env.fixture.wait_for(1, "resources/unsubscribe");
    bridge.finish();
}

#[test]
fn odd_lines_are_answered_as_a_server_would_and_stop_nothing() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let mut bridge = Bridge::connect(&test_env.gateway, &test_env.gateway.url(), Kind::Legacy);
    let ping = |id: usize| json!({"jsonrpc": "2.0", "id": id, "method": "ping"});
    bridge.write("\r\n \nnot json\n");
    assert_eq!(bridge.next()["error"]["code"], -32700);
    bridge.write("[]\n");
    assert_eq!(bridge.next()["error"]["code"], -32600);
    bridge.write(&format!("\u{feff}{}\r\n", json!([ping(1), ping(2)])));
    assert_eq!(bridge.next().as_array().map(Vec::len), Some(2));

    bridge.write(&format!("{}\n", (0..101).map(ping).collect::<Value>()));
    let refusals = bridge.next();
    (0..101).for_each(|id| assert_eq!(refusals[id]["id"], id));
    assert_fails(&refusals[100], "100");

    bridge.write(&ping(7).to_string());
    assert_eq!(bridge.finish(), [json!({"jsonrpc": "2.0", "id": 7, "result": {}})]);
}
