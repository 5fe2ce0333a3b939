//! Reads Anthropic's messages, and the events that stream one.

use std::collections::BTreeMap;

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

use super::call_id::CallId;
use super::events::{NO_ANSWER, ParsedEvents, StreamEvent, arguments};
use crate::InvalidResponse;
use crate::members::{Lenient, nonempty};
use crate::usage::ReportedUsage;

/// Keeps the state of a streamed message between its events.
#[derive(Default)]
pub struct Reader {
    open: BTreeMap<u64, Block>,
    /// Signed thinking blocks, which the id of the next call will carry.
    thoughts: Vec<Json>,
    calls: usize,
}

enum Block {
    Thinking {
        text: String,
        signature: String,
    },
    /// A tool call. `unsent` holds the arguments that the block began with, until a delta replaces
    /// them.
    Call {
        index: usize,
        unsent: Option<ByteString>,
    },
}

/// Reads a message that was not streamed.
pub fn whole(message: &Object) -> Result<ParsedEvents, InvalidResponse> {
    let blocks = message.get("content").and_then(Json::items).ok_or(NO_ANSWER)?;
    let mut reader = Reader::default();
    let mut events = Vec::new();
    for block in blocks.iter().filter_map(Json::object) {
        let mut event = reader.start(0, &block);
        if let (
            Some(StreamEvent::Call { arguments, .. }),
            Some(StreamEvent::Arguments { text, .. }),
        ) = (&mut event, reader.stop(0))
        {
            *arguments = text;
        }
        events.extend(event);
    }
    events.push(finish(&message.text("stop_reason")));
    let usage = ReportedUsage::anthropic(&message.child("usage"), None);
    Ok((events.into_iter().map(|event| (0, event)).collect(), usage))
}

impl Reader {
    /// Reads one event of a stream. `earlier` is the usage so far.
    pub fn read(&mut self, raw: &Object, earlier: Option<ReportedUsage>) -> ParsedEvents {
        let at = raw.count("index");
        let mut usage = raw.child("usage");
        let event = match &*raw.text("type") {
            "message_start" => {
                usage = raw.child("message").child("usage");
                Some(StreamEvent::Start)
            }
            "content_block_start" => self.start(at, &raw.child("content_block")),
            "content_block_delta" => self.extend(at, &raw.child("delta")),
            "content_block_stop" => self.stop(at),
            "message_delta" => raw.child("delta").string("stop_reason").map(|why| finish(&why)),
            _ => None,
        };
        (
            event.into_iter().map(|event| (0, event)).collect(),
            ReportedUsage::anthropic(&usage, earlier),
        )
    }

    fn start(&mut self, at: u64, block: &Object) -> Option<StreamEvent> {
        match &*block.text("type") {
            "text" => Some(StreamEvent::Text(block.text("text"))),
            "thinking" => {
                let (text, signature) = (block.text("thinking"), block.text("signature").into());
                self.open.insert(at, Block::Thinking { text: text.to_string(), signature });
                Some(StreamEvent::Reasoning(text))
            }
            "redacted_thinking" => {
                self.thoughts.push(block.to_json());
                None
            }
            "tool_use" => {
                let index = self.calls;
                self.calls += 1;
                let unsent = Some(arguments(block.get("input")));
                self.open.insert(at, Block::Call { index, unsent });
                let carried = object! { "thinking": nonempty(std::mem::take(&mut self.thoughts)) };
                let id = CallId::write(&block.text("id"), &carried);
                Some(StreamEvent::Call {
                    index,
                    id,
                    name: block.text("name"),
                    arguments: "".into(),
                })
            }
            _ => None,
        }
    }

    fn extend(&mut self, at: u64, delta: &Object) -> Option<StreamEvent> {
        match (&*delta.text("type"), self.open.get_mut(&at)) {
            ("text_delta", _) => Some(StreamEvent::Text(delta.text("text"))),
            ("thinking_delta", Some(Block::Thinking { text, .. })) => {
                let more = delta.text("thinking");
                text.push_str(&more);
                Some(StreamEvent::Reasoning(more))
            }
            ("signature_delta", Some(Block::Thinking { signature, .. })) => {
                signature.push_str(&delta.text("signature"));
                None
            }
            ("input_json_delta", Some(Block::Call { index, unsent })) => {
                let text = delta.string("partial_json").filter(|text| !text.is_empty())?;
                *unsent = None;
                Some(StreamEvent::Arguments { index: *index, text })
            }
            _ => None,
        }
    }

    fn stop(&mut self, at: u64) -> Option<StreamEvent> {
        match self.open.remove(&at)? {
            Block::Thinking { text, signature } => {
                let block =
                    object! { "type": "thinking", "thinking": text, "signature": signature };
                self.thoughts.push(block);
                None
            }
            Block::Call { index, unsent } => Some(StreamEvent::Arguments { index, text: unsent? }),
        }
    }
}

fn finish(stop_reason: &str) -> StreamEvent {
    StreamEvent::Finish(match stop_reason {
        "tool_use" => "tool_calls",
        "max_tokens" | "model_context_window_exceeded" => "length",
        "refusal" => "content_filter",
        "schema_enforcement_failed" => {
            return StreamEvent::Failed(InvalidResponse(
                "the model's answer could not be held to the schema",
            ));
        }
        _ => "stop",
    })
}
