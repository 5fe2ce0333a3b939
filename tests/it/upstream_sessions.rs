//! Tests the sessions that the gateway holds with HTTP servers: whose they are, and how they are renewed.

use crate::support::*;

/// Returns each caller's count. The server counts per session, so the counts show who shares one.
fn counts(gateway: &Gateway) -> [String; 4] {
    [("alice", Kind::Legacy), ("bob", Kind::Legacy), ("alice", Kind::Modern), ("bob", Kind::Bare)]
        .map(|(name, kind)| gateway.user(name).connect(kind).call("fx_count", json!({})).text())
}

#[test]
fn by_default_users_share_a_process_but_never_an_http_session() {
    let (apart, together) = (["1", "1", "2", "2"], ["1", "2", "3", "4"]);
    let cases = [
        (Transport::Http, json!({}), apart),
        (Transport::Sse, json!({}), apart),
        (Transport::Stdio, json!({}), together),
        (Transport::Http, json!({"isolation": "shared"}), together),
        (Transport::Stdio, json!({"isolation": "user"}), apart),
    ];
    each(cases, |(transport, more, expected)| {
        let fixture = Fixture::new(transport, Era::Legacy);
        assert_eq!(counts(&Gateway::for_two_users(fixture.entry().with(more))), expected);
    });
}

#[test]
fn a_users_concurrent_first_calls_open_one_session() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    let before = fixture.received("initialize").len();
    let request = gateway.user("alice").connect(Kind::Bare).call_request("fx_echo", json!({}));
    for mut call in [(); 30].map(|()| request.start()) {
        call.finish().result();
    }
    assert_eq!(fixture.received("initialize").len(), before + 1);
}

#[test]
fn a_server_without_sessions_is_not_greeted_once_per_user() {
    let fixture = Fixture::http(Script::default().quirk(Quirk::Sessionless));
    counts(&Gateway::for_two_users(fixture.entry()));
    assert_eq!(fixture.received("initialize").len(), 1);
}

#[test]
fn a_forgotten_session_is_renewed_and_the_call_runs_once() {
    let cases = [
        (DeadSession::NotFound, RefusalId::Null),
        (DeadSession::BadRequestJson, RefusalId::Null),
        (DeadSession::BadRequestJson, RefusalId::Text),
        (DeadSession::BadRequestText, RefusalId::Null),
        (DeadSession::OkWithError, RefusalId::Null),
        (DeadSession::OkWithError, RefusalId::Absent),
        (DeadSession::OkWithError, RefusalId::TheRequests),
    ];
    each(cases, |(dead_session, refusal_id)| {
        let fixture = Fixture::http(Script { dead_session, refusal_id, ..Script::default() });
        let gateway = Gateway::for_two_users(fixture.entry().with(json!({"healthCheck": "0s"})));
        let client = gateway.user("alice").connect(Kind::Legacy);
        for _ in 0..3 {
            assert_eq!(client.call("fx_count", json!({})).text(), "1");
            assert_eq!(client.call("fx_count", json!({})).text(), "2");
            fixture.rescript(|script| script.session_epoch += 1);
        }
    });
}

#[test]
fn calls_that_find_their_session_dead_together_renew_it_once() {
    let fixture = Fixture::http(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry().with(json!({"healthCheck": "0s"})));
    let request = gateway.user("alice").connect(Kind::Bare).call_request("fx_count", json!({}));
    request.send().result();
    fixture.rescript(|script| script.session_epoch += 1);
    let mut counts: [usize; 20] =
        [(); 20].map(|()| request.start()).map(|mut call| call.finish().text().parse().unwrap());
    counts.sort();
    assert_eq!(counts, std::array::from_fn(|index| index + 1));
}

#[test]
fn a_refusal_that_only_looks_like_a_dead_session_is_not_resent() {
    let lookalike = Fault::Error { code: -32000, message: "No valid session ID provided".into() };
    each([(lookalike, -32000), (Fault::status(400), -32603)], |(fault, code)| {
        let fixture = Fixture::http(Script::default());
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Bare);
        assert_eq!(client.call("fx_count", json!({})).text(), "1");
        client.call("fx_fault", json!(fault)).assert_error(200, code);
        assert_eq!(client.call("fx_count", json!({})).text(), "2");
        assert_eq!(fixture.received("tools/call").len(), 3);
    });
}

#[test]
fn a_server_that_answers_every_call_with_404_is_not_chased_for_ever() {
    let fixture = Fixture::http(Script::default().fault("tools/call", Fault::status(404)));
    let gateway = Gateway::serving(&fixture);
    gateway.client(Kind::Bare).call("fx_echo", json!({})).assert_error(200, -32603);
    assert!(fixture.received("tools/call").len() <= 4);
}

#[test]
fn a_server_that_goes_away_and_returns_is_used_again() {
    each(REMOTE_KINDS, |(transport, era)| {
        let mut fixture = Fixture::new(transport, era);
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Legacy);
        let mut in_flight = client.call_request("fx_hang", json!({})).start();
        fixture.wait_for(1, "tools/call");

        fixture.stop_listening();
        in_flight.finish().assert_error(200, -32603).assert_says("fx");
        client.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("fx");

        fixture.listen();
        eventually("the server is used again", || client.call("fx_echo", json!({})).has_result());
        gateway.wait_for_state("fx", "ready");
        assert_eq!(
            fixture.received("tools/call").iter().filter(|it| it.text.contains("hang")).count(),
            1
        );
    });
}

#[test]
fn a_call_whose_session_dies_after_it_has_begun_is_not_resent() {
    let refusal = r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32000,"message":"Closed"}}"#;
    let progress = r#"{"method":"notifications/progress","params":{"progressToken":$ID}}"#;
    let cases = [
        ("text/event-stream", format!("data: {progress}\n\ndata: {refusal}\n\n")),
        ("text/event-stream", format!("data: {refusal}\n\n")),
        ("application/json", format!("[{progress},{refusal}]")),
    ];
    each(cases, |(media_type, body)| {
        let fixture = Fixture::http(Script::default());
        let gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Bare);
        client.assert_echoes("fx_echo");
        fixture.set_script(&Script::default().fault("tools/list", Fault::raw(refusal)));
        let headers = vec![("content-type".into(), media_type.into())];
        let dying = Fault::Http { status: 200, headers, body };
        client.call("fx_fault", json!(dying)).assert_error(200, -32000);
        assert_eq!(fixture.received("tools/call").len(), 2);
    });
}

#[test]
fn a_standalone_stream_that_is_refused_for_now_is_asked_for_again() {
    each([408, 409, 429], |status| {
        let fixture = Fixture::http(Script::default().fault("GET", Fault::status(status)));
        let _gateway = Gateway::serving(&fixture);
        eventually("a GET is refused", || fixture.traffic().iter().any(|it| it.verb == "GET"));
        fixture.set_script(&Script::default());
        fixture.wait_for_event(|event| *event == Event::Listening);
    });
}
