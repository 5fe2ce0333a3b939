//! Fits a tool's schemas to what clients insist on. One that does not fit would make them refuse
//! the whole list.
//!
//! Arguments are an object in both eras. Structured output is one only in the legacy era, so for
//! its clients any other goes under `result`, where the official SDKs put it too.

use crate::json::{Json, Object};

const INPUT: &str = "inputSchema";
const OUTPUT: &str = "outputSchema";
const CONTENT: &str = "structuredContent";
const MAX_DEPTH: usize = 64;

fn describes_an_object(schema: &Object) -> bool {
    schema.string("type").is_some_and(|kind| kind == "object")
}

fn output_to_wrap(tool: &Object) -> Option<Object> {
    tool.object(OUTPUT).filter(|schema| !describes_an_object(schema))
}

fn under_result(value: Json) -> Json {
    Object::default().with("result", value).to_json()
}

/// Makes a tool's input schema describe an object.
pub fn fit_input(tool: &mut Object) {
    let schema = tool.object(INPUT).unwrap_or_default();
    if !describes_an_object(&schema) {
        tool.set(INPUT, schema.with("type", Json::of("object")).to_json());
    }
}

/// Makes a tool's output schema describe an object, as legacy clients require.
pub fn fit_legacy_output(tool: &mut Object) {
    if let Some(schema) = output_to_wrap(tool) {
        let wrapper = Object::default()
            .with_some("$schema", schema.get("$schema").cloned())
            .with("type", Json::of("object"))
            .with("properties", under_result(repoint(&schema.to_json(), MAX_DEPTH)))
            .with("required", Json::of(&["result"]));
        tool.set(OUTPUT, wrapper.to_json());
    } else if tool.get(OUTPUT).is_some_and(|schema| schema.object().is_none()) {
        tool.take(OUTPUT);
    }
}

/// Makes a result agree with [`fit_legacy_output`]. `tool` gives the server's own definition.
pub fn fit_legacy_result(result: Json, tool: impl FnOnce() -> Option<Object>) -> Json {
    let structured = result.mentions(CONTENT);
    let Some(members) = structured.then(|| result.object()).flatten() else { return result };
    let wraps =
        |content: &Json| !content.is_object() || tool().as_ref().and_then(output_to_wrap).is_some();
    match members.get(CONTENT).cloned().filter(wraps) {
        Some(content) => members.with(CONTENT, under_result(content)).to_json(),
        None => result,
    }
}

/// Keeps the pointers in a schema, or in an array of them, on their targets under the new root.
fn repoint(schema: &Json, depth: usize) -> Json {
    let Some(depth) = depth.checked_sub(1) else { return schema.clone() };
    if let Some(items) = schema.items() {
        return Json::array(&items.iter().map(|item| repoint(item, depth)).collect::<Vec<_>>());
    }
    // Pointers below an `$id` start from there, wherever that stands.
    let is_a_base = |members: &Object| members.string("$id").is_some_and(|id| !id.starts_with('#'));
    let Some(members) = schema.object().filter(|members| !is_a_base(members)) else {
        return schema.clone();
    };
    map_members(&members, |keyword, value| match keyword {
        "$ref" | "$dynamicRef" => match value.string().as_ref().and_then(|it| it.strip_prefix('#'))
        {
            Some(path) if path.is_empty() || path.starts_with('/') => {
                Json::of(&format!("#/properties/result{path}"))
            }
            _ => value.clone(),
        },
        "const" | "enum" | "default" | "examples" => value.clone(),
        "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas"
        | "dependencies" => value
            .object()
            .map_or(value.clone(), |named| map_members(&named, |_, each| repoint(each, depth))),
        _ => repoint(value, depth),
    })
}

fn map_members(object: &Object, change: impl Fn(&str, &Json) -> Json) -> Json {
    object
        .iter()
        .map(|(key, value)| (key.clone(), change(key, value)))
        .collect::<Object>()
        .to_json()
}
