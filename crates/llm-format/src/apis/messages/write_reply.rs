//! Writes a message for a client, whole or as events.

use std::sync::Arc;

use crate::codec::StreamWriter;
use crate::json::{Lazy, NULL, Raw, Value, Writer, array, nullable};
use crate::reply::{BlockKind, Event, OutputBlock, Position, Reply, ReplyContext, StopReason};
use crate::usage::ReportedUsage;
use crate::{Api, Failure, ResponseMeta, Tokens};

pub fn whole(reply: &Reply, context: &ReplyContext, meta: &ResponseMeta, out: &mut Writer) {
    let (blocks, stop) = reply.first();
    let end = blocks.iter().rposition(|block| !is_bare_signature(block)).map_or(0, |last| last + 1);
    let content = array(|out| {
        for block in &blocks[..end] {
            match &block.kind {
                BlockKind::Text => out.item(obj! { "type": "text", "text": &block.text }),
                BlockKind::Reasoning(_) => {
                    out.item(obj! {
                        "type": "thinking",
                        "thinking": &block.text,
                        "signature": block.mark(&context.stamp),
                    });
                }
                BlockKind::Call { id, tool } => {
                    // The tool must not run on a part of its arguments, or on none of them.
                    let input = block.arguments().unwrap_or_else(|| match stop {
                        StopReason::MaxTokens => "{}".into(),
                        _ => obj! { "invalid_arguments": &block.text }.into_text(),
                    });
                    out.item(obj! {
                        "type": "tool_use",
                        "id": id,
                        "name": &tool.name.name,
                        "input": Raw(&input),
                    });
                }
            }
        }
    });
    message(meta, content, Some(stop), reply.usage).write(out);
}

/// Returns true for reasoning with no text. It is left out at the end of a message, because Claude Code
/// takes the last block for the answer, and no provider insists on a signature that leads to nothing.
fn is_bare_signature(block: &OutputBlock) -> bool {
    matches!(block.kind, BlockKind::Reasoning(_)) && block.text.is_empty()
}

fn message(
    meta: &ResponseMeta,
    content: impl Value,
    stop: Option<StopReason>,
    reported: ReportedUsage,
) -> impl Value {
    Lazy(move |out| {
        let message = obj! {
            "id": format!("msg_{}", meta.id),
            "type": "message",
            "role": "assistant",
            "model": &*meta.model,
            "content": content,
            "stop_reason": nullable(stop.map(stop_reason)),
            "stop_sequence": NULL,
            "usage": usage(reported),
        };
        message.write(out);
    })
}

fn stop_reason(stop: StopReason) -> &'static str {
    match stop {
        StopReason::End => "end_turn",
        StopReason::StopSequence => "stop_sequence",
        StopReason::ToolUse => "tool_use",
        StopReason::MaxTokens => "max_tokens",
        StopReason::Refusal => "refusal",
    }
}

fn usage(ReportedUsage { tokens, reasoning }: ReportedUsage) -> impl Value {
    Lazy(move |out| {
        let usage = obj! {
            "input_tokens": tokens.input,
            "cache_creation_input_tokens": tokens.cache_write,
            "cache_read_input_tokens": tokens.cache_read,
            "output_tokens": tokens.output,
            "output_tokens_details": reasoning.is_some().then_some(obj! {
                "thinking_tokens": reasoning,
            }),
        };
        usage.write(out);
    })
}

pub fn stream(context: Arc<ReplyContext>, meta: ResponseMeta) -> Box<dyn StreamWriter> {
    Box::new(Stream { context, meta, has_begun: false, index: 0, is_open: false, held: Vec::new() })
}

struct Stream {
    context: Arc<ReplyContext>,
    meta: ResponseMeta,
    has_begun: bool,
    /// The index of the block that is open, or else of the next.
    index: usize,
    is_open: bool,
    /// The marks of reasoning with no text, which are written only if another block follows.
    held: Vec<String>,
}

const EMPTY_THINKING: Raw = Raw(r#"{"type":"thinking","thinking":"","signature":""}"#);

fn send(kind: &str, members: impl FnOnce(&mut Writer), out: &mut Writer) {
    out.event(Some(kind), obj! { "type": kind; members });
}

impl Stream {
    /// The usage here is 0, because most providers report theirs only at the end.
    fn begin(&mut self, out: &mut Writer) {
        if !std::mem::replace(&mut self.has_begun, true) {
            let usage = ReportedUsage { tokens: Tokens::default(), reasoning: None };
            send(
                "message_start",
                |out| out.member("message", message(&self.meta, Raw("[]"), None, usage)),
                out,
            );
        }
    }

    fn start(&mut self, block: impl Value, out: &mut Writer) {
        for mark in std::mem::take(&mut self.held) {
            self.send_block("content_block_start", "content_block", EMPTY_THINKING, out);
            self.stop_thinking(mark, out);
        }
        self.send_block("content_block_start", "content_block", block, out);
        self.is_open = true;
    }

    fn delta(&self, kind: &str, key: &str, text: impl Value, out: &mut Writer) {
        self.send_block(
            "content_block_delta",
            "delta",
            obj! { "type": kind; |out| out.member(key, text) },
            out,
        );
    }

    fn stop_thinking(&mut self, mark: String, out: &mut Writer) {
        self.delta("signature_delta", "signature", mark, out);
        self.stop(out);
    }

    fn stop(&mut self, out: &mut Writer) {
        send("content_block_stop", |out| out.member("index", self.index), out);
        (self.index, self.is_open) = (self.index + 1, false);
    }

    fn send_block(&self, kind: &str, key: &str, value: impl Value, out: &mut Writer) {
        out.event(
            Some(kind),
            obj! { "type": kind, "index": self.index; |out| out.member(key, value) },
        );
    }
}

impl StreamWriter for Stream {
    fn event(&mut self, at: Position, event: Event, out: &mut Writer) {
        self.begin(out);
        match (&at.block.kind, event) {
            (BlockKind::Text, Event::Start) => self.start(obj! { "type": "text", "text": "" }, out),
            (BlockKind::Text, Event::Delta(text)) => self.delta("text_delta", "text", text, out),
            (BlockKind::Reasoning(_), Event::Start) => {}
            (BlockKind::Reasoning(_), Event::Delta(text)) => {
                if !self.is_open {
                    self.start(EMPTY_THINKING, out);
                }
                self.delta("thinking_delta", "thinking", text, out);
            }
            (BlockKind::Reasoning(_), Event::Stop) if self.is_open => {
                self.stop_thinking(at.block.mark(&self.context.stamp), out)
            }
            (BlockKind::Reasoning(_), Event::Stop) => {
                self.held.push(at.block.mark(&self.context.stamp))
            }
            (BlockKind::Call { id, tool }, Event::Start) => {
                self.start(
                    obj! {
                        "type": "tool_use",
                        "id": id,
                        "name": &tool.name.name,
                        "input": Raw("{}"),
                    },
                    out,
                );
            }
            (BlockKind::Call { .. }, Event::Delta(text)) => {
                self.delta("input_json_delta", "partial_json", text, out)
            }
            (BlockKind::Text | BlockKind::Call { .. }, Event::Stop) => self.stop(out),
        }
    }

    fn end(&mut self, reply: &Reply, out: &mut Writer) {
        self.begin(out);
        let delta = obj! { "stop_reason": stop_reason(reply.first().1), "stop_sequence": NULL };
        out.event(
            Some("message_delta"),
            obj! { "type": "message_delta", "delta": delta, "usage": usage(reply.usage) },
        );
        send("message_stop", |_| {}, out);
    }

    fn fail(&mut self, failure: &Failure, out: &mut Writer) {
        failure.write_event(Api::Messages, out);
    }
}
