//! Translates OpenAI's chat completions for Anthropic and Gemini, and their replies back.
//!
//! A request is read once into a `ChatRequest`, which each provider's writer takes. A reply, whole or
//! streamed, is read into `StreamEvent`s, which become a completion or its chunks.

mod anthropic_reply;
mod anthropic_request;
mod call_id;
mod chat_request;
mod completion;
mod conversation;
mod events;
mod gemini_reply;
mod gemini_request;
mod tools;

pub use call_id::with_bare_call_ids;
pub use completion::{StreamTranslator, response};

use chat_request::ChatRequest;
use greenroom_protocol::{Json, Object};

use super::{ApiFormat, InvalidParameter};

/// Returns the body to send to a provider of the format `to`, for its bare `model`.
pub fn request(to: ApiFormat, body: &Object, model: &str) -> Result<Json, InvalidParameter> {
    match to {
        ApiFormat::OpenAi => Ok(body.clone().with("model", Json::of(model)).to_json()),
        ApiFormat::Anthropic => anthropic_request::write(ChatRequest::read(body)?, model),
        ApiFormat::Gemini => gemini_request::write(ChatRequest::read(body)?, model),
    }
}
