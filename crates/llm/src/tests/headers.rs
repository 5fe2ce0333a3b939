//! Tests which headers go up to a provider, and which come down.

use super::*;

const LITE: &str = "x-openai-internal-codex-responses-lite";

fn sent(harness: &Harness, name: &str) -> Option<String> {
    harness.last().headers.get(name).map(|value| value.to_str().unwrap().into())
}

#[test]
fn an_agents_headers_go_to_its_own_api_and_its_session_to_any() {
    run(json!({"providers": {"p": {}, "q": speaking(Api::Gemini)}}), answer, async |harness| {
        for (model, is_own) in [("p/m", true), ("q/m", false)] {
            let names =
                [LITE, "x-codex-turn-state", "thread-id", "session-id", "x-claude-code-session-id"];
            let call = Call::new(Api::Responses, model, true);
            harness.send(names.into_iter().fold(call, |call, name| call.header(name, "1"))).await;
            assert_eq!(
                names.map(|name| sent(harness, name).is_some()),
                [is_own, is_own, is_own, true, true]
            );
        }
    });
}

#[test]
fn no_header_goes_up_that_holds_a_key_chooses_the_account_or_hides_the_usage() {
    let configured = json!({"x-session-id": "fixed", "openai-beta": "a"});
    run(json!({"providers": {"p": {"headers": configured}}}), answer, async |harness| {
        let key = key_of("alice");
        let headers = [
            ("openai-organization", "org-other", None),
            ("cookie", "a=b", None),
            ("session-id", key.as_str(), None),
            ("x-codex-exclude", "tools,usage", None),
            (
                "x-codex-exclude-stream-fields",
                "delta.sequence_number",
                Some("delta.sequence_number"),
            ),
            ("x-session-id", "mine", Some("fixed")),
            ("openai-beta", "b", Some("a,b")),
        ];
        let call = Call::new(Api::Responses, "m", false);
        harness
            .send(headers.iter().fold(call, |call, (name, value, _)| call.header(name, value)))
            .await;
        for (name, _, expected) in headers {
            assert_eq!(sent(harness, name).as_deref(), expected, "{name}");
        }
    });
}

#[test]
fn a_providers_advice_and_request_id_come_down_with_answers_and_errors() {
    const PASSED: [(&str, &str); 4] = [
        ("x-should-retry", "false"),
        ("x-ratelimit-remaining-tokens", "5"),
        ("anthropic-ratelimit-requests-limit", "50"),
        ("x-codex-turn-state", "turn-1"),
    ];
    let script = |request: &Received| {
        let reply =
            if request.body["user"] == "unlucky" { error(500, "Broken") } else { answer(request) };
        let others = [
            ("x-request-id", "req_1"),
            ("set-cookie", "a=b"),
            ("openai-organization", "acme"),
            ("x-codex-note", PROVIDER_KEY),
        ];
        with_headers(with_headers(reply, &PASSED), &others)
    };
    run(json!({"retry": {"attempts": 2}}), script, async |harness| {
        for (stream, user) in [(false, "lucky"), (true, "lucky"), (true, "unlucky")] {
            let reply = harness
                .send(Call::new(Api::Responses, "m", stream).with(json!({"user": user})))
                .await;
            assert_eq!(PASSED.map(|(name, _)| (name, reply.header(name).unwrap())), PASSED);
            let names = [
                "greenroom-provider-request-id",
                "request-id",
                "x-codex-note",
                "set-cookie",
                "openai-organization",
            ];
            assert_eq!(
                names.map(|name| reply.header(name)),
                [Some("req_1"), Some("req_1"), Some("***"), None, None]
            );
            assert_eq!(reply.headers.get_all("x-should-retry").count(), 1);
        }
        assert_eq!(harness.received.borrow().len(), 3);
    });
}

#[test]
fn what_a_target_is_not_sent_is_named() {
    let providers = json!({"own": speaking(Api::Messages), "other": speaking(Api::Gemini)});
    run(json!({"providers": providers}), answer, async |harness| {
        let extras = json!({"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}});
        let call = |model, stream| {
            Call::new(Api::Messages, model, stream)
                .with(extras.clone())
                .header("anthropic-beta", "x")
        };
        for stream in [false, true] {
            assert_eq!(harness.send(call("own/m", stream)).await.header("greenroom-dropped"), None);
            let reply = harness.send(call("other/m", stream)).await;
            assert_eq!(
                reply.header("greenroom-dropped"),
                Some("context_management, anthropic-beta")
            );
            assert_eq!(sent(harness, "anthropic-beta"), None);
        }
    });
}
