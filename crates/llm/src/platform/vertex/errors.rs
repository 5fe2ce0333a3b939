//! Says what Vertex's errors mean. Google's front end writes them in its own shape, also for Claude,
//! and in an array if the request was for a stream.

use greenroom_llm_format::{Api, ApiFormat, Fault};
use serde_json::Value;

use crate::platform::error::Refusal;

/// These phrases mark a 400 or 403 that any request for the model would get.
const ABOUT_THE_MODEL: [&str; 4] = [
    "is not servable in region",
    "not allowed to use Publisher Model",
    "constraints/vertexai.",
    "is not supported in region",
];

/// Sets an error's fault, and its API's shape.
pub fn interpret(refusal: &mut Refusal, api: Option<Api>) {
    let mut body: Value = serde_json::from_str(&refusal.body).unwrap_or_default();
    if let Some(first) = body.get_mut(0).map(Value::take) {
        (refusal.body, body) = (first.to_string(), first);
    }
    if body["type"] == "error" {
        return;
    }
    let message = refusal.message();
    let mut details = body["error"]["details"].as_array().into_iter().flatten();
    refusal.fault = match refusal.status.as_u16() {
        403 if details.any(|it| it["reason"] == "BILLING_DISABLED") => Some(Fault::Account),
        400 | 403 if ABOUT_THE_MODEL.iter().any(|it| message.contains(it)) => Some(Fault::Model),
        // The request named a file in Cloud Storage that the project may not read.
        403 | 404 if message.contains("storage.") || message.contains("gs://") => {
            Some(Fault::Request)
        }
        401 | 403 => Some(Fault::Key),
        404 if message.contains("Publisher Model") || message.contains("Endpoint") => {
            Some(Fault::Model)
        }
        429 => Some(Fault::RateLimit),
        _ => None,
    };
    if api == Some(Api::Messages) {
        refusal.reshape(ApiFormat::Anthropic);
    }
}
