//! Reads the params of a request.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_protocol::{Json, Object};
use serde::de::DeserializeOwned;

use crate::error::McpError;

/// Returns a member of `params` that must be a string, and must be there once.
pub fn required(params: &Object, key: &str) -> Result<ByteString, McpError> {
    let text = params.string(key).filter(|_| !params.repeats(key));
    text.ok_or_else(|| {
        McpError::InvalidParams(format!("params must hold one `{key}`, as a string"))
    })
}

/// Reads the arguments of one of the gateway's own tools. The error is for the model.
pub fn parse_arguments<T: DeserializeOwned>(request: &Request) -> Result<T, String> {
    let given = request.params.get("arguments").map_or("{}", Json::text);
    serde_json::from_str(given).map_err(|error| format!("the arguments are not valid: {error}"))
}
