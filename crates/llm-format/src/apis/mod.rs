//! Holds one module for each API. None of them knows another's format.

pub mod chat;
mod converse;
pub mod gemini;
pub mod messages;
mod openai;
mod replayed;
pub mod responses;

use crate::Api;
use crate::codec::{EntranceCodec, ProviderCodec};

/// Returns the codec for the providers of an API.
pub fn provider(api: Api) -> &'static ProviderCodec {
    match api {
        Api::Chat => &chat::PROVIDER,
        Api::Converse => &converse::PROVIDER,
        Api::Responses => &responses::PROVIDER,
        Api::Messages => &messages::PROVIDER,
        Api::Gemini => &gemini::PROVIDER,
    }
}

/// Returns the codec for the clients of an API. No route takes Converse, whose errors are OpenAI's.
pub fn entrance(api: Api) -> &'static EntranceCodec {
    match api {
        Api::Chat | Api::Converse => &chat::ENTRANCE,
        Api::Responses => &responses::ENTRANCE,
        Api::Messages => &messages::ENTRANCE,
        Api::Gemini => &gemini::ENTRANCE,
    }
}
