//! Tests what each API's requests become for each provider.

use serde_json::{Value, json};

use super::{APIS, Call, assert_json, object, target};
use crate::Api::{self, Chat, Gemini, Messages, Responses};
use crate::translate::{self, Purpose};
use crate::{Target, tokens};

const HELLO: &str = r#""messages":[{"role":"user","content":"hi"}]"#;
const TOOL: &str = r#""tools":[{"type":"function","function":{"name":"f"}}]"#;

/// A request of each API, with what its agents send, media, tool calls and their results.
pub const AGENT_REQUESTS: [&str; 4] = [CHAT, CODEX, CLAUDE_CODE, GEMINI_CLI];

const CHAT: &str = r##"{"model":"x","stream":true,"stop":"END","tool_choice":"required",
  "messages":[
    {"role":"system","content":"Be brief."},
    {"role":"developer","content":[{"type":"text","text":"Be kind.","cache_control":{"type":"ephemeral"}}]},
    {"role":"user","content":[{"type":"text","text":""},
      {"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}},
      {"type":"image_url","image_url":{"url":"https://example.com/a.JPG?x=1"}},
      {"type":"file","file":{"filename":"a.pdf","file_data":"data:application/pdf;base64,BBBB"}}]},
    {"role":"assistant","content":"","tool_calls":[
      {"id":"find:0","type":"function","function":{"name":"find","arguments":"{\"z\":123456789012345678901234567890,\"a\":1.10}"}},
      {"id":"b","type":"function","function":{"name":"now","arguments":""}}]},
    {"role":"tool","tool_call_id":"b","content":""},
    {"role":"tool","tool_call_id":"find:0","content":"{\"$ref\":1}"},
    {"role":"user","content":"Go on."}],
  "tools":[
    {"type":"function","function":{"name":"find","description":"Finds.","parameters":
      {"$schema":"s","properties":{"z":{"$ref":"#/$defs/Z"},"a":{}},"$defs":{"Z":{"maximum":18446744073709551616}}}}},
    {"type":"function","function":{"name":"now"}}]}"##;

const CODEX: &str = r#"{"model":"x","stream":true,"store":false,"include":["reasoning.encrypted_content"],
  "tool_choice":"auto","parallel_tool_calls":false,"reasoning":{"effort":"low","context":"all_turns"},
  "prompt_cache_key":"k","text":{"verbosity":"low"},"client_metadata":{"thread_id":"t"},
  "tools":[{"type":"web_search","external_web_access":true},
    {"type":"tool_search","execution":"client","description":"Finds tools.","parameters":{"type":"object","properties":{}}},
    {"type":"function","name":"hidden","defer_loading":true}],
  "input":[
    {"type":"additional_tools","role":"developer","tools":[{"type":"namespace","name":"functions","description":"","tools":[
      {"type":"custom","name":"exec","description":"Runs code.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}}]}]},
    {"type":"message","role":"developer","content":[{"type":"input_text","text":"Be brief."}]},
    {"type":"message","role":"user","content":[{"type":"input_text","text":"Do it."}]},
    {"type":"reasoning","id":"rs_1","summary":[],"content":null,"encrypted_content":"gAAAA"},
    {"type":"tool_search_call","call_id":"a","execution":"client","arguments":{"query":"echo"}},
    {"type":"tool_search_output","call_id":"a","execution":"client","tools":[{"type":"namespace","name":"mcp__fx","description":"Effects.",
      "tools":[{"type":"function","name":"echo","defer_loading":true,"parameters":{"type":"object","properties":{}}}]}]},
    {"type":"function_call","call_id":"b","namespace":"mcp__fx","name":"echo","arguments":"{}"},
    {"type":"custom_tool_call","call_id":"c","name":"exec","input":"text(\"é\")"},
    {"type":"function_call_output","call_id":"b","output":"echoed"},
    {"type":"custom_tool_call_output","call_id":"c","output":[{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}]}"#;

const CLAUDE_CODE: &str = r#"{"model":"x","max_tokens":32000,"stream":true,"metadata":{"user_id":"u"},
  "thinking":{"type":"adaptive","display":"omitted"},"output_config":{"effort":"high"},
  "context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"}]},
  "system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2;"},{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],
  "tools":[{"name":"Read","input_schema":{"type":"object","properties":{}}},
    {"name":"Placeholder","input_schema":{"type":"object"},"defer_loading":true},
    {"name":"echo","input_schema":{"type":"object"},"defer_loading":true}],
  "messages":[{"role":"user","content":"Do it."},{"role":"system","content":"It is Monday."},
    {"role":"assistant","content":[{"type":"thinking","thinking":"","signature":"own"},
      {"type":"tool_use","id":"a","name":"Read","input":{"path":"a.pdf"}},{"type":"tool_use","id":"b","name":"Read","input":{}}]},
    {"role":"user","content":[
      {"type":"tool_result","tool_use_id":"b","is_error":true,"content":[{"type":"tool_reference","tool_name":"echo"}]},
      {"type":"tool_result","tool_use_id":"a","content":[{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"BBBB"}}]}]},
    {"role":"system","content":"It is Tuesday."}]}"#;

const GEMINI_CLI: &str = r#"{"systemInstruction":{"role":"user","parts":[{"text":"Be brief."}]},
  "generationConfig":{"temperature":1,"topP":0.95,"topK":64,"thinkingConfig":{"includeThoughts":true,"thinkingLevel":"HIGH"},
    "responseMimeType":"application/json","responseJsonSchema":{"type":"OBJECT","properties":{"type":{"type":"INTEGER"}},"required":["type"]}},
  "tools":[{"function_declarations":[{"name":"read","parameters":{"type":"OBJECT","property_ordering":["paths"],
    "properties":{"paths":{"type":"ARRAY","nullable":true,"min_items":"1"}}}}]}],
  "contents":[{"parts":[{"text":"Do it."}]},
    {"role":"model","parts":[{"functionCall":{"name":"read","args":{"paths":["a"]}},"thoughtSignature":"own"},{"functionCall":{"name":"read"}}]},
    {"role":"user","parts":[
      {"functionResponse":{"name":"read","response":{"size": 1},"parts":[{"inline_data":{"mime_type":"image/png","data":"-_8"}}]}},
      {"functionResponse":{"id":"made-up","name":"read","response":{"error":"No path."}}}]}]}"#;

fn to(api: Api, model: &str) -> Target<'_> {
    Target { model, ..target(api) }
}

/// Returns what the extra parameters of a chat request add to the provider's.
fn settings(api: Api, model: &str, extra: &str) -> greenroom_protocol::Json {
    let mut request =
        Call::new(Chat, &format!("{{{HELLO},{extra}}}"), &to(api, model)).body.object().unwrap();
    request.retain(|key| !["model", "messages", "contents", "tools"].contains(&key));
    request.to_json()
}

#[test]
fn chat_for_messages() {
    assert_json(
        &Call::new(Chat, CHAT, &to(Messages, "claude-sonnet-4-5")).body,
        r##"{"model":"claude-sonnet-4-5","max_tokens":16000,
        "system":[{"type":"text","text":"Be brief."},{"type":"text","text":"Be kind.","cache_control":{"type":"ephemeral"}}],
        "messages":[
          {"role":"user","content":[
            {"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}},
            {"type":"image","source":{"type":"url","url":"https://example.com/a.JPG?x=1"}},
            {"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"BBBB"}}]},
          {"role":"assistant","content":[
            {"type":"tool_use","id":"find_0","name":"find","input":{"z":123456789012345678901234567890,"a":1.10}},
            {"type":"tool_use","id":"b","name":"now","input":{}}]},
          {"role":"user","content":[
            {"type":"tool_result","tool_use_id":"find_0","content":[{"type":"text","text":"{\"$ref\":1}"}]},
            {"type":"tool_result","tool_use_id":"b"},
            {"type":"text","text":"Go on."}]}],
        "tool_choice":{"type":"any"},
        "tools":[
          {"name":"find","description":"Finds.","input_schema":
            {"$schema":"s","properties":{"z":{"$ref":"#/$defs/Z"},"a":{}},"$defs":{"Z":{"maximum":18446744073709551616}},"type":"object"}},
          {"name":"now","input_schema":{"type":"object","properties":{}}}],
        "stop_sequences":["END"]}"##,
    );
}

#[test]
fn chat_for_gemini() {
    assert_json(
        &Call::new(Chat, CHAT, &target(Gemini)).body,
        r##"{"systemInstruction":{"parts":[{"text":"Be brief."},{"text":"Be kind."}]},
        "contents":[
          {"role":"user","parts":[
            {"inlineData":{"mimeType":"image/png","data":"AAAA"}},
            {"fileData":{"mimeType":"image/jpeg","fileUri":"https://example.com/a.JPG?x=1"}},
            {"inlineData":{"mimeType":"application/pdf","data":"BBBB"}}]},
          {"role":"model","parts":[
            {"functionCall":{"id":"find_0","name":"find","args":{"z":123456789012345678901234567890,"a":1.10}},"thoughtSignature":"skip_thought_signature_validator"},
            {"functionCall":{"id":"b","name":"now","args":{}}}]},
          {"role":"user","parts":[
            {"functionResponse":{"id":"find_0","name":"find","response":{"output":"{\"$ref\":1}"}}},
            {"functionResponse":{"id":"b","name":"now","response":{"output":""}}},
            {"text":"Go on."}]}],
        "tools":[{"functionDeclarations":[
          {"name":"find","description":"Finds.","parametersJsonSchema":
            {"properties":{"z":{"$ref":"#/$defs/Z"},"a":{}},"$defs":{"Z":{"maximum":18446744073709551616}},"type":"object"}},
          {"name":"now"}]}],
        "toolConfig":{"functionCallingConfig":{"mode":"ANY"}},
        "generationConfig":{"stopSequences":["END"]}}"##,
    );
}

#[test]
fn reasoning_takes_the_form_that_the_model_knows() {
    let high = r#""reasoning_effort":"high""#;
    assert_json(
        &settings(Messages, "claude-sonnet-4-20250514", high),
        r#"{"max_tokens":32000,"thinking":{"type":"enabled","budget_tokens":16000}}"#,
    );
    assert_json(
        &settings(Messages, "claude-haiku-4-5", &format!(r#"{high},"max_tokens":3000"#)),
        r#"{"max_tokens":3000,"thinking":{"type":"enabled","budget_tokens":1500}}"#,
    );
    assert_json(
        &settings(Messages, "claude-opus-5", high),
        r#"{"max_tokens":16000,"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"high"}}"#,
    );
    assert_json(
        &settings(Gemini, "gemini-2.5-pro", high),
        r#"{"generationConfig":{"thinkingConfig":{"thinkingBudget":16000,"includeThoughts":true}}}"#,
    );
    assert_json(
        &settings(Gemini, "gemini-3-pro", high),
        r#"{"generationConfig":{"thinkingConfig":{"thinkingLevel":"HIGH","includeThoughts":true}}}"#,
    );
}

#[test]
fn an_output_schema_is_closed_only_for_anthropic() {
    let format = r#""response_format":{"type":"json_schema","json_schema":{"name":"n","schema":
        {"properties":{"properties":{"items":{"properties":{}}}}}}}"#;
    assert_json(
        &settings(Messages, "m", format),
        r#"{"max_tokens":4096,"output_config":{"format":{"type":"json_schema","schema":
        {"properties":{"properties":{"items":{"properties":{},"additionalProperties":false}}},"additionalProperties":false}}}}"#,
    );
    assert_json(
        &settings(Gemini, "m", format),
        r#"{"generationConfig":{"responseMimeType":"application/json","responseJsonSchema":
        {"properties":{"properties":{"items":{"properties":{}}}}}}}"#,
    );
}

#[test]
fn a_named_tool_is_forced() {
    let named = format!(r#"{TOOL},"tool_choice":{{"type":"function","function":{{"name":"f"}}}}"#);
    assert_json(
        &settings(Messages, "m", &format!(r#"{named},"parallel_tool_calls":false"#)),
        r#"{"max_tokens":4096,"tool_choice":{"type":"tool","name":"f","disable_parallel_tool_use":true}}"#,
    );
    assert_json(
        &settings(Gemini, "m", &named),
        r#"{"toolConfig":{"functionCallingConfig":{"mode":"ANY","allowedFunctionNames":["f"]}}}"#,
    );
}

#[test]
fn parameters_that_ask_for_nothing_are_let_through() {
    let idle = r#""n":1,"logprobs":false,"logit_bias":{ },"presence_penalty":0.0,"audio":null,"store":true,
        "modalities":[ "text" ],"tools":[],"tool_choice":"auto","parallel_tool_calls":false,"stop":[]"#;
    assert_json(&settings(Messages, "m", idle), r#"{"max_tokens":4096}"#);
    assert_json(&settings(Gemini, "m", idle), "{}");
}

#[test]
fn codex_for_messages() {
    let call = Call::new(Responses, CODEX, &target(Messages));
    let mut body = call.body.object().unwrap();
    let tools: Vec<Value> = body.take("tools").unwrap().decode().unwrap();
    assert_json(
        &body.to_json(),
        r#"{"model":"claude-opus-5-5","max_tokens":32000,
        "system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],
        "messages":[
          {"role":"user","content":[{"type":"text","text":"Do it."}]},
          {"role":"assistant","content":[{"type":"tool_use","id":"a","name":"tool_search","input":{"query":"echo"}}]},
          {"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"text","text":"These tools are now available: mcp__fx__echo."}]}]},
          {"role":"assistant","content":[{"type":"tool_use","id":"b","name":"mcp__fx__echo","input":{}},
            {"type":"tool_use","id":"c","name":"exec","input":{"input":"text(\"é\")"}}]},
          {"role":"user","content":[{"type":"tool_result","tool_use_id":"b","content":[{"type":"text","text":"echoed"}]},
            {"type":"tool_result","tool_use_id":"c","content":[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}],
             "cache_control":{"type":"ephemeral"}}]}],
        "tool_choice":{"type":"auto","disable_parallel_tool_use":true},
        "thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"low"}}"#,
    );
    assert_eq!(
        tools.iter().map(|it| &it["name"]).collect::<Vec<_>>(),
        ["tool_search", "exec", "mcp__fx__echo"]
    );
    assert!(tools[1]["description"].as_str().unwrap().ends_with("lark grammar:\nstart: /.+/"));
    assert_eq!(
        call.dropped,
        [
            "client_metadata",
            "reasoning.context",
            "tools.web_search",
            "text.verbosity",
            "prompt_cache_key"
        ]
    );
}

#[test]
fn claude_code_for_chat() {
    let call = Call::new(Messages, CLAUDE_CODE, &target(Chat));
    assert_json(
        &call.body,
        r#"{"model":"qwen3","messages":[
          {"role":"system","content":"Be brief.\n\nIt is Monday."},
          {"role":"user","content":"Do it."},
          {"role":"assistant","content":null,"tool_calls":[
            {"id":"a","type":"function","function":{"name":"Read","arguments":"{\"path\":\"a.pdf\"}"}},
            {"id":"b","type":"function","function":{"name":"Read","arguments":"{}"}}]},
          {"role":"tool","tool_call_id":"a","content":"The result is attached to the next message."},
          {"role":"tool","tool_call_id":"b","content":"The tool echo is now available."},
          {"role":"user","content":[{"type":"file","file":{"filename":"document.pdf","file_data":"data:application/pdf;base64,BBBB"}},
            {"type":"text","text":"<system-reminder>\nIt is Tuesday.\n</system-reminder>"}]}],
        "tools":[{"type":"function","function":{"name":"Read","parameters":{"type":"object","properties":{}}}},
          {"type":"function","function":{"name":"echo","parameters":{"type":"object","properties":{}}}}],
        "max_tokens":32000,"reasoning_effort":"high"}"#,
    );
    assert_eq!(call.dropped, ["metadata", "context_management", "cache_control"]);
}

#[test]
fn cache_markers_reach_the_models_of_openai_that_take_them() {
    let body = Call::new(Messages, CLAUDE_CODE, &to(Responses, "gpt-6.2-sol")).value();
    assert_eq!(
        body["input"][0]["content"][0]["prompt_cache_breakpoint"],
        json!({"mode": "explicit"})
    );
    assert!(
        !Call::new(Messages, CLAUDE_CODE, &target(Responses))
            .body
            .mentions("prompt_cache_breakpoint")
    );
}

#[test]
fn gemini_cli_for_responses() {
    let call = Call::new(Gemini, GEMINI_CLI, &target(Responses));
    let body = call.value();
    let (first, second) = (&body["input"][1]["call_id"], &body["input"][2]["call_id"]);
    assert_ne!(first, second);
    assert_json(
        &call.body,
        &r#"{"model":"gpt-5","instructions":"Be brief.","input":[
          {"type":"message","role":"user","content":[{"type":"input_text","text":"Do it."}]},
          {"type":"function_call","call_id":"read","name":"read","arguments":"{\"paths\":[\"a\"]}"},
          {"type":"function_call","call_id":SECOND,"name":"read","arguments":"{}"},
          {"type":"function_call_output","call_id":"read","output":[{"type":"input_text","text":"{\"size\":1}"},
            {"type":"input_image","image_url":"data:image/png;base64,+/8=","detail":"auto"}]},
          {"type":"function_call_output","call_id":SECOND,"output":"No path."}],
        "tools":[{"type":"function","name":"read","parameters":{"type":"object",
          "properties":{"paths":{"type":["array","null"],"minItems":1,"items":{}}}},"strict":false}],
        "text":{"format":{"type":"json_schema","name":"answer","schema":
          {"type":"object","properties":{"type":{"type":"integer"}},"required":["type"],"additionalProperties":false},"strict":true}},
        "reasoning":{"effort":"high","summary":"auto"},"include":["reasoning.encrypted_content"],"store":false}"#
            .replace("SECOND", &second.to_string()),
    );
    assert_eq!(call.dropped, ["generationConfig.topK", "generationConfig.topP"]);
}

#[test]
fn every_agent_is_taken_by_every_model() {
    let models = [
        (Messages, "claude-haiku-4-5"),
        (Messages, "kimi-k2"),
        (Gemini, "gemini-2.5-pro"),
        (Chat, "gpt-4o"),
    ];
    for (from, request) in APIS.into_iter().zip(AGENT_REQUESTS).skip(1) {
        for to in APIS.map(target).into_iter().chain(models.map(|(api, model)| to(api, model))) {
            let body = Call::new(from, request, &to).value();
            assert!(body.to_string().contains("Do it."));
            assert!(
                (to.api != Chat || body["top_k"].is_null())
                    && (to.model != "gpt-4o" || body["reasoning_effort"].is_null()),
                "{body}"
            );
        }
    }
}

#[test]
fn a_refusal_names_its_parameter() {
    let forced = format!(r#"{TOOL},"tool_choice":"required","reasoning_effort":"low""#);
    let file = r#""messages":[{"role":"user","content":[{"type":"file","file":{"file_id":"f"}}]}]"#;
    let audio = r#""messages":[{"role":"user","content":[{"type":"input_audio","input_audio":{"format":"wav","data":""}}]}]"#;
    for (from, api, extra, param) in [
        (Chat, Messages, r#""n":2"#, "n"),
        (Chat, Messages, r#""presence_penalty":0.5"#, "presence_penalty"),
        (Chat, Messages, r#""temperature":1.5"#, "temperature"),
        (Chat, Messages, r#""temperature":0,"reasoning_effort":"low""#, "temperature"),
        (Chat, Messages, r#""max_tokens":100,"reasoning_effort":"low""#, "reasoning_effort"),
        (Chat, Messages, r#""response_format":{"type":"json_object"}"#, "response_format"),
        (Chat, Messages, &forced, "tool_choice"),
        (Chat, Messages, audio, "messages[0].content[0]"),
        (Chat, Responses, r#""stop":"x""#, "stop"),
        (Chat, Gemini, r#""logit_bias":{"1":5}"#, "logit_bias"),
        (Chat, Gemini, r#""guided_json":{}"#, "guided_json"),
        (Chat, Gemini, r#""max_tokens":"9""#, "max_tokens"),
        (Chat, Gemini, r#""tool_choice":"required""#, "tool_choice"),
        (Chat, Gemini, r#""tools":[{"type":"other"}]"#, "tools[0].type"),
        (Chat, Gemini, r#""messages":[]"#, "messages"),
        (Chat, Gemini, r#""messages":[{"role":"user","content":" "}]"#, "messages"),
        (Chat, Gemini, file, "messages[0].content[0].file.file_id"),
        (Messages, Responses, r#""stop_sequences":["x"]"#, "stop_sequences"),
        (Messages, Chat, r#""mcp_servers":[{}]"#, "mcp_servers"),
        (
            Messages,
            Chat,
            r#""tools":[{"type":"web_search_20250305","name":"web_search"}]"#,
            "tools[0].type",
        ),
        (Responses, Chat, r#""previous_response_id":"r""#, "previous_response_id"),
        (Responses, Chat, r#""tools":[{"type":"web_search"}]"#, "tools[0].type"),
        (
            Responses,
            Chat,
            r#""input":[{"type":"compaction","encrypted_content":"gAAAA"}]"#,
            "input[0]",
        ),
        (Gemini, Chat, r#""cachedContent":"c""#, "cachedContent"),
        (Gemini, Chat, r#""tools":[{"googleSearch":{}}]"#, "tools[0].googleSearch"),
    ] {
        let opening = match from {
            Responses => r#""input":"hi""#,
            Gemini => r#""contents":[{"parts":[{"text":"hi"}]}]"#,
            _ => HELLO,
        };
        let (body, purpose) =
            (object(&format!("{{{opening},{extra}}}")), Purpose::Generate { stream: false });
        let refusal = translate::request(from, &body, purpose, &to(api, "m")).err().unwrap();
        assert_eq!(refusal.param, param);
    }
}

#[test]
fn a_schema_of_any_depth_is_sent_on() {
    let schema = [r#"{"items":"#.repeat(5_000), "}".repeat(5_000)].join("{}");
    let format = format!(
        r#""response_format":{{"type":"json_schema","json_schema":{{"schema":{schema}}}}}"#
    );
    for api in [Messages, Gemini] {
        assert!(settings(api, "m", &format).text().contains(&schema));
    }
}

#[test]
fn a_count_has_only_what_the_counting_route_takes() {
    let count = |api| {
        translate::request(Messages, &object(CLAUDE_CODE), Purpose::CountTokens, &target(api))
            .unwrap()
    };
    let keys = |api| {
        count(api).body.object().unwrap().iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(keys(Responses), ["model", "instructions", "input", "tools", "reasoning"]);
    assert_eq!(
        keys(Messages),
        ["model", "system", "messages", "tools", "thinking", "output_config"]
    );
    assert_eq!(keys(Gemini), ["generateContentRequest"]);
    let answer = count(Gemini).reply.whole(&super::json(r#"{"totalTokens":42}"#), &super::meta());
    assert_json(&answer.unwrap(), r#"{"input_tokens":42}"#);
}

#[test]
fn an_estimate_counts_an_image_by_its_pixels_and_not_its_bytes() {
    let image = json!({
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "A".repeat(1 << 20)},
    });
    let request = json!({
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": "word ".repeat(800)}]}],
    });
    assert!(
        (2200..2220).contains(&tokens::estimate(Messages, &object(&request.to_string())).unwrap())
    );
}
