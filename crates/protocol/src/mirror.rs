//! Defines the headers in which a modern request repeats parts of its body.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytestring::ByteString;
use serde_json::Value;

use crate::json::{Json, Object};

/// The header that carries the protocol version.
pub const VERSION: &str = "mcp-protocol-version";
/// The header that repeats the method.
pub const METHOD: &str = "mcp-method";
/// The header that repeats the tool, prompt, resource or task that a request names.
pub const NAME: &str = "mcp-name";
/// The prefix of the headers that repeat a tool's arguments.
pub const PARAM_PREFIX: &str = "mcp-param-";
/// The header that carries a legacy session's id. It repeats nothing, but is the one other header
/// that MCP defines.
pub const SESSION: &str = "mcp-session-id";

const ANNOTATION: &str = "x-mcp-header";

/// Returns the member of `params` that says what a request is about, and that `Mcp-Name` repeats.
pub fn subject_key(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => None,
    }
}

/// Returns the value that `Mcp-Name` repeats for this request.
pub fn subject(method: &str, params: &Object) -> Option<ByteString> {
    params.string(subject_key(method)?)
}

/// Encodes text as a header's value, in base64 if it would not survive as it is.
pub fn encode(value: &str) -> Cow<'_, str> {
    let printable = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if printable && value.trim() == value && wrapped(value).is_none() {
        return value.into();
    }
    format!("=?base64?{}?=", STANDARD.encode(value)).into()
}

/// Decodes a header's value. Returns `None` if its base64 or UTF-8 is invalid.
pub fn decode(header: &str) -> Option<Cow<'_, str>> {
    match wrapped(header) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(header.into()),
    }
}

fn wrapped(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// An argument that its tool asks to have repeated in a header.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    /// The whole name, in lower case.
    pub header: String,
    path: Vec<String>,
}

impl Param {
    /// Returns the argument as header text, before encoding. Returns `None` when it is absent or
    /// null.
    pub fn value(&self, params: &Object) -> Option<ByteString> {
        let value = params.get("arguments")?.at(&self.path).filter(|value| !value.is_null())?;
        Some(value.string().unwrap_or_else(|| value.text().into()))
    }

    /// Returns whether a header, as it came, says what the body says. Numbers compare by value.
    pub fn agrees(&self, params: &Object, header: Option<&str>) -> bool {
        let (Some(value), Some(header)) = (self.value(params), header) else {
            return self.value(params).is_none() && header.is_none();
        };
        let number = params.get("arguments").and_then(|all| all.at(&self.path)?.decode::<f64>());
        decode(header).is_some_and(|text| {
            value == text.as_ref() || number.is_some_and(|number| text.parse() == Ok(number))
        })
    }
}

/// Returns the mirrored arguments of a tool, or why its annotations are invalid.
pub fn params(tool: &Json) -> Result<Vec<Param>, &'static str> {
    let mut found = Vec::new();
    if tool.mentions(ANNOTATION)
        && let Some(schema) = tool.at(&["inputSchema"]).and_then(|schema| schema.decode())
    {
        collect(&schema, Some(Vec::new()), &mut found)?;
    }
    Ok(found)
}

/// Adds the mirrored arguments in a schema to `found`. `path` is `None` once the way from the root
/// has left `properties`.
fn collect(
    schema: &Value,
    path: Option<Vec<String>>,
    found: &mut Vec<Param>,
) -> Result<(), &'static str> {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(all) => return all.iter().try_for_each(|each| collect(each, None, found)),
        _ => return Ok(()),
    };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            (ANNOTATION, name) => found.push(param(name, schema, path.clone(), found)?),
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    let path =
                        path.as_ref().map(|path| [path.clone(), vec![name.clone()]].concat());
                    collect(property, path, found)?;
                }
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

fn param(
    name: &Value,
    schema: &Value,
    path: Option<Vec<String>>,
    earlier: &[Param],
) -> Result<Param, &'static str> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = name.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let name = name.ok_or("x-mcp-header is not a legal header name")?;
    let header = format!("{PARAM_PREFIX}{}", name.to_ascii_lowercase());
    let path = path.filter(|path| !path.is_empty()).ok_or("x-mcp-header is not on a property")?;
    let primitive = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
    let typed = match &schema["type"] {
        Value::Array(kinds) => kinds.iter().all(|kind| primitive(kind) || kind == "null"),
        kind => primitive(kind),
    };
    if !typed {
        return Err("x-mcp-header is on a property that is not a string, integer or boolean");
    }
    if earlier.iter().any(|param| param.header == header) {
        return Err("x-mcp-header names one header twice");
    }
    Ok(Param { header, path })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn any_text_survives_a_header(value in ".{0,12}|=\\?base64\\?.{0,4}\\?=| a|a\n") {
            let header = encode(&value);
            prop_assert!(header.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(decode(header.trim()).unwrap(), value.as_str());
        }
    }

    fn tool(properties: Value) -> Json {
        Json::of(&json!({"inputSchema": {"type": "object", "properties": properties}}))
    }

    #[test]
    fn a_nested_number_is_compared_by_value() {
        let nested = json!({"a": {"properties": {"b": {"type": "integer", "x-mcp-header": "B"}}}});
        let [param] = &params(&tool(nested)).unwrap()[..] else { panic!("one param") };
        let call = Json::literal(r#"{"arguments":{"a":{"b":42}}}"#).object().unwrap();
        assert_eq!(param.header, "mcp-param-b");
        assert!(param.agrees(&call, Some("42.0")));
        assert!(!param.agrees(&call, Some("43")));
        assert!(!param.agrees(&call, None));
    }

    #[test]
    fn invalid_annotations_are_named() {
        let text = |name: &str| json!({"type": "string", "x-mcp-header": name});
        for properties in [
            json!({"a": text("")}),
            json!({"a": text("a b")}),
            json!({"a": text("X"), "b": text("x")}),
            json!({"a": {"type": "number", "x-mcp-header": "A"}}),
            json!({"a": {"type": "array", "items": text("A")}}),
        ] {
            assert!(params(&tool(properties.clone())).is_err(), "{properties}");
        }
    }
}
