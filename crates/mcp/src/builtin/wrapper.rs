//! Defines `call_tool`, which becomes the ordinary call that it wraps. Everything else in the
//! request, such as answers to input requests, stays and so belongs to the inner tool.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};
use serde_json::{Value, json};

/// The name under which the tool is listed.
pub const NAME: &str = "call_tool";

/// Returns the tool's definition, without its name.
pub fn definition(read_only: bool) -> Value {
    json!({
        "title": "Run a tool",
        "description": "Runs a tool that search_tools has found, and gives its result.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's name, exactly as found"},
                "arguments": {
                    "type": "object",
                    "description": "As the tool's inputSchema describes them",
                    "additionalProperties": true,
                },
            },
            "required": ["name"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": read_only},
    })
}

/// Reads an argument that should be an object. Models often write an object as a string of JSON,
/// and nothing as null or as an empty string.
fn object(given: Option<&Json>) -> Option<Json> {
    let Some(given) = given.filter(|it| !it.is_null()) else { return Some(Json::EMPTY) };
    match given.string() {
        Some(text) if text.trim().is_empty() => Some(Json::EMPTY),
        Some(text) => Json::parse(&text.slice_ref(text.trim())).ok().map(|it| it.compact()),
        None => Some(given.clone()),
    }
    .filter(Json::is_object)
}

/// Returns the inner tool's name and arguments, or what to tell the model about its mistake.
pub fn inner_call(params: &Object) -> Result<(ByteString, Json), &'static str> {
    let outer = object(params.get("arguments")).and_then(|it| it.object()).unwrap_or_default();
    let name = outer.string("name").filter(|_| !outer.repeats("name"));
    let name = name.ok_or("call_tool needs one `name`, as a string")?;
    if name == NAME {
        return Err("call_tool cannot call itself; give the name of a tool from search_tools");
    }
    if outer.iter().any(|(key, _)| key != "name" && key != "arguments") {
        return Err("call_tool takes `name` and `arguments`; put the tool's own in `arguments`");
    }
    Ok((name, object(outer.get("arguments")).ok_or("`arguments` must be a JSON object")?))
}

/// Returns the name of the inner tool, if these are the params of a valid call of `call_tool`.
pub fn inner_name(params: &Object) -> Option<ByteString> {
    params.string("name").filter(|name| name == NAME)?;
    inner_call(params).ok().map(|(name, _)| name)
}
