//! Writes Gemini's reply for a client, whole or as events.
//!
//! Gemini CLI keeps no thoughts in its history, so their signatures go on the part that follows them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::StreamWriter;
use crate::json::{Lazy, Raw, Text, Value, Writer, array};
use crate::reply::{
    BlockKind, Choice, Event, OutputBlock, PendingReasoning, Position, Reply, ReplyContext,
    StopReason,
};
use crate::signature::Stamp;
use crate::usage::ReportedUsage;
use crate::{Api, Failure, ResponseMeta};

pub fn whole(reply: &Reply, context: &ReplyContext, meta: &ResponseMeta, out: &mut Writer) {
    let candidates = |out: &mut Writer| {
        for (index, choice) in &reply.choices {
            let parts = |out: &mut Writer| {
                let mut parts = Parts::default();
                for block in &choice.blocks {
                    if !block.text.is_empty() {
                        parts.write(block, &block.text, &context.stamp, out);
                    }
                    parts.pending.add(block);
                }
                parts.end(false, &context.stamp, out);
            };
            out.item(candidate(*index, parts, Some(choice)));
        }
    };
    envelope(meta, candidates, Some(reply.usage)).write(out);
}

/// Writes the parts of one candidate.
#[derive(Default)]
struct Parts {
    pending: PendingReasoning,
    has_calls: bool,
    has_any: bool,
}

impl Parts {
    /// Writes a piece of a block's text, or a whole call. A call whose arguments are cut off is left
    /// out, since the client would run it.
    fn write(&mut self, block: &OutputBlock, text: &Text, stamp: &Stamp, out: &mut Writer) {
        match &block.kind {
            BlockKind::Reasoning(_) => out.item(obj! { "text": text, "thought": true }),
            BlockKind::Text => {
                out.item(obj! { "text": text, "thoughtSignature": self.pending.take_mark(stamp) })
            }
            BlockKind::Call { id, tool } => {
                let Some(arguments) = block.arguments() else { return };
                // The first call always has a mark, which tells that Gemini did not make it.
                let is_first = !std::mem::replace(&mut self.has_calls, true);
                let mark =
                    self.pending.take_mark(stamp).or_else(|| is_first.then(|| stamp.mark([])));
                let call = obj! { "id": id, "name": &tool.name.name, "args": Raw(&arguments) };
                out.item(obj! { "functionCall": call, "thoughtSignature": mark });
            }
        }
        self.has_any = true;
    }

    /// Writes the signature that nothing followed. Content must have a part, so `needs_part` says to
    /// write an empty one in any case.
    fn end(&mut self, needs_part: bool, stamp: &Stamp, out: &mut Writer) {
        let mark = self.pending.take_mark(stamp);
        if mark.is_some() || needs_part || !self.has_any {
            out.item(obj! { "text": "", "thoughtSignature": mark });
        }
    }
}

fn candidate(index: u64, parts: impl FnOnce(&mut Writer), ended: Option<&Choice>) -> impl Value {
    Lazy(move |out| {
        obj! {
            "content": obj! { "role": "model", "parts": array(parts) },
            "finishReason": ended.map(finish_reason),
            "index": index,
        }
        .write(out);
    })
}

fn finish_reason(choice: &Choice) -> &'static str {
    let is_malformed = |block: &OutputBlock| {
        matches!(block.kind, BlockKind::Call { .. }) && block.arguments().is_none()
    };
    match choice.stop {
        StopReason::MaxTokens => "MAX_TOKENS",
        StopReason::Refusal => "SAFETY",
        _ if choice.blocks.iter().any(is_malformed) => "MALFORMED_FUNCTION_CALL",
        StopReason::End | StopReason::StopSequence | StopReason::ToolUse => "STOP",
    }
}

fn envelope(
    meta: &ResponseMeta,
    candidates: impl FnOnce(&mut Writer),
    usage: Option<ReportedUsage>,
) -> impl Value {
    Lazy(move |out| {
        obj! {
            "candidates": array(candidates),
            "usageMetadata": usage.map(usage_metadata),
            "modelVersion": &*meta.model,
            "responseId": &*meta.id,
        }
        .write(out);
    })
}

fn usage_metadata(usage: ReportedUsage) -> impl Value {
    Lazy(move |out| {
        let tokens = usage.tokens;
        let reasoning = usage.reasoning.map(|it| it.min(tokens.output)).filter(|it| *it > 0);
        let metadata = obj! {
            "promptTokenCount": usage.prompt(),
            "candidatesTokenCount": tokens.output - reasoning.unwrap_or(0),
            "totalTokenCount": usage.total(),
            "cachedContentTokenCount": (tokens.cache_read > 0).then_some(tokens.cache_read),
            "thoughtsTokenCount": reasoning,
        };
        metadata.write(out);
    })
}

pub fn stream(context: Arc<ReplyContext>, meta: ResponseMeta) -> Box<dyn StreamWriter> {
    Box::new(Stream { context, meta, choices: BTreeMap::new() })
}

struct Stream {
    context: Arc<ReplyContext>,
    meta: ResponseMeta,
    choices: BTreeMap<u64, Parts>,
}

impl StreamWriter for Stream {
    fn event(&mut self, Position { choice, block, .. }: Position, event: Event, out: &mut Writer) {
        let parts = self.choices.entry(choice).or_default();
        let text = match (&block.kind, event) {
            (BlockKind::Text | BlockKind::Reasoning(_), Event::Delta(text)) => text,
            (BlockKind::Call { .. }, Event::Stop) if block.arguments().is_some() => &block.text,
            (BlockKind::Reasoning(_), Event::Stop) => return parts.pending.add(block),
            _ => return,
        };
        let part = |out: &mut Writer| parts.write(block, text, &self.context.stamp, out);
        out.event(None, envelope(&self.meta, |out| out.item(candidate(choice, part, None)), None));
    }

    fn end(&mut self, reply: &Reply, out: &mut Writer) {
        let candidates = |out: &mut Writer| {
            for (&index, choice) in &reply.choices {
                let parts = self.choices.entry(index).or_default();
                out.item(candidate(
                    index,
                    |out| parts.end(true, &self.context.stamp, out),
                    Some(choice),
                ));
            }
        };
        out.event(None, envelope(&self.meta, candidates, Some(reply.usage)));
    }

    fn fail(&mut self, failure: &Failure, out: &mut Writer) {
        failure.write_event(Api::Gemini, out);
    }
}
