//! Tests that any translated stream adds up to the translation of the whole reply.

use greenroom_protocol::Json;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::meta;
use super::replies::{gather, stream};
use crate::{ApiFormat, chat};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Text,
    Thought,
    Call,
}

/// Generates an answer that opens with text, as blocks of any text.
fn answer() -> impl Strategy<Value = Vec<(Kind, String)>> {
    let kind = prop_oneof![Just(Kind::Text), Just(Kind::Thought), Just(Kind::Call)];
    vec((kind, "(?s).{1,12}"), 0..6)
        .prop_map(|rest| [vec![(Kind::Text, "a".into())], rest].concat())
}

fn split(text: &str, size: usize) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(size).map(String::from_iter).collect()
}

fn assert_same(from: ApiFormat, whole: &Value, events: &[Value]) {
    let whole: Value = chat::response(from, &Json::of(whole), &meta()).unwrap().decode().unwrap();
    let events: Vec<Json> = events.iter().map(Json::of).collect();
    assert_eq!(gather(&stream(from, &events, false)), whole["choices"][0]);
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn an_anthropic_stream_adds_up_to_the_whole(answer in answer(), size in 1..5usize) {
        let (mut blocks, mut events) = (Vec::new(), Vec::new());
        for (index, (kind, text)) in answer.into_iter().enumerate() {
            let input = json!({"q": text});
            let (mut block, key, value, delta, field, streamed) = match kind {
                Kind::Text => (json!({"type": "text"}), "text", json!(text), "text_delta", "text", text),
                Kind::Thought => {
                    let block = json!({"type": "thinking", "signature": "s"});
                    (block, "thinking", json!(text), "thinking_delta", "thinking", text)
                }
                Kind::Call => {
                    let block = json!({"type": "tool_use", "id": format!("t{index}"), "name": "f"});
                    (block, "input", input.clone(), "input_json_delta", "partial_json", input.to_string())
                }
            };
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            for piece in split(&streamed, size) {
                let delta = json!({"type": delta, field: piece});
                events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
            block[key] = value;
            blocks.push(block);
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}));
        assert_same(ApiFormat::Anthropic, &json!({"content": blocks, "stop_reason": "max_tokens"}), &events);
    }

    #[test]
    fn a_gemini_stream_adds_up_to_the_whole(answer in answer(), size in 1..5usize) {
        let part = |(kind, text)| match kind {
            Kind::Text => json!({"text": text}),
            Kind::Thought => json!({"text": text, "thought": true}),
            Kind::Call => json!({"functionCall": {"name": "f", "args": {"q": text}}, "thoughtSignature": "s"}),
        };
        let parts: Vec<Value> = answer.into_iter().map(part).collect();
        let reply = |parts: &[Value], finish: Option<&str>| {
            json!({"candidates": [{"content": {"parts": parts}, "finishReason": finish}]})
        };
        let mut events: Vec<Value> = parts.chunks(size).map(|parts| reply(parts, None)).collect();
        events.push(reply(&[], Some("STOP")));
        assert_same(ApiFormat::Gemini, &reply(&parts, Some("STOP")), &events);
    }
}
