//! Tests what a chat request becomes for each provider.

use greenroom_protocol::Json;

use super::{assert_json, object};
use crate::ApiFormat::{self, Anthropic, Gemini};
use crate::{InvalidParameter, chat};

const HELLO: &str = r#""messages":[{"role":"user","content":"hi"}]"#;
const TOOL: &str = r#""tools":[{"type":"function","function":{"name":"f"}}]"#;

/// A request with media, tool calls and their results.
pub const TOOL_LOOP: &str = r##"{"model":"x","stream":true,"stop":"END","tool_choice":"required",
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

fn ask(to: ApiFormat, model: &str, extra: &str) -> Result<Json, InvalidParameter> {
    chat::request(to, &object(&format!("{{{HELLO},{extra}}}")), model)
}

/// Returns what the extra parameters add to the request.
fn settings(to: ApiFormat, model: &str, extra: &str) -> Json {
    let mut request = ask(to, model, extra).unwrap().object().unwrap();
    request.retain(|key| !["model", "messages", "contents", "tools"].contains(&key));
    request.to_json()
}

#[test]
fn a_tool_loop_for_anthropic() {
    assert_json(
        &chat::request(Anthropic, &object(TOOL_LOOP), "claude-sonnet-4-5").unwrap(),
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
        "stop_sequences":["END"],"stream":true}"##,
    );
}

#[test]
fn a_tool_loop_for_gemini() {
    assert_json(
        &chat::request(Gemini, &object(TOOL_LOOP), "gemini-3-pro").unwrap(),
        r##"{"systemInstruction":{"parts":[{"text":"Be brief."},{"text":"Be kind."}]},
        "contents":[
          {"role":"user","parts":[
            {"inlineData":{"mimeType":"image/png","data":"AAAA"}},
            {"fileData":{"mimeType":"image/jpeg","fileUri":"https://example.com/a.JPG?x=1"}},
            {"inlineData":{"mimeType":"application/pdf","data":"BBBB"}}]},
          {"role":"model","parts":[
            {"functionCall":{"name":"find","args":{"z":123456789012345678901234567890,"a":1.10}},"thoughtSignature":"skip_thought_signature_validator"},
            {"functionCall":{"name":"now","args":{}}}]},
          {"role":"user","parts":[
            {"functionResponse":{"name":"find","response":{"output":"{\"$ref\":1}"}}},
            {"functionResponse":{"name":"now","response":{"output":""}}},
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
        &settings(Anthropic, "claude-sonnet-4-20250514", high),
        r#"{"max_tokens":32000,"thinking":{"type":"enabled","budget_tokens":16000}}"#,
    );
    assert_json(
        &settings(Anthropic, "claude-haiku-4-5", &format!(r#"{high},"max_tokens":3000"#)),
        r#"{"max_tokens":3000,"thinking":{"type":"enabled","budget_tokens":1500}}"#,
    );
    assert_json(
        &settings(Anthropic, "claude-opus-5", high),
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
        &settings(Anthropic, "m", format),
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
        &settings(Anthropic, "m", &format!(r#"{named},"parallel_tool_calls":false"#)),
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
    assert_json(&settings(Anthropic, "m", idle), r#"{"max_tokens":4096}"#);
    assert_json(&settings(Gemini, "m", idle), "{}");
}

#[test]
fn a_refusal_names_its_parameter() {
    let one_call = format!(r#"{TOOL},"parallel_tool_calls":false"#);
    let forced = format!(r#"{TOOL},"tool_choice":"required","reasoning_effort":"low""#);
    for (to, extra, param) in [
        (Anthropic, r#""n":2"#, "n"),
        (Anthropic, r#""presence_penalty":0.5"#, "presence_penalty"),
        (Anthropic, r#""temperature":1.5"#, "temperature"),
        (Anthropic, r#""temperature":0,"reasoning_effort":"low""#, "temperature"),
        (Anthropic, r#""max_tokens":100,"reasoning_effort":"low""#, "reasoning_effort"),
        (Anthropic, r#""response_format":{"type":"json_object"}"#, "response_format"),
        (Anthropic, &forced, "tool_choice"),
        (Gemini, &one_call, "parallel_tool_calls"),
        (Gemini, r#""logit_bias":{"1":5}"#, "logit_bias"),
        (Gemini, r#""guided_json":{}"#, "guided_json"),
        (Gemini, r#""max_tokens":"9""#, "max_tokens"),
        (Gemini, r#""tool_choice":"required""#, "tool_choice"),
        (Gemini, r#""tools":[{"type":"custom"}]"#, "tools[0].type"),
        (Gemini, r#""messages":[]"#, "messages"),
        (Gemini, r#""messages":[{"role":"user","content":" "}]"#, "messages[0].content"),
        (Gemini, r#""messages":[{"role":"tool","tool_call_id":"x"}]"#, "messages[0].tool_call_id"),
        (
            Gemini,
            r#""messages":[{"role":"user","content":[{"type":"file","file":{"file_id":"f"}}]}]"#,
            "messages[0].content[0].file.file_id",
        ),
    ] {
        let rejected = ask(to, "m", extra).unwrap_err();
        assert_eq!(rejected.param, param);
        assert!(rejected.message.starts_with(&format!("`{param}` ")), "{rejected}");
    }
}
