//! Tests what the meter counts for whole, abandoned and failed answers.

use super::json;
use crate::ApiFormat::{self, Anthropic, Gemini, OpenAi};
use crate::{StreamStatus, Tokens, UsageMeter};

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

/// The events of one streamed answer from OpenAI.
pub const OPENAI_EVENTS: &str = r#"[
  {"choices":[{"index":0,"delta":{"content":"twelve bytes"},"finish_reason":null}],"usage":null},
  {"choices":[{"index":1,"delta":{}}]},
  {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]},
  {"choices":[{"index":1,"delta":{},"finish_reason":"stop"}]},
  {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}]"#;

/// Returns the last status, the four counts and whether they are an estimate, after the first `seen`
/// events.
fn after(format: ApiFormat, events: &str, seen: usize) -> (StreamStatus, [u64; 4], bool) {
    let mut meter = UsageMeter::new(format, &[b' '; 400]);
    let events = json(events).items().unwrap();
    let status = events[..seen].iter().fold(StreamStatus::More, |_, event| meter.observe(event));
    let (Tokens { input, output, cache_read, cache_write }, estimated) = meter.tokens();
    (status, [input, output, cache_read, cache_write], estimated)
}

#[test]
fn a_complete_stream_is_charged_the_providers_figures() {
    assert_eq!(after(OpenAi, OPENAI_EVENTS, 5), (StreamStatus::Finished, [5, 2, 4, 0], false));
    assert_eq!(
        after(Anthropic, ANTHROPIC_EVENTS, 19),
        (StreamStatus::Last, [10, 40, 20, 30], false)
    );
    assert_eq!(after(Gemini, GEMINI_EVENTS, 3), (StreamStatus::Finished, [10, 12, 20, 0], false));
    let array = format!("[{GEMINI_EVENTS}]");
    assert_eq!(after(Gemini, &array, 1), (StreamStatus::Finished, [10, 12, 20, 0], false));
}

#[test]
fn an_abandoned_stream_is_estimated() {
    assert_eq!(after(OpenAi, OPENAI_EVENTS, 3), (StreamStatus::More, [100, 3, 0, 0], true));
    assert_eq!(after(OpenAi, OPENAI_EVENTS, 4), (StreamStatus::Finished, [100, 3, 0, 0], true));
    assert_eq!(after(Anthropic, ANTHROPIC_EVENTS, 3), (StreamStatus::More, [10, 3, 20, 30], true));
    assert_eq!(after(Gemini, GEMINI_EVENTS, 1), (StreamStatus::More, [30, 3, 0, 0], true));
}

#[test]
fn other_routes_are_metered() {
    let responses = r#"[{"type":"response.created","response":{"error":null,"usage":null}},
        {"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":2,
        "input_tokens_details":{"cached_tokens":4,"cache_write_tokens":3}}}}]"#;
    assert_eq!(after(OpenAi, responses, 2), (StreamStatus::Last, [2, 2, 4, 3], false));
    let embeddings = r#"[{"object":"list","usage":{"prompt_tokens":8}}]"#;
    assert_eq!(after(OpenAi, embeddings, 1), (StreamStatus::Finished, [8, 0, 0, 0], false));
    let timed = r#"[{"text":"hello","usage":{"type":"duration","seconds":3}}]"#;
    assert_eq!(after(OpenAi, timed, 1), (StreamStatus::Finished, [100, 2, 0, 0], true));
    let message = r#"[{"type":"message","usage":{"input_tokens":3,"output_tokens":4}}]"#;
    assert_eq!(after(Anthropic, message, 1), (StreamStatus::Finished, [3, 4, 0, 0], false));
}

#[test]
fn media_is_not_estimated_as_text() {
    assert_eq!(UsageMeter::new(OpenAi, &[b'A'; 1 << 20]).tokens().0.input, 2048);
    assert_eq!(UsageMeter::new(OpenAi, &b"-- \xff".repeat(1024)).tokens().0.input, 8);
}

#[test]
fn an_error_event_gives_its_message() {
    for (format, event) in [
        (OpenAi, r#"[{"error":{"message":"Busy"}}]"#),
        (OpenAi, r#"[{"type":"error","message":"Busy"}]"#),
        (Anthropic, r#"[{"type":"error","error":{"type":"overloaded_error","message":"Busy"}}]"#),
        (Gemini, r#"[[{"error":{"code":503,"message":"Busy"}}]]"#),
    ] {
        assert_eq!(after(format, event, 1).0, StreamStatus::Error("Busy".into()));
    }
}
