//! Does what each API's clients do: asks, puts a stream together, and returns the results of calls.

use serde_json::{Value, json};

use crate::Api;

/// Returns a first request, with the tools `find` and `now`.
pub fn question(api: Api) -> Value {
    let schema = json!({"type": "object", "properties": {"q": {"type": "string"}}});
    let tools = |tool: &dyn Fn(&str) -> Value| json!([tool("find"), tool("now")]);
    match api {
        Api::Responses => {
            json!({"input": [{"role": "user", "content": "hi"}], "reasoning": {"effort": "low"},
            "tools": tools(&|name| json!({"type": "function", "name": name, "parameters": schema}))})
        }
        Api::Messages => {
            json!({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 4000, "thinking": {"type": "adaptive"},
            "tools": tools(&|name| json!({"name": name, "input_schema": schema}))})
        }
        Api::Gemini => json!({"contents": [{"role": "user", "parts": [{"text": "hi"}]}],
        "tools": [{"functionDeclarations": tools(&|name| json!({
            "name": name,
            "parametersJsonSchema": schema,
        }))}]}),
        Api::Chat | Api::Converse => {
            json!({"messages": [{"role": "user", "content": "hi"}], "stream_options": {"include_usage": true},
            "tools": tools(&|name| json!({
                "type": "function",
                "function": {"name": name, "parameters": schema},
            }))})
        }
    }
}

pub fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

/// Adds a reply to a conversation, and a result for each of its calls. Like most agents, it keeps only
/// chat's standard fields, and none of Gemini's thoughts.
pub fn answer_calls(api: Api, request: &mut Value, reply: &Value) {
    let mut add = |key: &str, more: Vec<Value>| request[key].as_array_mut().unwrap().extend(more);
    match api {
        Api::Responses => {
            let calls = list(&reply["output"]).into_iter().filter(|it| it["call_id"].is_string());
            let results = calls.map(|it| {
                json!({
                    "type": "function_call_output",
                    "call_id": it["call_id"],
                    "output": "ok",
                })
            });
            add("input", list(&reply["output"]).into_iter().chain(results).collect());
        }
        Api::Messages => {
            let calls = list(&reply["content"]).into_iter().filter(|it| it["type"] == "tool_use");
            let results: Vec<_> = calls
                .map(|it| json!({"type": "tool_result", "tool_use_id": it["id"], "content": "ok"}))
                .collect();
            add(
                "messages",
                vec![
                    json!({"role": "assistant", "content": reply["content"]}),
                    json!({"role": "user", "content": results}),
                ],
            );
        }
        Api::Gemini => {
            let mut parts = list(&reply["candidates"][0]["content"]["parts"]);
            parts.retain(|part| part["thought"] != true);
            let calls = parts.iter().filter_map(|part| part.get("functionCall"));
            let result = |call: &Value| {
                json!({
                    "functionResponse": {"id": call["id"], "name": call["name"], "response": {"output": "ok"}},
                })
            };
            let results: Vec<_> = calls.map(result).collect();
            add(
                "contents",
                vec![
                    json!({"role": "model", "parts": parts}),
                    json!({"role": "user", "parts": results}),
                ],
            );
        }
        Api::Chat | Api::Converse => {
            let message = &reply["choices"][0]["message"];
            add(
                "messages",
                vec![json!({
                    "role": "assistant",
                    "content": message["content"],
                    "tool_calls": message["tool_calls"],
                })],
            );
            let result =
                |call: &Value| json!({"role": "tool", "tool_call_id": call["id"], "content": "ok"});
            add("messages", list(&message["tool_calls"]).iter().map(result).collect());
        }
    }
}

/// Returns the data of a stream's events, each of which must be one line, and named after its type if it
/// has one.
pub fn events(stream: &str) -> Vec<Value> {
    let read = |event: &str| {
        let (name, data) = event.split_once("data: ").unwrap_or(("", event));
        assert!(!data.trim_end().contains(['\n', '\r']), "{data}");
        let data: Value = serde_json::from_str(data).unwrap();
        assert_eq!(
            name,
            data["type"].as_str().map(|it| format!("event: {it}\n")).unwrap_or_default()
        );
        data
    };
    stream.split_terminator("\n\n").filter(|event| *event != "data: [DONE]").map(read).collect()
}

fn append(text: &mut Value, more: &Value) {
    if let Some(more) = more.as_str() {
        *text = json!([text.as_str().unwrap_or(""), more].concat());
    }
}

/// Returns the reply that a complete stream adds up to. It panics on an event that is out of place.
pub fn assemble(api: Api, stream: &str) -> Value {
    let events = events(stream);
    match api {
        Api::Responses => responses(&events),
        Api::Messages => messages(&events),
        Api::Gemini => gemini(&events),
        Api::Chat | Api::Converse => {
            assert!(stream.ends_with("data: [DONE]\n\n"));
            chat(&events)
        }
    }
}

fn chat(chunks: &[Value]) -> Value {
    let (mut whole, mut choice) =
        (chunks.last().unwrap().clone(), json!({"index": 0, "message": {}}));
    let mut calls: Vec<Value> = Vec::new();
    for given in chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|it| it["index"] == 0) {
        append(&mut choice["finish_reason"], &given["finish_reason"]);
        for (key, more) in given["delta"].as_object().unwrap() {
            append(&mut choice["message"][key], more);
        }
        for call in list(&given["delta"]["tool_calls"]) {
            let index = call["index"].as_u64().unwrap() as usize;
            if call["id"].is_string() {
                assert_eq!(index, calls.len());
                calls.push(json!({"id": call["id"], "type": call["type"]}));
            }
            ["name", "arguments"]
                .iter()
                .for_each(|key| append(&mut calls[index]["function"][key], &call["function"][key]));
        }
    }
    if !calls.is_empty() {
        choice["message"]["tool_calls"] = json!(calls);
        if choice["message"]["content"] == "" {
            choice["message"]["content"] = Value::Null;
        }
    }
    (whole["object"], whole["choices"]) = (json!("chat.completion"), json!([choice]));
    whole
}

fn responses(events: &[Value]) -> Value {
    assert_eq!(events[0]["type"], "response.created");
    let (mut done, mut open, mut text) = (Vec::new(), None, json!(""));
    for (number, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], number);
        match event["type"].as_str().unwrap() {
            "response.output_item.added" => {
                assert_eq!(
                    (open.replace(&event["item"]["id"]), &event["output_index"]),
                    (None, &json!(done.len()))
                );
                text = json!("");
            }
            "response.output_item.done" => {
                let item = &event["item"];
                assert_eq!(open.take(), Some(&item["id"]));
                let places = [
                    &item["content"][0]["text"],
                    &item["summary"][0]["text"],
                    &item["arguments"],
                    &item["input"],
                ];
                assert_eq!(
                    places.into_iter().find(|it| it.is_string()).unwrap_or(&json!("")),
                    &text
                );
                done.push(item);
            }
            kind if kind.ends_with(".delta") => {
                assert_eq!(open, Some(&event["item_id"]));
                append(&mut text, &event["delta"]);
            }
            _ => {}
        }
    }
    let whole = events.last().unwrap()["response"].clone();
    assert_eq!(
        (&whole["output"], &whole["id"], open),
        (&json!(done), &events[0]["response"]["id"], None)
    );
    whole
}

fn messages(events: &[Value]) -> Value {
    let (mut whole, mut content, mut open) =
        (events[0]["message"].clone(), Vec::new(), None::<Value>);
    assert_eq!(events.last().unwrap()["type"], "message_stop");
    for event in &events[1..events.len() - 1] {
        assert!(event["index"].is_null() || event["index"] == content.len());
        match event["type"].as_str().unwrap() {
            "content_block_start" => {
                assert!(open.replace(event["content_block"].clone()).is_none())
            }
            "content_block_delta" => {
                let fields =
                    event["delta"].as_object().unwrap().iter().filter(|(key, _)| *key != "type");
                fields.for_each(|(key, more)| append(&mut open.as_mut().unwrap()[key], more));
            }
            "content_block_stop" => {
                let mut block = open.take().unwrap();
                if let Some(input) = block.as_object_mut().unwrap().remove("partial_json") {
                    block["input"] =
                        serde_json::from_str(input.as_str().unwrap()).unwrap_or(json!({}));
                }
                content.push(block);
            }
            _ => {
                (whole["stop_reason"], whole["usage"]) =
                    (event["delta"]["stop_reason"].clone(), event["usage"].clone())
            }
        }
    }
    assert!(open.is_none());
    whole["content"] = json!(content);
    whole
}

fn gemini(events: &[Value]) -> Value {
    let mut whole = events.last().unwrap().clone();
    let parts = events.iter().flat_map(|event| list(&event["candidates"][0]["content"]["parts"]));
    whole["candidates"][0]["content"]["parts"] = json!(parts.collect::<Vec<_>>());
    with_parts_joined(whole)
}

/// Joins the neighbouring texts of a reply from Gemini, which has no blocks to tell them apart.
pub fn with_parts_joined(mut reply: Value) -> Value {
    if let Some(parts) = reply.pointer_mut("/candidates/0/content/parts") {
        let mut joined: Vec<Value> = Vec::new();
        for part in list(parts).into_iter().filter(|part| *part != json!({"text": ""})) {
            let continues = |last: &&mut Value| {
                last["text"].is_string()
                    && part["text"].is_string()
                    && last["thought"] == part["thought"]
                    && part["thoughtSignature"].is_null()
            };
            match joined.last_mut().filter(continues) {
                Some(last) => append(&mut last["text"], &part["text"]),
                None => joined.push(part),
            }
        }
        *parts = json!(joined);
    }
    reply
}
