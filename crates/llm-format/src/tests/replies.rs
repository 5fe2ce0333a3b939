//! Tests the replies of untidy providers, and those that only some APIs can express.

use greenroom_protocol::Json;
use serde_json::{Value, json};

use super::clients::{assemble, events, list, question};
use super::providers::{Step, reply};
use super::requests::AGENT_REQUESTS;
use super::{APIS, Call, assert_json, json, meta, target};
use crate::Api::{self, Chat, Gemini, Messages, Responses};

fn call(from: Api, to: Api) -> Call {
    Call::new(from, &question(from).to_string(), &target(to))
}

/// Returns the blocks that a client of messages gets for the deltas of a chat.
fn blocks(deltas: &[Value]) -> Value {
    let chunks: Vec<_> =
        deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    assemble(Messages, &call(Messages, Chat).stream(&chunks))["content"].clone()
}

#[test]
fn interleaved_calls_come_one_after_the_other() {
    let piece = |index, id, name, arguments| {
        json!({
            "tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}],
        })
    };
    let content = blocks(&[
        json!({"content": "\n\n"}),
        piece(0, "a", "find", r#"{"q":"#),
        piece(1, "b", "now", "{"),
        json!({"content": "Done."}),
        piece(0, "", "", "1}"),
        piece(1, "", "", "}"),
        piece(1, "a", "now", ""),
    ]);
    let used = |id: &Value, name, input| {
        json!({
            "type": "tool_use",
            "id": id,
            "name": name,
            "input": input,
        })
    };
    let [first, second] =
        [used(&json!("a"), "find", json!({"q": 1})), used(&json!("b"), "now", json!({}))];
    let third = used(&content[2]["id"], "now", json!({}));
    assert_eq!(content, json!([first, second, third, {"type": "text", "text": "Done."}]));
    assert_ne!(content[2]["id"], "a");
}

#[test]
fn a_stream_with_only_its_final_response_loses_nothing() {
    let (whole, events) =
        reply(Responses, &[Step::Text("a".into()), Step::Call("find", json!({"q": "b"}))], 9);
    let without = |unsent: &str| {
        events
            .iter()
            .filter(|it| !it["type"].as_str().unwrap().contains(unsent))
            .cloned()
            .collect::<Vec<_>>()
    };
    for events in [without("delta"), without(".done"), vec![events.last().unwrap().clone()]] {
        assert_eq!(
            assemble(Messages, &call(Messages, Responses).stream(&events)),
            call(Messages, Responses).whole(&whole)
        );
    }
}

#[test]
fn codex_gets_each_call_as_the_kind_that_it_declared() {
    let steps = [
        Step::Call("exec", json!({"input": "text(\"é\")\n"})),
        Step::Call("mcp__fx__echo", json!({})),
        Step::Call("tool_search", json!({"query": "q"})),
    ];
    for to in [Chat, Messages, Gemini] {
        let stream =
            Call::new(Responses, AGENT_REQUESTS[1], &target(to)).stream(&reply(to, &steps, 2).1);
        let mut output = list(&assemble(Responses, &stream)["output"]);
        output.retain_mut(|item| {
            item.as_object_mut()
                .unwrap()
                .retain(|key, _| !["id", "call_id", "status"].contains(&&**key));
            item["type"] != "reasoning"
        });
        let expected = json!([
            {"type": "custom_tool_call", "name": "exec", "namespace": "functions", "input": "text(\"é\")\n"},
            {"type": "function_call", "name": "echo", "namespace": "mcp__fx", "arguments": "{}"},
            {"type": "tool_search_call", "execution": "client", "arguments": {"query": "q"}},
        ]);
        assert_eq!(json!(output), expected);
    }
}

#[test]
fn a_call_that_was_cut_off_cannot_be_run() {
    let cut =
        json!({"id": "a", "function": {"name": "find", "arguments": r#"{"q":"rm -rf /tmp/x"#}});
    let whole = json!({"choices": [{"message": {"tool_calls": [cut]}, "finish_reason": "length"}]});
    let message = call(Messages, Chat).whole(&whole);
    assert_eq!(
        (&message["content"][0]["input"], &message["stop_reason"]),
        (&json!({}), &json!("max_tokens"))
    );
    let candidate = &call(Gemini, Chat).whole(&whole)["candidates"][0];
    assert_eq!(
        (&candidate["content"]["parts"], &candidate["finishReason"]),
        (&json!([{"text": ""}]), &json!("MAX_TOKENS"))
    );
    let response = call(Responses, Chat).whole(&whole);
    assert_eq!([&response["status"], &response["output"][0]["status"]], ["incomplete"; 2]);
}

#[test]
fn a_client_that_insists_on_one_call_gets_one() {
    let mut request = question(Chat);
    request["parallel_tool_calls"] = json!(false);
    let (_, events) =
        reply(Gemini, &[Step::Call("find", json!({"q": "a"})), Step::Call("now", json!({}))], 1);
    let whole =
        assemble(Chat, &Call::new(Chat, &request.to_string(), &target(Gemini)).stream(&events));
    let calls = list(&whole["choices"][0]["message"]["tool_calls"]);
    assert_eq!(
        calls.iter().map(|it| &it["function"]).collect::<Vec<_>>(),
        [&json!({"name": "find", "arguments": r#"{"q":"a"}"#})]
    );
}

#[test]
fn a_message_ends_with_its_text_and_not_with_a_signature() {
    let part = |part| json!({"candidates": [{"content": {"parts": [part]}}]});
    let events =
        [part(json!({"text": "Hello."})), part(json!({"text": "", "thoughtSignature": "s"}))];
    assert_eq!(
        assemble(Messages, &call(Messages, Gemini).stream(&events))["content"],
        json!([{"type": "text", "text": "Hello."}])
    );
}

#[test]
fn chat_has_usage_only_when_it_asks() {
    let request = r#"{"messages":[{"role":"user","content":"hi"}]}"#;
    let stream = Call::new(Chat, request, &target(Messages))
        .stream(&reply(Messages, &[Step::Text("a".into())], 1).1);
    assert!(
        events(&stream)
            .iter()
            .all(|chunk| chunk.get("usage").is_none() && chunk["choices"][0].is_object())
    );
}

#[test]
fn each_candidate_is_a_choice_and_arguments_keep_their_digits() {
    let reply = json(
        r#"{"candidates":[
        {"content":{"parts":[{"functionCall":{"name":"f","args":{ "z": 123456789012345678901234567890, "a": "\\\" x" }}}]},"finishReason":"STOP"},
        {"index":1,"finishReason":"MAX_TOKENS"}],
        "usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":5,"thoughtsTokenCount":7}}"#,
    );
    assert_json(
        &call(Chat, Gemini).reply.whole(&reply, &meta()).unwrap(),
        r#"{"id":"chatcmpl-abc","object":"chat.completion","created":7,"model":"p/m","choices":[
        {"index":0,"message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_abc_0_0","type":"function",
          "function":{"name":"f","arguments":"{\"z\":123456789012345678901234567890,\"a\":\"\\\\\\\" x\"}"}}]},"finish_reason":"tool_calls"},
        {"index":1,"message":{"role":"assistant","content":""},"finish_reason":"length"}],
        "usage":{"prompt_tokens":3,"completion_tokens":12,"total_tokens":15,
          "prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":7}}}"#,
    );
}

#[test]
fn a_blocked_prompt_is_a_refusal_and_a_failed_answer_is_a_failure() {
    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}});
    assert_eq!(call(Chat, Gemini).whole(&blocked)["choices"][0]["finish_reason"], "content_filter");
    assert_eq!(call(Messages, Gemini).whole(&blocked)["stop_reason"], "refusal");
    assert_eq!(
        call(Responses, Gemini).whole(&blocked)["incomplete_details"]["reason"],
        "content_filter"
    );
    let failed = json(r#"{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}"#);
    assert_eq!(
        call(Chat, Gemini).reply.stream(meta()).push(&failed, &mut Vec::new()).unwrap_err().status,
        502
    );
    for to in APIS {
        assert!(call(Chat, to).reply.whole(&Json::EMPTY, &meta()).is_err());
    }
}

#[test]
fn calls_with_neither_ids_nor_indexes_stay_apart() {
    let piece = |name, arguments| json!({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]});
    let content = blocks(&[
        piece("find", r#"{"q":"#),
        piece("find", "{}}"),
        piece("find", "{}"),
        piece("now", ""),
    ]);
    let calls: Vec<_> = list(&content).iter().map(|it| json!([it["name"], it["input"]])).collect();
    assert_eq!(json!(calls), json!([["find", {"q": {}}], ["find", {}], ["now", {}]]));
}

#[test]
fn broken_arguments_do_not_pass_for_none() {
    let broken = json!({"id": "a", "function": {"name": "find", "arguments": "{q"}});
    let whole = json!({"choices": [{"message": {"tool_calls": [broken]}}]});
    let message = call(Messages, Chat).whole(&whole);
    assert_eq!(message["content"][0]["input"], json!({"invalid_arguments": "{q"}));
}
