//! Makes and inspects the results of tools.

use greenroom_protocol::Json;
use serde_json::{Value, json};

/// Returns true if a tool's result says that the tool failed.
pub fn is_tool_error(result: &Json) -> bool {
    result.mentions(r#""isError""#) && result.at(&["isError"]) == Some(Json::TRUE)
}

/// Returns a tool's result in the gateway's own words.
pub fn text_result(text: &str, is_error: bool) -> Json {
    Json::of(&json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}

/// Returns a failure as a tool's result, so that the model reads it and can correct itself.
pub fn failure(cause: &str) -> Json {
    text_result(cause, true)
}

/// Returns one block of text for a result's `content`.
pub fn text_content(text: String) -> Value {
    json!({"type": "text", "text": text})
}
