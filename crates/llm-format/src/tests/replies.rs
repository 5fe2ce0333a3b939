//! Tests what each provider's replies and streams become for an OpenAI client.

use greenroom_protocol::Json;
use serde_json::{Value, json};

use super::{assert_json, json, meta};
use crate::ApiFormat::{self, Anthropic, Gemini};
use crate::chat::{self, StreamTranslator};

/// The events of one streamed answer from Anthropic.
pub const ANTHROPIC_EVENTS: &str = r#"[
  {"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"cache_creation_input_tokens":30,"output_tokens":1}}},
  {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}},
  {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"Let me see."}},
  {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"c2ln+/=="}},
  {"type":"content_block_stop","index":0},
  {"type":"content_block_start","index":1,"content_block":{"type":"redacted_thinking","data":"xyz"}},
  {"type":"content_block_stop","index":1},
  {"type":"content_block_start","index":2,"content_block":{"type":"text","text":"Looking."}},
  {"type":"content_block_stop","index":2},
  {"type":"ping"},
  {"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"toolu_1","name":"find","input":{}}},
  {"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"{\"z\":"}},
  {"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"1}"}},
  {"type":"content_block_stop","index":3},
  {"type":"content_block_start","index":4,"content_block":{"type":"tool_use","id":"toolu_2","name":"now","input":{}}},
  {"type":"content_block_delta","index":4,"delta":{"type":"input_json_delta","partial_json":""}},
  {"type":"content_block_stop","index":4},
  {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":40}},
  {"type":"message_stop"}]"#;

/// The events of one streamed answer from Gemini.
pub const GEMINI_EVENTS: &str = r#"[
  {"candidates":[{"content":{"parts":[{"text":"Let me see.","thought":true}]}}],"usageMetadata":{"promptTokenCount":30}},
  {"candidates":[{"content":{"parts":[{"functionCall":{"id":"g1","name":"find","args":{"z":1}},"thoughtSignature":"c2ln+/=="}]}}]},
  {"candidates":[{"content":{"parts":[{"functionCall":{"name":"now"}}]},"finishReason":"STOP"}],
   "usageMetadata":{"promptTokenCount":30,"cachedContentTokenCount":20,"candidatesTokenCount":5,"thoughtsTokenCount":7}}]"#;

/// Returns the chunks that a client gets for a provider's events.
pub fn stream(from: ApiFormat, events: &[Json], include_usage: bool) -> Vec<Json> {
    let mut chunks = StreamTranslator::new(from, meta(), include_usage);
    let mut all: Vec<Json> = events.iter().flat_map(|event| chunks.push(event)).collect();
    all.extend(chunks.finish());
    all
}

/// Returns the choice that a client puts together from chunks.
pub fn gather(chunks: &[Json]) -> Value {
    fn append(text: &mut Value, more: &Value) {
        if let Some(more) = more.as_str() {
            *text = json!([text.as_str().unwrap_or(""), more].concat());
        }
    }
    let mut whole = json!({"index": 0, "message": {}});
    let mut calls: Vec<Value> = Vec::new();
    for chunk in chunks {
        let choice = &chunk.decode::<Value>().unwrap()["choices"][0];
        append(&mut whole["finish_reason"], &choice["finish_reason"]);
        for (key, more) in choice["delta"].as_object().into_iter().flatten() {
            append(&mut whole["message"][key], more);
        }
        for call in choice["delta"]["tool_calls"].as_array().into_iter().flatten() {
            let index = call["index"].as_u64().unwrap() as usize;
            if index == calls.len() {
                calls.push(json!({"id": call["id"], "type": call["type"]}));
            }
            for key in ["name", "arguments"] {
                append(&mut calls[index]["function"][key], &call["function"][key]);
            }
            whole["message"]["tool_calls"] = json!(calls);
        }
    }
    whole
}

/// Returns the turns sent to `to`, when a client returns only the standard fields of a streamed
/// answer.
fn second_turn(from: ApiFormat, events: &str, to: ApiFormat) -> Vec<Json> {
    let choice = gather(&stream(from, &json(events).items().unwrap(), false));
    assert_eq!(choice["finish_reason"], "tool_calls");
    assert_eq!(choice["message"]["reasoning_content"], "Let me see.");
    let calls = &choice["message"]["tool_calls"];
    let body = json!({"messages": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": choice["message"]["content"], "tool_calls": calls},
        {"role": "tool", "tool_call_id": calls[0]["id"], "content": "a"},
        {"role": "tool", "tool_call_id": calls[1]["id"], "content": "b"},
    ]});
    let request = chat::request(to, &Json::of(&body).object().unwrap(), "m").unwrap();
    request.at(&[if to == Gemini { "contents" } else { "messages" }]).unwrap().items().unwrap()
}

#[test]
fn anthropic_gets_its_thinking_back() {
    let turns = second_turn(Anthropic, ANTHROPIC_EVENTS, Anthropic);
    assert_json(
        &turns[1],
        r#"{"role":"assistant","content":[
        {"type":"thinking","thinking":"Let me see.","signature":"c2ln+/=="},
        {"type":"redacted_thinking","data":"xyz"},
        {"type":"text","text":"Looking."},
        {"type":"tool_use","id":"toolu_1","name":"find","input":{"z":1}},
        {"type":"tool_use","id":"toolu_2","name":"now","input":{}}]}"#,
    );
    assert!(turns[2].text().contains(r#""tool_use_id":"toolu_1","#));
}

#[test]
fn gemini_gets_its_signature_and_ids_back() {
    assert_json(
        &Json::array(&second_turn(Gemini, GEMINI_EVENTS, Gemini)[1..]),
        r#"[{"role":"model","parts":[
          {"functionCall":{"id":"g1","name":"find","args":{"z":1}},"thoughtSignature":"c2ln+/=="},
          {"functionCall":{"name":"now","args":{}}}]},
        {"role":"user","parts":[
          {"functionResponse":{"id":"g1","name":"find","response":{"output":"a"}}},
          {"functionResponse":{"name":"now","response":{"output":"b"}}}]}]"#,
    );
}

#[test]
fn a_signature_never_reaches_the_other_provider() {
    for (from, events, to) in
        [(Gemini, GEMINI_EVENTS, Anthropic), (Anthropic, ANTHROPIC_EVENTS, Gemini)]
    {
        let sent = Json::array(&second_turn(from, events, to));
        assert!(
            !sent.text().contains("c2ln") && !sent.text().contains("__sig_"),
            "{}",
            sent.text()
        );
    }
}

#[test]
fn usage_comes_last_and_only_when_asked_for() {
    let events = json(ANTHROPIC_EVENTS).items().unwrap();
    assert_json(
        stream(Anthropic, &events, true).last().unwrap(),
        r#"{"id":"chatcmpl-abc","object":"chat.completion.chunk","created":7,"model":"p/m","choices":[],
        "usage":{"prompt_tokens":60,"completion_tokens":40,"total_tokens":100,
          "prompt_tokens_details":{"cached_tokens":20,"cache_write_tokens":30}}}"#,
    );
    assert!(stream(Anthropic, &events, false).iter().all(|chunk| chunk.at(&["usage"]).is_none()));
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
        &chat::response(Gemini, &reply, &meta()).unwrap(),
        r#"{"id":"chatcmpl-abc","object":"chat.completion","created":7,"model":"p/m","choices":[
        {"index":0,"message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_abc_0_0","type":"function",
          "function":{"name":"f","arguments":"{\"z\":123456789012345678901234567890,\"a\":\"\\\\\\\" x\"}"}}]},"finish_reason":"tool_calls"},
        {"index":1,"message":{"role":"assistant","content":""},"finish_reason":"length"}],
        "usage":{"prompt_tokens":3,"completion_tokens":12,"total_tokens":15,
          "prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":7}}}"#,
    );
}

#[test]
fn a_blocked_prompt_is_filtered_and_a_failed_answer_is_an_error() {
    let blocked = json(r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#);
    assert_eq!(gather(&stream(Gemini, &[blocked], false))["finish_reason"], "content_filter");
    let failed = json(r#"{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}"#);
    assert!(chat::response(Gemini, &failed, &meta()).is_err());
    assert!(stream(Gemini, &[failed], false).last().unwrap().at(&["error", "message"]).is_some());
    for from in [Anthropic, Gemini] {
        assert!(chat::response(from, &Json::EMPTY, &meta()).is_err());
    }
}
