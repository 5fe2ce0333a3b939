//! Makes the reply of each API's provider for an answer, whole and as a stream.

use serde_json::{Value, json};

use crate::Api;

#[derive(Clone, Debug)]
pub enum Step {
    Thought(String),
    Text(String),
    Call(&'static str, Value),
}

/// A signature with the characters in which the two alphabets of base64 differ.
pub const SIGNATURE: &str = "c2ln+/+/";

/// Returns the whole reply, and the events of the same with their texts cut every `size` characters. Its
/// prompt has 30 tokens, of which 20 are cached, and its answer 12, of which 7 are reasoning.
pub fn reply(api: Api, steps: &[Step], size: usize) -> (Value, Vec<Value>) {
    let cut =
        |text: &str| text.chars().collect::<Vec<_>>().chunks(size).map(String::from_iter).collect();
    match api {
        Api::Chat => chat(steps, &cut),
        Api::Responses => responses(steps, &cut),
        Api::Messages => messages(steps, &cut),
        Api::Gemini => gemini(steps, &cut),
        Api::Converse => unreachable!("its own module tests it"),
    }
}

type Cut<'a> = &'a dyn Fn(&str) -> Vec<String>;

/// Chat has one place for each kind of step, so they must be in its order.
fn chat(steps: &[Step], cut: Cut) -> (Value, Vec<Value>) {
    let (mut thought, mut text, mut calls) = (String::new(), String::new(), Vec::new());
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    for step in steps {
        match step {
            Step::Thought(more) => {
                thought += more;
                deltas.extend(cut(more).iter().map(|it| json!({"reasoning_content": it})));
            }
            Step::Text(more) => {
                text += more;
                deltas.extend(cut(more).iter().map(|it| json!({"content": it})));
            }
            Step::Call(name, input) => {
                let (index, arguments) = (calls.len(), input.to_string());
                let id = format!("id_{index}");
                deltas.push(
                    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]}),
                );
                let piece =
                    |it| json!({"tool_calls": [{"index": index, "function": {"arguments": it}}]});
                deltas.extend(cut(&arguments).into_iter().map(piece));
                calls.push(json!({"id": id, "function": {"name": name, "arguments": arguments}}));
            }
        }
    }
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 12,
        "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens_details": {"reasoning_tokens": 7}});
    let mut events: Vec<_> =
        deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    events.push(json!({"choices": [], "usage": usage}));
    let message = json!({"content": text, "reasoning_content": thought, "tool_calls": calls});
    (json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}), events)
}

fn responses(steps: &[Step], cut: Cut) -> (Value, Vec<Value>) {
    let (mut output, mut events) =
        (Vec::new(), vec![json!({"type": "response.created", "response": {}})]);
    for (index, step) in steps.iter().enumerate() {
        let (item, kind, text) = match step {
            Step::Thought(text) => {
                let summary = json!([{"type": "summary_text", "text": text}]);
                let item = json!({
                    "type": "reasoning",
                    "id": "rs_1",
                    "summary": summary,
                    "encrypted_content": SIGNATURE,
                });
                (item, "reasoning_summary_text", text.clone())
            }
            Step::Text(text) => (
                json!({
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": text}],
                }),
                "output_text",
                text.clone(),
            ),
            Step::Call(name, input) => {
                let item = json!({
                    "type": "function_call",
                    "call_id": format!("id_{index}"),
                    "name": name,
                    "arguments": input.to_string(),
                });
                (item, "function_call_arguments", input.to_string())
            }
        };
        let begun = json!({"type": item["type"], "call_id": item["call_id"], "name": item["name"]});
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": begun}),
        );
        let delta = |it| {
            json!({
                "type": format!("response.{kind}.delta"),
                "output_index": index,
                "delta": it,
            })
        };
        events.extend(cut(&text).into_iter().map(delta));
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
        output.push(item);
    }
    let whole = json!({"status": "completed", "output": output, "usage": {"input_tokens": 30, "output_tokens": 12,
        "input_tokens_details": {"cached_tokens": 20}, "output_tokens_details": {"reasoning_tokens": 7}}});
    events.push(json!({"type": "response.completed", "response": whole}));
    (whole, events)
}

fn messages(steps: &[Step], cut: Cut) -> (Value, Vec<Value>) {
    let mut usage = json!({"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1});
    let (mut content, mut events) =
        (Vec::new(), vec![json!({"type": "message_start", "message": {"usage": usage}})]);
    for (index, step) in steps.iter().enumerate() {
        let (mut block, key, value, kind, field, text) = match step {
            Step::Thought(text) => (
                json!({"type": "thinking"}),
                "thinking",
                json!(text),
                "thinking_delta",
                "thinking",
                text.clone(),
            ),
            Step::Text(text) => {
                (json!({"type": "text"}), "text", json!(text), "text_delta", "text", text.clone())
            }
            Step::Call(name, input) => {
                let block = json!({
                    "type": "tool_use",
                    "id": format!("id_{index}"),
                    "name": name,
                    "input": {},
                });
                (
                    block,
                    "input",
                    input.clone(),
                    "input_json_delta",
                    "partial_json",
                    input.to_string(),
                )
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let mut deltas: Vec<_> =
            cut(&text).iter().map(|it| json!({"type": kind, field: it})).collect();
        if matches!(step, Step::Thought(_)) {
            block["signature"] = json!(SIGNATURE);
            deltas.push(json!({"type": "signature_delta", "signature": SIGNATURE}));
        }
        events.extend(
            deltas
                .iter()
                .map(|it| json!({"type": "content_block_delta", "index": index, "delta": it})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
        block[key] = value;
        content.push(block);
    }
    let output = json!({"output_tokens": 12, "output_tokens_details": {"thinking_tokens": 7}});
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": output}),
    );
    events.push(json!({"type": "message_stop"}));
    usage.as_object_mut().unwrap().extend(output.as_object().unwrap().clone());
    (
        json!({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}),
        events,
    )
}

/// Only the first call is signed.
fn gemini(steps: &[Step], cut: Cut) -> (Value, Vec<Value>) {
    let (mut parts, mut pieces, mut signature) = (Vec::new(), Vec::new(), Some(SIGNATURE));
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Thought(text) | Step::Text(text) => {
                let part = |text: &String| {
                    json!({
                        "text": text,
                        "thought": matches!(step, Step::Thought(_)),
                    })
                };
                parts.push(part(text));
                pieces.extend(cut(text).iter().map(part));
            }
            Step::Call(name, input) => {
                let call = json!({"id": format!("id_{index}"), "name": name, "args": input});
                parts.push(json!({"functionCall": call, "thoughtSignature": signature.take()}));
                pieces.extend(parts.last().cloned());
            }
        }
    }
    let last = |parts: &[Value]| {
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata":
            {"promptTokenCount": 30, "cachedContentTokenCount": 20, "candidatesTokenCount": 5, "thoughtsTokenCount": 7}})
    };
    let events = pieces.iter().map(|part| json!({"candidates": [{"content": {"parts": [part]}}]}));
    (last(&parts), events.chain([last(&[])]).collect())
}
