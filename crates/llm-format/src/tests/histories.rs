//! Tests the repair of histories and tools that a provider would refuse.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use greenroom_protocol::Json;
use serde_json::{Value, json};

use super::clients::{answer_calls, question};
use super::providers::{SIGNATURE, Step, reply};
use super::{APIS, Call, meta, object, target};
use crate::Api::{self, Chat, Gemini, Messages, Responses};
use crate::passthrough::repair;
use crate::translate::{self, Purpose};
use crate::{Adjustments, Failure, Target};

fn with_call(id: &str, arguments: &str) -> Value {
    let call =
        json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}});
    json!({"messages": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "ok"},
    ]})
}

fn sent(request: &Value, to: &Target) -> Value {
    Call::new(Chat, &request.to_string(), to).value()
}

/// Returns a request that passes through, after the provider has refused it with this message.
fn repaired(api: Api, request: &Value, refusal: &str) -> Value {
    let mut adjustments = Adjustments::default();
    assert!(adjustments.learn(&Failure::new(400, refusal)));
    repair(&Json::of(request), &Target { adjustments, ..target(api) }).unwrap().decode().unwrap()
}

#[test]
fn arguments_that_are_no_object_become_one() {
    for (given, expected) in [
        (r#"{"a":1,"b":"he"#, json!({"a": 1, "b": "he"})),
        (r#"{"a":[{"b":"x\u00"#, json!({"a": [{"b": "x"}]})),
        (r#"{"a":"x\"#, json!({"a": "x"})),
        (r#"{"a":1,"b"#, json!({"a": 1})),
        (r#"{"a":{"b":tr"#, json!({"a": {}})),
        ("null", json!({})),
        ("ls -l", json!({"input": "ls -l"})),
        ("{}{}", json!({"input": "{}{}"})),
    ] {
        let request = with_call("a", given);
        assert_eq!(
            sent(&request, &target(Messages))["messages"][1]["content"][0]["input"],
            expected
        );
        let own = repaired(Chat, &request, "Unterminated string");
        let arguments =
            own["messages"][1]["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(arguments).unwrap(), expected);
    }
}

#[test]
fn half_of_a_surrogate_pair_is_replaced() {
    let request = r#"{"messages":[{"role":"user","content":"\ud83d \uDE00 \ud83d\ude00 \\ud83d\ude00 \ud83d"}]}"#;
    let mended = r#""\ufffd \ufffd \ud83d\ude00 \\ud83d\ufffd \ufffd""#;
    for api in APIS {
        assert!(Call::new(Chat, request, &target(api)).body.mentions(mended));
    }
    assert!(repair(&super::json(request), &target(Messages)).unwrap().mentions(mended));
    let in_arguments = sent(&with_call("a", r#"{"a":"\ud83d"}"#), &target(Gemini));
    assert_eq!(in_arguments["contents"][1]["parts"][0]["functionCall"]["args"]["a"], "\u{fffd}");
}

#[test]
fn alternatives_at_the_top_of_a_schema_become_one_object() {
    let way = |kind: &str, key: &str| {
        json!({
            "properties": {"kind": {"const": kind}, key: {}},
            "required": ["kind", key],
        })
    };
    let schema = json!({
        "anyOf": [way("a", "x"), {"$ref": "#/$defs/B"}],
        "$defs": {"B": {"allOf": [way("b", "y"), {"$ref": "#/$defs/B"}]}},
    });
    let expected = json!({"$defs": schema["$defs"], "type": "object", "required": ["kind"],
        "properties": {"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "x": {}, "y": {}}});
    let request = json!({
        "messages": [{"role": "user", "content": "hi"}],
        "tools": [{"name": "f", "input_schema": schema}],
    });
    assert_eq!(
        Call::new(Messages, &request.to_string(), &target(Responses)).value()["tools"][0]["parameters"],
        expected
    );
    assert_eq!(
        repaired(Messages, &request, "does not support anyOf at the top level")["tools"][0]["input_schema"],
        expected
    );
}

#[test]
fn every_call_gets_one_result_and_an_id_of_its_own() {
    let call = json!({"id": "functions.f:0", "function": {"name": "a.b"}});
    let request = json!({"messages": [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "user", "content": "Never mind."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "functions.f:0", "content": "first"},
        {"role": "tool", "tool_call_id": "functions.f:0", "content": "again"},
    ]});
    let messages = &sent(&request, &target(Messages))["messages"];
    assert_eq!(messages[0]["role"], "user");
    let [first, second] = [1, 3].map(|at| &messages[at]["content"][0]);
    assert_eq!(first["id"], "functions_f_0");
    assert!(first["id"] != second["id"] && first["name"].as_str().unwrap().starts_with("a_b_"));
    assert_eq!(
        [2, 4].map(|at| &messages[at]["content"][0]["tool_use_id"]),
        [&first["id"], &second["id"]]
    );
    assert_eq!(messages[2]["content"][1]["text"], "Never mind.");
    assert_eq!(messages[4]["content"][0]["content"][0]["text"], "first");
    assert_eq!(messages[4]["content"][2], json!({"type": "text", "text": "again"}));
}

#[test]
fn the_ids_that_the_first_release_made_still_carry_their_reasoning() {
    let id = |carried: Value| {
        format!("call_1__sig_{}", BASE64_URL_SAFE_NO_PAD.encode(carried.to_string()))
    };
    let blocks = json!([{"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}, {"type": "redacted_thinking", "data": "x"}]);
    let claude = with_call(&id(json!({"thinking": blocks})), "{}");
    let content = &sent(&claude, &Target { model: "claude-sonnet-4-6", ..target(Messages) })["messages"]
        [1]["content"];
    assert_eq!(
        [&content[0], &content[1], &content[2]["id"]],
        [&blocks[0], &blocks[1], &json!("call_1")]
    );

    let gemini = with_call(&id(json!({"id": "g1", "thoughtSignature": SIGNATURE})), "{}");
    let contents = &sent(&gemini, &target(Gemini))["contents"];
    assert_eq!(
        contents[1]["parts"][0],
        json!({"functionCall": {"id": "g1", "name": "f", "args": {}}, "thoughtSignature": SIGNATURE})
    );
    assert_eq!(contents[2]["parts"][0]["functionResponse"]["id"], "g1");

    assert!(!sent(&claude, &target(Gemini)).to_string().contains(SIGNATURE));
    assert!(!sent(&gemini, &target(Messages)).to_string().contains(SIGNATURE));
    assert_eq!(
        repair(&Json::of(&claude), &target(Chat)).unwrap(),
        Json::of(&with_call("call_1", "{}"))
    );
}

/// Returns the request for Claude, and adds its answer and the results to the conversation.
fn turn_with_claude(request: &mut Value) -> Value {
    let call = Call::new(Chat, &request.to_string(), &target(Messages));
    let steps = [Step::Thought("Hm.".into()), Step::Call("find", json!({}))];
    answer_calls(Chat, request, &call.whole(&reply(Messages, &steps, 1).0));
    call.value()
}

#[test]
fn what_claude_has_signed_never_changes() {
    let allow = |name| {
        json!({
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": name}}]},
        })
    };
    let mut request = question(Chat);
    let mut turns = vec![turn_with_claude(&mut request)];
    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "developer", "content": "Be kind."}),
        json!({"role": "user", "content": "Go on."}),
    ]);
    turns.push(turn_with_claude(&mut request));
    request["tool_choice"] = allow("find");
    turns.push(turn_with_claude(&mut request));
    request["tool_choice"] = Value::Null;
    turns.push(turn_with_claude(&mut request));
    for [before, after] in turns.array_windows() {
        assert_eq!((&before["system"], &before["tools"]), (&after["system"], &after["tools"]));
        assert!(
            after["messages"]
                .as_array()
                .unwrap()
                .starts_with(before["messages"].as_array().unwrap()),
            "{after}"
        );
    }
    assert_eq!(
        turns[1]["messages"][3],
        json!({"role": "system", "content": [{"type": "text", "text": "Be kind."}]})
    );
    assert_eq!(turns[3].to_string().matches(SIGNATURE).count(), 3);

    request["tool_choice"] = allow("now");
    let forbidden = Json::of(&reply(Messages, &[Step::Call("find", json!({}))], 1).0);
    assert!(
        Call::new(Chat, &request.to_string(), &target(Messages))
            .reply
            .whole(&forbidden, &meta())
            .is_err()
    );
    let older = sent(&request, &Target { model: "claude-sonnet-4-6", ..target(Messages) });
    assert_eq!(older["tools"].as_array().unwrap().len(), 1);
}

#[test]
fn a_budget_is_not_given_in_a_turn_that_began_without_thinking() {
    let mut request = with_call("a", "{}");
    request["reasoning_effort"] = json!("low");
    let call = Call::new(
        Chat,
        &request.to_string(),
        &Target { model: "claude-haiku-4-5", ..target(Messages) },
    );
    assert_eq!(
        (&call.value()["thinking"], &call.dropped[..]),
        (&Value::Null, &["reasoning_effort".to_owned()][..])
    );

    let mut request = question(Messages);
    request["thinking"] = json!({"type": "enabled", "budget_tokens": 1024});
    let steps = [Step::Thought("Hm.".into()), Step::Call("find", json!({}))];
    let answer = Call::new(Messages, &request.to_string(), &target(Gemini))
        .whole(&reply(Gemini, &steps, 1).0);
    answer_calls(Messages, &mut request, &answer);
    assert!(!repair(&Json::of(&request), &target(Messages)).unwrap().mentions("thinking"));
}

#[test]
fn gemini_gets_a_placeholder_on_a_call_that_it_did_not_make() {
    let mut request = question(Gemini);
    let steps = [Step::Call("find", json!({})), Step::Call("now", json!({}))];
    let answer =
        Call::new(Gemini, &request.to_string(), &target(Chat)).whole(&reply(Chat, &steps, 1).0);
    answer_calls(Gemini, &mut request, &answer);
    let sent: Value = repair(&Json::of(&request), &target(Gemini)).unwrap().decode().unwrap();
    let signatures = [0, 1].map(|at| sent["contents"][1]["parts"][at]["thoughtSignature"].as_str());
    assert_eq!(signatures, [Some("skip_thought_signature_validator"), None]);
}

#[test]
fn a_summary_stands_in_for_a_compacted_conversation() {
    let request = question(Responses);
    let (whole, events) = reply(Messages, &[Step::Text("All is \"done\".".into())], 2);
    let compact = translate::request(
        Responses,
        &object(&request.to_string()),
        Purpose::Compact,
        &target(Messages),
    )
    .unwrap();
    assert!(
        compact.body.mentions("Write that summary")
            && compact.body.mentions(r#""tool_choice":{"type":"none"}"#)
    );
    let compacted: Value =
        compact.reply.whole(&Json::of(&whole), &meta()).unwrap().decode().unwrap();
    assert_eq!(
        (&compacted["object"], &compacted["output"][0]["content"][0]["text"]),
        (&json!("response.compaction"), &json!("hi"))
    );
    assert!(compact.reply.whole(&Json::of(&reply(Messages, &[], 1).0), &meta()).is_err());

    let mut triggered = request.clone();
    triggered["input"].as_array_mut().unwrap().push(json!({"type": "compaction_trigger"}));
    let streamed = Call::new(Responses, &triggered.to_string(), &target(Messages)).stream(&events);
    assert_eq!(
        super::clients::assemble(Responses, &streamed)["output"],
        json!([compacted["output"][1]])
    );

    let next = json!({"input": compacted["output"]});
    let own = repair(&Json::of(&next), &target(Responses)).unwrap();
    for sent in [own, Call::new(Responses, &next.to_string(), &target(Gemini)).body] {
        assert!(
            sent.mentions(r#"All is \"done\"."#) && !sent.mentions("compaction"),
            "{}",
            sent.text()
        );
    }
}

#[test]
fn a_token_limit_that_passes_through_gets_the_name_and_size_that_the_model_takes() {
    let renamed = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.";
    let unknown = "Unrecognized request argument supplied: max_completion_tokens";
    let too_large =
        "max_tokens is too large: 32000. This model supports at most 16384 completion tokens.";
    for (refusal, given, taken, limit) in [
        (renamed, "max_tokens", "max_completion_tokens", 32000),
        (unknown, "max_completion_tokens", "max_tokens", 32000),
        (too_large, "max_tokens", "max_tokens", 16384),
    ] {
        let request = json!({"messages": [], given: 32000});
        assert_eq!(repaired(Chat, &request, refusal), json!({"messages": [], taken: limit}));
    }
}

#[test]
fn the_pieces_of_a_streamed_answer_are_one_text_again() {
    let said = |text| json!({"role": "model", "parts": [{"text": text}]});
    let asked = json!({"role": "user", "parts": [{"text": "hi"}]});
    let contents = json!([asked, said("Hel"), said("lo"), said(" "), said("you"), said(""), asked]);
    let request = json!({"contents": contents});
    let sent = Call::new(Gemini, &request.to_string(), &target(Chat)).value();
    assert_eq!(sent["messages"][1]["content"], "Hello you");
    let own = repaired(Gemini, &request, "it has an empty text parameter");
    assert_eq!(own["contents"].as_array().unwrap().len(), 6);
}

/// Returns the schema that a tool of this API has for Claude.
fn schema_for_claude(from: Api, schema: &Value) -> Value {
    let mut request = question(from);
    request["tools"] = match from {
        Gemini => json!([{"functionDeclarations": [{"name": "f", "parameters": schema}]}]),
        _ => json!([{"function": {"name": "f", "parameters": schema}}]),
    };
    Call::new(from, &request.to_string(), &target(Messages)).value()["tools"][0]["input_schema"]
        .take()
}

#[test]
fn a_flattened_schema_refers_to_nothing_that_is_gone_and_does_not_grow() {
    let second = json!({"properties": {"b": {"$ref": "#/anyOf/0/properties/a"}}});
    let schema = json!({"anyOf": [{"properties": {"a": {"type": "string"}}}, second]});
    assert_eq!(schema_for_claude(Chat, &schema)["properties"]["b"], json!({}));

    let inmost = json!({"description": "x".repeat(10_000)});
    let mut nested = (0..20).fold(inmost, |inner, _| json!({"properties": {"a": inner}}));
    let level = |depth| json!({"$ref": format!("#{}", "/properties/a".repeat(depth))});
    nested["anyOf"] = (1..20).map(level).collect();
    assert!(schema_for_claude(Chat, &nested).to_string().len() < 2 * nested.to_string().len());
}

#[test]
fn googles_dialect_keeps_its_meaning() {
    let given = json!({"defs": {"D": {"type": "STRING"}}, "properties": {
        "a": {"type": "INTEGER", "enum": ["1"], "nullable": true},
        "b": {"anyOf": [{"ref": "#/defs/D"}], "nullable": true}}});
    let expected = json!({"type": "object", "$defs": {"D": {"type": "string"}}, "properties": {
        "a": {"type": ["integer", "null"], "enum": [1, null]},
        "b": {"anyOf": [{"$ref": "#/$defs/D"}, {"type": "null"}]}}});
    assert_eq!(schema_for_claude(Gemini, &given), expected);
}

#[test]
fn a_tools_name_does_not_hide_that_its_schema_was_refused() {
    let function = json!({"name": "get_temperature", "parameters": {"anyOf": [{}]}});
    let refusal = "Invalid schema for function 'get_temperature': anyOf is not supported";
    let sent = repaired(Chat, &json!({"tools": [{"function": function}]}), refusal);
    assert_eq!(sent["tools"][0]["function"]["parameters"]["type"], "object");
}

#[test]
fn a_marker_on_a_message_of_calls_goes_on_its_last_call() {
    let mut request = with_call("a", "{}");
    request["messages"][1]["cache_control"] = json!({"type": "ephemeral"});
    let call = &sent(&request, &target(Messages))["messages"][1]["content"][0];
    assert_eq!(call["cache_control"]["type"], "ephemeral");
}

#[test]
fn a_system_message_does_not_part_calls_from_their_results() {
    let call = |id| json!({"type": "function_call", "call_id": id, "name": "f"});
    let output = |id| json!({"type": "function_call_output", "call_id": id, "output": "ok"});
    let said = |role| json!({"role": role, "content": role});
    let input = [said("user"), call("a"), said("developer"), call("b"), output("a"), output("b")];
    for api in APIS {
        let body = Call::new(Responses, &json!({"input": input}).to_string(), &target(api)).body;
        assert!(body.mentions("developer") && !body.mentions("no result"), "{}", body.text());
    }
}
