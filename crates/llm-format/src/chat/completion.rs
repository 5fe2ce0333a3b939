//! Writes OpenAI's chat completions, whole or in chunks, from the pieces of a provider's reply.

use std::collections::{BTreeMap, BTreeSet};

use bytestring::ByteString;
use greenroom_protocol::Json;

use super::{anthropic_reply, gemini_reply};
use crate::members::nonempty;
use crate::usage::Usage;
use crate::{ApiFormat, ResponseMeta, Unreadable, errors};

/// Something that a reply adds to one choice.
pub enum StreamEvent {
    Start,
    Text(ByteString),
    Reasoning(ByteString),
    Call { index: usize, id: String, name: ByteString, arguments: ByteString },
    Arguments { index: usize, text: ByteString },
    Finish(&'static str),
    Failed(Unreadable),
}

/// Pieces with the index of their choice, and the usage so far.
pub type Reading = (Vec<(u64, StreamEvent)>, Option<Usage>);

pub const NO_ANSWER: Unreadable = Unreadable("the reply holds no answer");

#[derive(Default)]
struct Answer {
    text: String,
    reasoning: String,
    calls: Vec<Json>,
    finish: Option<&'static str>,
}

/// Translates a whole reply.
pub fn response(from: ApiFormat, body: &Json, stamp: &ResponseMeta) -> Result<Json, Unreadable> {
    let reply = body.object().ok_or(NO_ANSWER)?;
    let (pieces, usage) = match from {
        ApiFormat::OpenAi => return Ok(body.clone()),
        ApiFormat::Anthropic => anthropic_reply::whole(&reply)?,
        ApiFormat::Gemini => gemini_reply::Reader::default().read(&reply, stamp),
    };
    let mut answers = BTreeMap::<u64, Answer>::new();
    for (choice, piece) in pieces {
        let answer = answers.entry(choice).or_default();
        match piece {
            StreamEvent::Start | StreamEvent::Arguments { .. } => {}
            StreamEvent::Text(text) => answer.text.push_str(&text),
            StreamEvent::Reasoning(text) => answer.reasoning.push_str(&text),
            StreamEvent::Call { id, name, arguments, .. } => {
                answer.calls.push(tool_call(None, id, name, arguments));
            }
            StreamEvent::Finish(reason) => answer.finish = Some(reason),
            StreamEvent::Failed(cause) => return Err(cause),
        }
    }
    let choices = nonempty(answers.into_iter().map(whole_choice).collect()).ok_or(NO_ANSWER)?;
    Ok(envelope(stamp, "chat.completion", choices, usage.map(Usage::to_openai)))
}

fn whole_choice((index, answer): (u64, Answer)) -> Json {
    let only_calls = answer.text.is_empty() && !answer.calls.is_empty();
    object! {
        "index": index,
        "message": object! {
            "role": "assistant",
            "content": if only_calls { Json::NULL } else { Json::of(&answer.text) },
            "reasoning_content": Some(answer.reasoning).filter(|text| !text.is_empty()),
            "tool_calls": nonempty(answer.calls),
        },
        "finish_reason": answer.finish.unwrap_or("stop"),
    }
}

/// Translates a stream, one event at a time.
pub struct Chunks {
    reader: Reader,
    stamp: ResponseMeta,
    include_usage: bool,
    usage: Option<Usage>,
    begun: BTreeSet<u64>,
}

enum Reader {
    OpenAi,
    Anthropic(anthropic_reply::Reader),
    Gemini(gemini_reply::Reader),
}

impl Chunks {
    pub fn new(from: ApiFormat, stamp: ResponseMeta, include_usage: bool) -> Self {
        let reader = match from {
            ApiFormat::OpenAi => Reader::OpenAi,
            ApiFormat::Anthropic => Reader::Anthropic(anthropic_reply::Reader::default()),
            ApiFormat::Gemini => Reader::Gemini(gemini_reply::Reader::default()),
        };
        Self { reader, stamp, include_usage, usage: None, begun: BTreeSet::new() }
    }

    /// The chunks for one event. A model that gives up, as on a malformed call, yields an error.
    pub fn push(&mut self, data: &Json) -> Vec<Json> {
        let event = data.object().unwrap_or_default();
        let (pieces, usage) = match &mut self.reader {
            Reader::OpenAi => return vec![data.clone()],
            Reader::Anthropic(reader) => reader.read(&event, self.usage),
            Reader::Gemini(reader) => reader.read(&event, &self.stamp),
        };
        self.usage = usage.or(self.usage);
        let mut chunks = Vec::new();
        for (choice, piece) in pieces {
            if self.begun.insert(choice) {
                chunks.push(self.chunk(
                    choice,
                    object! { "role": "assistant", "content": "" },
                    None,
                ));
            }
            chunks.extend(self.translate(choice, piece));
        }
        chunks
    }

    /// What follows a complete stream, short of `[DONE]`.
    pub fn finish(&mut self) -> Vec<Json> {
        let usage = self.usage.take().filter(|_| self.include_usage).map(Usage::to_openai);
        let chunk = |usage| envelope(&self.stamp, "chat.completion.chunk", Vec::new(), Some(usage));
        usage.map(chunk).into_iter().collect()
    }

    fn translate(&self, choice: u64, piece: StreamEvent) -> Option<Json> {
        let delta = match piece {
            StreamEvent::Start => return None,
            StreamEvent::Text(text) | StreamEvent::Reasoning(text) if text.is_empty() => {
                return None;
            }
            StreamEvent::Text(text) => object! { "content": text },
            StreamEvent::Reasoning(text) => object! { "reasoning_content": text },
            StreamEvent::Call { index, id, name, arguments } => {
                object! { "tool_calls": vec![tool_call(Some(index), id, name, arguments)] }
            }
            StreamEvent::Arguments { index, text } => {
                let call = object! { "index": index, "function": object! { "arguments": text } };
                object! { "tool_calls": vec![call] }
            }
            StreamEvent::Finish(reason) => {
                return Some(self.chunk(choice, Json::EMPTY, Some(reason)));
            }
            StreamEvent::Failed(cause) => {
                return Some(errors::body(ApiFormat::OpenAi, 502, cause.0, None, None));
            }
        };
        Some(self.chunk(choice, delta, None))
    }

    fn chunk(&self, index: u64, delta: Json, finish: Option<&str>) -> Json {
        let choice = object! { "index": index, "delta": delta, "finish_reason": Json::of(&finish) };
        let usage = self.include_usage.then_some(Json::NULL);
        envelope(&self.stamp, "chat.completion.chunk", vec![choice], usage)
    }
}

fn tool_call(index: Option<usize>, id: String, name: ByteString, arguments: ByteString) -> Json {
    object! {
        "index": index,
        "id": id,
        "type": "function",
        "function": object! { "name": name, "arguments": arguments },
    }
}

fn envelope(stamp: &ResponseMeta, kind: &str, choices: Vec<Json>, usage: Option<Json>) -> Json {
    object! {
        "id": format!("chatcmpl-{}", stamp.id.trim_start_matches("chatcmpl-")),
        "object": kind,
        "created": stamp.created,
        "model": &*stamp.model,
        "choices": choices,
        "usage": usage,
    }
}

/// The text of a call's arguments, from the object that a provider gives.
pub fn arguments(given: Option<&Json>) -> ByteString {
    given.filter(|given| given.is_object()).map_or(Json::EMPTY, Json::compact).text().into()
}
