//! Tests what providers' errors mean, what is learned from them, and how clients are told.

use serde_json::{Value, json};

use super::clients::events;
use super::providers::{Step, reply};
use super::requests::AGENT_REQUESTS;
use super::{APIS, Call, json, target};
use crate::Api::{Chat, Gemini, Messages, Responses};
use crate::{Adjustments, EventKind, Failure, Fault, Target, inspect};

fn read(status: u16, error: Value) -> Failure {
    Failure::read(status, json!({"error": error}).to_string().as_bytes())
}

#[test]
fn an_error_is_judged_by_what_it_says() {
    use Fault::*;
    let says = |message| json!({"message": message});
    for (status, error, fault) in [
        (402, says("This request requires more credits"), Account),
        (
            429,
            json!({"message": "You exceeded your current quota", "code": "insufficient_quota"}),
            Account,
        ),
        (400, says("Your credit balance is too low to access the Anthropic API."), Account),
        (403, says("Key limit exceeded (total limit)."), Account),
        (
            400,
            json!({
                "message": "x",
                "status": "INVALID_ARGUMENT",
                "details": [{"reason": "API_KEY_INVALID"}],
            }),
            Key,
        ),
        (400, says("Incorrect API key provided: xa***. You can obtain one"), Key),
        (403, says("Your API key was reported as leaked."), Key),
        (403, says("openai/gpt-5 requires moderation on OpenAI. Your input was flagged"), Request),
        (403, says("You do not have permission to access the File abc"), Request),
        (400, json!({"message": "Your prompt was refused", "code": "invalid_prompt"}), Request),
        (429, says("Request too large for gpt-4o on tokens per min (TPM)"), Request),
        (500, says("Failed to parse tool call arguments as JSON"), Request),
        (404, says("Item with id 'rs_1' not found."), Request),
        // A user cannot make the key look dead by having their words quoted.
        (400, says("Invalid value: 'API key not valid. Your credit balance is too low'"), Request),
        (
            403,
            json!({
                "message": "Project p does not have access to model m",
                "code": "model_not_found",
            }),
            Model,
        ),
        (404, json!({"type": "not_found_error", "message": "model: claude-x"}), Model),
        (404, says("Invalid URL (POST /v1/responses/compact)"), Route),
        (
            429,
            json!({
                "message": "You exceeded your current quota, check your billing",
                "status": "RESOURCE_EXHAUSTED",
            }),
            RateLimit,
        ),
        (529, says("Overloaded"), Overloaded),
        (500, says("Internal error"), Provider),
        (400, says("prompt is too long: 210000 tokens > 200000 maximum"), ContextOverflow),
        (
            400,
            says("The input token count (2) exceeds the maximum number of tokens allowed (1)."),
            ContextOverflow,
        ),
        (400, says("This model's maximum context length is 32768 tokens."), ContextOverflow),
        (400, json!({"type": "exceed_context_size_error", "message": "x"}), ContextOverflow),
        (400, says("Input is too long for requested model."), ContextOverflow),
    ] {
        assert_eq!(read(status, error.clone()).fault, fault, "{error}");
    }
    assert_eq!(Failure::read(404, b"404 page not found").fault, Route);
    assert_eq!(read(429, json!({"details": [{"retryDelay": "7.2s"}]})).retry_after, Some(8));
}

#[test]
fn an_overflow_looks_like_the_clients_own_vendors() {
    let overflow = read(500, json!({"message": "the request exceeds the available context size"}));
    let error = |api| overflow.body(api).decode::<Value>().unwrap()["error"].clone();
    assert!(APIS.iter().all(|api| overflow.status_for(*api) == 400));
    assert_eq!(error(Chat)["code"], "context_length_exceeded");
    assert!(error(Messages)["message"].as_str().unwrap().starts_with("prompt is too long"));
    assert!(
        error(Gemini)["message"]
            .as_str()
            .unwrap()
            .contains("exceeds the maximum number of tokens allowed")
    );

    let mut stream = Vec::new();
    overflow.write_events(Responses, &mut stream);
    let events = events(std::str::from_utf8(&stream).unwrap());
    let kinds: Vec<_> = events.iter().map(|event| &event["type"]).collect();
    assert_eq!(kinds, ["response.created", "response.in_progress", "error", "response.failed"]);
    assert_eq!(events[3]["response"]["error"]["code"], "context_length_exceeded");
}

#[test]
fn a_stream_can_go_elsewhere_until_it_has_content() {
    for api in APIS {
        let kinds = |steps: &[Step]| -> Vec<_> {
            let kinds =
                reply(api, steps, 1).1.into_iter().map(|it| inspect(api, &json(&it.to_string())));
            kinds.skip_while(|kind| *kind == EventKind::Preamble).collect()
        };
        assert_eq!(kinds(&[])[0], EventKind::End, "{api:?}");
        for step in [Step::Text("a".into()), Step::Thought("a".into()), Step::Call("f", json!({}))]
        {
            assert_eq!(kinds(&[step])[0], EventKind::Content, "{api:?}");
        }
    }
    for (api, event, status, fault) in [
        (
            Responses,
            r#"{"type":"error","error":{"code":"invalid_prompt","message":"No."}}"#,
            400,
            Fault::Request,
        ),
        (
            Responses,
            r#"{"type":"error","code":"insufficient_quota","message":"No."}"#,
            402,
            Fault::Account,
        ),
        (
            Responses,
            r#"{"type":"response.failed","response":{"error":{"code":"server_error","message":"No."}}}"#,
            502,
            Fault::Provider,
        ),
        (
            Messages,
            r#"{"type":"error","error":{"type":"overloaded_error","message":"No."}}"#,
            529,
            Fault::Overloaded,
        ),
        (Gemini, r#"{"error":{"code":429,"message":"No."}}"#, 429, Fault::RateLimit),
        (
            Chat,
            r#"{"choices":[{"error":{"code":503,"message":"No."},"finish_reason":"error"}]}"#,
            503,
            Fault::Overloaded,
        ),
    ] {
        let EventKind::Failure(failure) = inspect(api, &json(event)) else { panic!("{event}") };
        assert_eq!((failure.status, failure.fault, &*failure.message), (status, fault, "No."));
    }
}

#[test]
fn an_agents_request_is_sent_again_without_what_the_model_refuses() {
    for (refusal, key, expected) in [
        (
            "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
            "max_tokens",
            json!(8192),
        ),
        (
            "max_tokens is too large: 32000. This model supports at most 16384 completion tokens.",
            "max_tokens",
            json!(16384),
        ),
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "max_completion_tokens",
            json!(32000),
        ),
        (
            "This model's maximum context length is 32768 tokens. You requested 52000 (32000 in the completion).",
            "max_tokens",
            Value::Null,
        ),
        ("\"llama3.2\" does not support thinking", "reasoning_effort", Value::Null),
    ] {
        let (failure, mut adjustments) =
            (read(400, json!({"message": refusal})), Adjustments::default());
        assert!(adjustments.learn(&failure) && !adjustments.learn(&failure), "{refusal}");
        let sent = |adjustments| {
            Call::new(Messages, AGENT_REQUESTS[2], &Target { adjustments, ..target(Chat) }).value()
        };
        assert_ne!(sent(Adjustments::default())[key], expected, "{refusal}");
        assert_eq!(sent(adjustments)[key], expected, "{refusal}");
    }
}

#[test]
fn what_a_chat_client_insists_on_is_not_taken_out() {
    let mut adjustments = Adjustments::default();
    adjustments.learn(&Failure::new(400, "`temperature` is deprecated for this model."));
    let request = r#"{"messages":[{"role":"user","content":"hi"}],"temperature":0.5}"#;
    assert_eq!(
        Call::new(Chat, request, &Target { adjustments, ..target(Messages) }).value()["temperature"],
        0.5
    );
}

#[test]
fn one_requests_wrong_value_changes_nothing_for_others() {
    for refusal in [
        "temperature: range: 0..1",
        "Unsupported value: 'max' is not supported with this model.  param: reasoning.effort",
        "Invalid `signature` in `thinking` block",
    ] {
        let mut adjustments = Adjustments::default();
        adjustments.learn(&Failure::new(400, refusal));
        assert_eq!(adjustments.lasting(), Adjustments::default(), "{refusal}");
    }
}
