//! Reads Gemini's replies. The events of a stream have the shape of a whole one.

use std::collections::BTreeMap;

use greenroom_protocol::Object;

use super::call_id::CallId;
use super::events::{ParsedEvents, StreamEvent, arguments};
use crate::members::Lenient;
use crate::usage::ReportedUsage;
use crate::{InvalidResponse, ResponseMeta};

/// Keeps the state of each candidate between the events of a stream.
#[derive(Default)]
pub struct Reader {
    candidates: BTreeMap<u64, Candidate>,
}

#[derive(Default)]
struct Candidate {
    calls: usize,
    finished: bool,
}

impl Reader {
    /// Reads a whole reply, or one event of a stream.
    pub fn read(&mut self, reply: &Object, meta: &ResponseMeta) -> ParsedEvents {
        let mut events = Vec::new();
        for given in reply.children("candidates") {
            let choice = given.count("index");
            let candidate = self.candidates.entry(choice).or_default();
            events.push((choice, StreamEvent::Start));
            for part in given.child("content").children("parts") {
                events.push((choice, candidate.read(&part, choice, meta)));
            }
            if let Some(reason) = given.string("finishReason").filter(|_| !candidate.finished) {
                candidate.finished = true;
                events.push((choice, candidate.finish(&reason)));
            }
        }
        if reply.child("promptFeedback").present("blockReason").is_some() {
            events.push((0, StreamEvent::Finish("content_filter")));
        }
        (events, ReportedUsage::gemini(&reply.child("usageMetadata")))
    }
}

impl Candidate {
    fn read(&mut self, part: &Object, choice: u64, meta: &ResponseMeta) -> StreamEvent {
        if let Some(call) = part.object("functionCall") {
            let index = self.calls;
            self.calls += 1;
            let bare = format!("call_{}_{choice}_{index}", meta.id.trim_start_matches("chatcmpl-"));
            let carried = object! {
                "id": call.string("id"),
                "thoughtSignature": part.string("thoughtSignature"),
            };
            let id = CallId::write(&bare, &carried);
            StreamEvent::Call {
                index,
                id,
                name: call.text("name"),
                arguments: arguments(call.get("args")),
            }
        } else if part.is_true("thought") {
            StreamEvent::Reasoning(part.text("text"))
        } else if part.present("inlineData").is_some() {
            StreamEvent::Failed(InvalidResponse(
                "the model answered with media, which only its native route carries",
            ))
        } else {
            StreamEvent::Text(part.text("text"))
        }
    }

    fn finish(&self, reason: &str) -> StreamEvent {
        StreamEvent::Finish(match reason {
            "MAX_TOKENS" | "CONTINUATION" => "length",
            "SAFETY"
            | "RECITATION"
            | "LANGUAGE"
            | "BLOCKLIST"
            | "PROHIBITED_CONTENT"
            | "SPII"
            | "IMAGE_SAFETY"
            | "IMAGE_PROHIBITED_CONTENT"
            | "IMAGE_RECITATION"
            | "ESCALATION"
            | "PUP_LIMITED_DISABLED"
            | "MODEL_ARMOR" => "content_filter",
            "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" => {
                return StreamEvent::Failed(InvalidResponse(
                    "the model failed to make a valid tool call",
                ));
            }
            "MALFORMED_RESPONSE" | "MISSING_THOUGHT_SIGNATURE" => {
                return StreamEvent::Failed(InvalidResponse(
                    "the model failed to make a valid answer",
                ));
            }
            _ if self.calls > 0 => "tool_calls",
            _ => "stop",
        })
    }
}
