//! Writes OpenAI's chat completions, whole or in chunks, from the events of a provider's reply.

use std::collections::{BTreeMap, BTreeSet};

use bytestring::ByteString;
use greenroom_protocol::Json;

use super::events::{NO_ANSWER, StreamEvent};
use super::{anthropic_reply, gemini_reply};
use crate::members::nonempty;
use crate::usage::ReportedUsage;
use crate::{ApiFormat, InvalidResponse, ResponseMeta, errors};

#[derive(Default)]
struct CompletedChoice {
    text: String,
    reasoning: String,
    calls: Vec<Json>,
    finish: Option<&'static str>,
}

/// Translates a whole reply.
pub fn response(
    from: ApiFormat,
    body: &Json,
    meta: &ResponseMeta,
) -> Result<Json, InvalidResponse> {
    let reply = body.object().ok_or(NO_ANSWER)?;
    let (events, usage) = match from {
        ApiFormat::OpenAi => return Ok(body.clone()),
        ApiFormat::Anthropic => anthropic_reply::whole(&reply)?,
        ApiFormat::Gemini => gemini_reply::Reader::default().read(&reply, meta),
    };
    let mut answers = BTreeMap::<u64, CompletedChoice>::new();
    for (choice, event) in events {
        let answer = answers.entry(choice).or_default();
        match event {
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
    Ok(envelope(meta, "chat.completion", choices, usage.map(ReportedUsage::to_openai)))
}

fn whole_choice((index, answer): (u64, CompletedChoice)) -> Json {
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
pub struct StreamTranslator {
    reader: Reader,
    meta: ResponseMeta,
    include_usage: bool,
    usage: Option<ReportedUsage>,
    begun: BTreeSet<u64>,
}

enum Reader {
    OpenAi,
    Anthropic(anthropic_reply::Reader),
    Gemini(gemini_reply::Reader),
}

impl StreamTranslator {
    /// Makes a translator for a stream from a provider of the format `from`.
    pub fn new(from: ApiFormat, meta: ResponseMeta, include_usage: bool) -> Self {
        let reader = match from {
            ApiFormat::OpenAi => Reader::OpenAi,
            ApiFormat::Anthropic => Reader::Anthropic(anthropic_reply::Reader::default()),
            ApiFormat::Gemini => Reader::Gemini(gemini_reply::Reader::default()),
        };
        Self { reader, meta, include_usage, usage: None, begun: BTreeSet::new() }
    }

    /// Returns the chunks for one event. A model that gives up, as on a malformed call, yields an
    /// error.
    pub fn push(&mut self, data: &Json) -> Vec<Json> {
        let raw = data.object().unwrap_or_default();
        let (events, usage) = match &mut self.reader {
            Reader::OpenAi => return vec![data.clone()],
            Reader::Anthropic(reader) => reader.read(&raw, self.usage),
            Reader::Gemini(reader) => reader.read(&raw, &self.meta),
        };
        self.usage = usage.or(self.usage);
        let mut chunks = Vec::new();
        for (choice, event) in events {
            if self.begun.insert(choice) {
                chunks.push(self.chunk(
                    choice,
                    object! { "role": "assistant", "content": "" },
                    None,
                ));
            }
            chunks.extend(self.translate(choice, event));
        }
        chunks
    }

    /// Returns the chunks that follow a complete stream, apart from `[DONE]`.
    pub fn finish(&mut self) -> Vec<Json> {
        let usage = self.usage.take().filter(|_| self.include_usage).map(ReportedUsage::to_openai);
        let chunk = |usage| envelope(&self.meta, "chat.completion.chunk", Vec::new(), Some(usage));
        usage.map(chunk).into_iter().collect()
    }

    fn translate(&self, choice: u64, event: StreamEvent) -> Option<Json> {
        let delta = match event {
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
        envelope(&self.meta, "chat.completion.chunk", vec![choice], usage)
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

fn envelope(meta: &ResponseMeta, kind: &str, choices: Vec<Json>, usage: Option<Json>) -> Json {
    object! {
        "id": format!("chatcmpl-{}", meta.id.trim_start_matches("chatcmpl-")),
        "object": kind,
        "created": meta.created,
        "model": &*meta.model,
        "choices": choices,
        "usage": usage,
    }
}
