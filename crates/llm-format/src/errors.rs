//! Writes and reads errors in the shape of each API.

use greenroom_protocol::Json;
use serde_json::Value;

use super::ApiFormat;

/// Returns an error body, or a stream's error event, on which the format's SDK raises an exception.
pub fn body(
    format: ApiFormat,
    status: u16,
    message: &str,
    code: Option<&str>,
    param: Option<&str>,
) -> Json {
    let (openai, anthropic, gemini) = match status {
        401 => ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
        402 => ("insufficient_quota", "billing_error", "FAILED_PRECONDITION"),
        403 => ("permission_error", "permission_error", "PERMISSION_DENIED"),
        404 => ("invalid_request_error", "not_found_error", "NOT_FOUND"),
        413 => ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
        429 => ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
        408 | 504 => ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
        502 => ("server_error", "api_error", "UNAVAILABLE"),
        503 | 529 => ("server_error", "overloaded_error", "UNAVAILABLE"),
        500.. => ("server_error", "api_error", "INTERNAL"),
        _ => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    };
    match format {
        ApiFormat::OpenAi => object! {
            "error": object! {
                "message": message,
                "type": openai,
                "param": Json::of(&param),
                "code": Json::of(&code),
            },
        },
        ApiFormat::Anthropic => object! {
            "type": "error",
            "error": object! { "type": anthropic, "message": message },
        },
        ApiFormat::Gemini => object! {
            "error": object! { "code": u64::from(status), "message": message, "status": gemini },
        },
    }
}

/// Returns the message in any provider's error body, including those of OpenAI-compatible servers.
pub fn message(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    ["/error/message", "/0/error/message", "/message", "/error", "/detail"]
        .iter()
        .find_map(|pointer| body.pointer(pointer)?.as_str().filter(|message| !message.is_empty()))
        .map(str::to_owned)
}
