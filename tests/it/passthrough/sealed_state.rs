//! Tests that the `requestState` that a modern client carries is good for that user and that call alone.

use super::test_env::*;
use crate::support::*;

/// Returns Alice's call, and its input-required result.
fn asked(test_env: &TestEnv) -> (Request, Value) {
    let call = test_env.client("alice", Kind::Modern).call_request("fx_ask", json!({}));
    let result = call.send().result();
    assert!(result["requestState"].is_string(), "{result}");
    (call, result)
}

/// Checks that each forgery is refused before the server hears of it, and spoils nothing.
fn assert_refused(forge: impl Fn(&TestEnv, Request) -> Vec<Request> + Sync) {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        let (call, result) = asked(&test_env);
        for forgery in forge(&test_env, returning(&call, &result, |_| accept("forged"))) {
            assert_eq!(forgery.send().error()["code"], -32602, "{}", forgery.text());
        }
        let last = returning(&call, &result, |_| accept("own")).send().json();
        assert_eq!(answers_in(&last), [accept("own")]);
        assert!(test_env.fixture.traffic().iter().all(|it| !it.text.contains("forged")));
    });
}

#[test]
fn an_altered_state_is_refused() {
    assert_refused(|_, request| {
        let message: Value = serde_json::from_str(&request.text()).unwrap();
        let state = message["params"]["requestState"].as_str().unwrap();
        let (front, back) = state.split_at(state.len() / 2);
        let flipped =
            format!("{front}{}{}", if back.starts_with('A') { 'B' } else { 'A' }, &back[1..]);
        let with =
            |state| request.clone().edit(|message| message["params"]["requestState"] = state);
        [json!(flipped), json!(front), json!(""), json!(7)].map(with).into()
    });
}

#[test]
fn another_users_state_is_refused() {
    assert_refused(|_, request| vec![request.key(&key_of("bob"))]);
}

#[test]
fn a_state_is_refused_for_another_tool_or_method() {
    assert_refused(|_, request| {
        let redirect = |(method, name): (&str, &str)| {
            let request = request.clone().header("mcp-method", method).header("mcp-name", name);
            request.edit(|message| {
                *message = message.take().with(json!({"method": method, "params": {"name": name}}));
            })
        };
        [("tools/call", "fx_echo"), ("prompts/get", "fx_greet")].map(redirect).into()
    });
}

#[test]
fn a_session_id_is_no_state() {
    assert_refused(|test_env, request| {
        let session = test_env.client("alice", Kind::Legacy).session;
        vec![request.edit(|message| message["params"]["requestState"] = json!(session))]
    });
}

#[test]
fn a_state_is_refused_by_another_server_with_the_same_tool() {
    each(ERAS, |era| {
        let [one, two] = [(); 2].map(|()| Fixture::new(Transport::Stdio, era));
        let gateway =
            Gateway::ready(json!({"mcpServers": {"one": one.entry(), "two": two.entry()}}));
        let [first, second] = ["/mcp/one", "/mcp/two"].map(|path| {
            let caller = gateway.admin().at(path).capabilities(all_capabilities());
            caller.connect(Kind::Modern).call_request("ask", json!({}))
        });
        let moved = returning(&second, &first.send().result(), |_| accept("yes"));
        assert_eq!(moved.send().error()["code"], -32602);
        assert_eq!(two.received("tools/call"), []);
    });
}

#[test]
fn the_state_of_a_parked_call_works_once() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let call = test_env.client("alice", Kind::Modern).call_request("fx_ask", json!({"rounds": 2}));
    let first_return = returning(&call, &call.send().result(), |_| accept("one"));
    let second_return = returning(&call, &first_return.send().result(), |_| accept("two"));
    assert_eq!(first_return.send().error()["code"], -32602);
    assert_eq!(answers_in(&second_return.send().json()), [accept("one"), accept("two")]);
    assert_eq!(second_return.send().error()["code"], -32602);
    assert_eq!(test_env.fixture.received("tools/call").len(), 1);
}

#[test]
fn the_state_of_a_parked_call_expires_with_the_call() {
    let test_env =
        TestEnv::new(Fixture::stdio(Script::default()), json!({"timeouts": {"call": "2s"}}));
    let (call, result) = asked(&test_env);
    test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    assert_eq!(returning(&call, &result, |_| accept("late")).send().error()["code"], -32602);
}

#[test]
fn a_modern_servers_state_holds_nothing_in_the_gateway_and_so_survives_its_restart() {
    let mut test_env = TestEnv::on_a_pipe(Era::Modern);
    let (_, result) = asked(&test_env);
    test_env.gateway.wait_for_server("fx", |server| server["inFlight"] == 0);
    test_env.gateway.relaunch(Signal::TERM);
    let call = test_env.client("alice", Kind::Modern).call_request("fx_ask", json!({}));
    let last = returning(&call, &result, |_| accept("yes")).send().json();
    assert_eq!(answers_in(&last), [accept("yes")]);
}
