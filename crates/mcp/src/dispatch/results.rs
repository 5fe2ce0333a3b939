//! TODO

use greenroom_protocol::Json;
use serde_json::{Value, json};

pub fn is_tool_error(result: &Json) -> bool {
    result.mentions(r#""isError""#) && result.at(&["isError"]) == Some(Json::TRUE)
}

/// A tool's result in the gateway's own words.
pub fn text_result(text: &str, is_error: bool) -> Json {
    Json::of(&json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}

/// A failure is a result, so that the model reads it and can correct itself.
pub fn failure(cause: &str) -> Json {
    text_result(cause, true)
}

pub fn text_content(text: String) -> Value {
    json!({"type": "text", "text": text})
}
