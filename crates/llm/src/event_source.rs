//! Gives the events of an answer, also when its provider ignored `stream` and sent it whole.

use std::time::Duration;

use bytes::Bytes;
use greenroom_llm_format::Api;
use greenroom_net::CallError;
use greenroom_protocol::{Json, Object};

use crate::platform::EventReader;
use crate::wire;

/// The origin of a stream's events.
pub enum EventSource {
    Live(Box<EventReader>),
    /// The events that stand for a whole answer, the last first.
    Whole(Vec<Json>),
}

impl EventSource {
    /// Makes the events of a whole answer, if its API has one event that can hold it all.
    pub fn of_whole(api: Api, answer: &Json) -> Option<Self> {
        match api {
            Api::Chat => chunks(answer.object()?).map(Self::Whole),
            Api::Gemini => answer.is_object().then(|| Self::Whole(vec![answer.clone()])),
            Api::Responses | Api::Messages | Api::Converse => None,
        }
    }

    /// Returns the data of the next event. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        let reader = match self {
            Self::Live(reader) => reader,
            Self::Whole(events) => return Ok(events.pop().map(Json::into_bytes)),
        };
        match reader.next_data().await {
            Ok(Some(data)) => Ok(Some(data)),
            end => bare_error(reader.left_over()).map_or(end, |error| Ok(Some(error))),
        }
    }

    /// Returns the name of the event that was last given out, if it had one.
    pub fn event_name(&self) -> Option<&str> {
        match self {
            Self::Live(reader) => reader.event_name(),
            Self::Whole(_) => None,
        }
    }

    /// Returns how long it is since any byte came.
    pub fn silent_for(&self) -> Duration {
        match self {
            Self::Live(reader) => reader.silent_for(),
            Self::Whole(_) => Duration::ZERO,
        }
    }

    /// Lets the connection be used again.
    pub fn release(self) {
        if let Self::Live(reader) = self {
            reader.release();
        }
    }
}

/// Returns the error with which Gemini ends a failed stream, as plain JSON outside any event.
fn bare_error(left_over: &[u8]) -> Option<Bytes> {
    let rest = Bytes::copy_from_slice(left_over.trim_ascii());
    wire::parse_json(rest.clone()).ok()?.object()?.get("error").filter(|it| !it.is_null())?;
    Some(rest)
}

/// Turns a completion into a chunk with its choices and one with its usage, the last first.
fn chunks(mut completion: Object) -> Option<Vec<Json>> {
    let numbered = |(index, call): (usize, &Json)| {
        call.object().unwrap_or_default().with("index", Json::of(&index)).to_json()
    };
    let as_delta = |choice: &Json| {
        let mut choice = choice.object().unwrap_or_default();
        if let Some(mut message) = choice.take("message").and_then(|it| it.object()) {
            if let Some(calls) = message.get("tool_calls").and_then(Json::items) {
                let calls: Vec<Json> = calls.iter().enumerate().map(numbered).collect();
                message.set("tool_calls", Json::array(&calls));
            }
            choice.set("delta", message.to_json());
        }
        if choice.get("finish_reason").is_none_or(Json::is_null) {
            choice.set("finish_reason", Json::of("stop"));
        }
        choice.to_json()
    };
    let choices: Vec<Json> = completion.take("choices")?.items()?.iter().map(as_delta).collect();
    if completion.string("object").is_none_or(|object| object != "text_completion") {
        completion.set("object", Json::of("chat.completion.chunk"));
    }
    let usage = completion.take("usage").map(|usage| {
        completion.clone().with("choices", Json::literal("[]")).with("usage", usage).to_json()
    });
    let content = completion.with("choices", Json::array(&choices)).to_json();
    Some(usage.into_iter().chain([content]).collect())
}
