//! OpenAI's chat completions, answered by Anthropic or Gemini.
//!
//! A request is read once into an `Ask`, which each provider's writer takes. A reply, whole or
//! streamed, is read into `Piece`s, which become a completion or its chunks.

mod anthropic_reply;
mod anthropic_request;
mod ask;
mod call_id;
mod completion;
mod conversation;
mod gemini_reply;
mod gemini_request;
mod tools;

pub use call_id::with_bare_call_ids;
pub use completion::{Chunks, response};

use super::{Dialect, Rejected};
use crate::{Json, Object};
use ask::Ask;

/// The body to send to a provider of the dialect `to`, for its bare `model`.
pub fn request(to: Dialect, body: &Object, model: &str) -> Result<Json, Rejected> {
    match to {
        Dialect::OpenAi => Ok(body.clone().with("model", Json::of(model)).to_json()),
        Dialect::Anthropic => anthropic_request::write(Ask::read(body)?, model),
        Dialect::Gemini => gemini_request::write(Ask::read(body)?, model),
    }
}
