//! Writes a chat completion for a client, whole or in chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::call_id;
use crate::codec::StreamWriter;
use crate::json::{Lazy, NULL, Raw, Text, Value, Writer, array, joined, nullable};
use crate::reply::{
    BlockKind, Choice, Event, OutputBlock, PendingReasoning, Position, Reply, ReplyContext,
    StopReason,
};
use crate::request::ToolKind;
use crate::tools::ClientTool;
use crate::usage::ReportedUsage;
use crate::{Api, Failure, ResponseMeta};

pub fn whole(reply: &Reply, context: &ReplyContext, meta: &ResponseMeta, out: &mut Writer) {
    let choices = array(|out| {
        for (index, choice) in &reply.choices {
            out.item(obj! {
                "index": *index,
                "message": message(choice, context),
                "finish_reason": finish_reason(choice.stop),
            });
        }
    });
    envelope(meta, "chat.completion", choices, usage(reply.usage)).write(out);
}

fn message(choice: &Choice, context: &ReplyContext) -> impl Value {
    let texts = choice.blocks.iter().filter(|it| it.kind == BlockKind::Text).map(|it| &it.text);
    let is_shown = |block: &&OutputBlock| {
        matches!(block.kind, BlockKind::Reasoning(_)) && !block.text.is_empty()
    };
    let reasoning = choice.blocks.iter().filter(is_shown).map(|it| &it.text);
    let has_calls = choice.blocks.iter().any(|it| matches!(it.kind, BlockKind::Call { .. }));
    Lazy(move |out| {
        let calls = array(|out| {
            let mut pending = PendingReasoning::default();
            for block in &choice.blocks {
                pending.add(block);
                if let BlockKind::Call { id, tool } = &block.kind {
                    out.item(tool_call(
                        None,
                        call_id::write(id, pending.take_mark(&context.stamp)),
                        tool,
                        block,
                    ));
                }
            }
        });
        let message = obj! {
            "role": "assistant",
            "content": Lazy(|out| match has_calls && texts.clone().next().is_none() {
                true => NULL.write(out),
                false => joined(texts, "").write(out),
            }),
            "reasoning_content": reasoning.clone().next().map(|_| joined(reasoning, "")),
            "tool_calls": has_calls.then_some(calls),
        };
        message.write(out);
    })
}

fn tool_call(index: Option<usize>, id: Text, tool: &ClientTool, block: &OutputBlock) -> impl Value {
    let is_custom = tool.kind == ToolKind::FreeForm;
    Lazy(move |out| {
        let name = &tool.name.name;
        let call = obj! {
            "index": index,
            "id": id,
            "type": if is_custom { "custom" } else { "function" },
            "custom": is_custom.then_some(obj! { "name": name, "input": &*block.free_form_input() }),
            "function": (!is_custom).then_some(obj! { "name": name, "arguments": &block.text }),
        };
        call.write(out);
    })
}

fn finish_reason(stop: StopReason) -> &'static str {
    match stop {
        StopReason::End | StopReason::StopSequence => "stop",
        StopReason::ToolUse => "tool_calls",
        StopReason::MaxTokens => "length",
        StopReason::Refusal => "content_filter",
    }
}

fn usage(usage: ReportedUsage) -> impl Value {
    Lazy(move |out| {
        let tokens = usage.tokens;
        let usage = obj! {
            "prompt_tokens": usage.prompt(),
            "completion_tokens": tokens.output,
            "total_tokens": usage.total(),
            "prompt_tokens_details": obj! {
                "cached_tokens": tokens.cache_read,
                "cache_write_tokens": (tokens.cache_write > 0).then_some(tokens.cache_write),
            },
            "completion_tokens_details": usage.reasoning.is_some().then_some(obj! {
                "reasoning_tokens": usage.reasoning,
            }),
        };
        usage.write(out);
    })
}

fn envelope(meta: &ResponseMeta, kind: &str, choices: impl Value, usage: impl Value) -> impl Value {
    Lazy(move |out| {
        let id =
            [Text::escaped("chatcmpl-"), Text::escaped(meta.id.trim_start_matches("chatcmpl-"))];
        obj! {
            "id": joined(&id, ""),
            "object": kind,
            "created": meta.created,
            "model": &*meta.model,
            "choices": choices,
            "usage": usage,
        }
        .write(out);
    })
}

pub fn stream(context: Arc<ReplyContext>, meta: ResponseMeta) -> Box<dyn StreamWriter> {
    let include_usage =
        context.request.get("stream_options").and_then(|it| it.at(&["include_usage"]));
    let include_usage = include_usage.is_some_and(|it| it.text() == "true");
    Box::new(Stream { context, chunks: Chunks { meta, include_usage }, choices: BTreeMap::new() })
}

struct Stream {
    context: Arc<ReplyContext>,
    chunks: Chunks,
    /// The choices that have begun.
    choices: BTreeMap<u64, ChoiceState>,
}

#[derive(Default)]
struct ChoiceState {
    calls: usize,
    pending: PendingReasoning,
}

struct Chunks {
    meta: ResponseMeta,
    include_usage: bool,
}

impl Chunks {
    fn write(&self, index: u64, delta: impl Value, finish: Option<&str>, out: &mut Writer) {
        let choice = obj! { "index": index, "delta": delta, "finish_reason": nullable(finish) };
        let choices = array(|out| out.item(choice));
        out.event(
            None,
            envelope(
                &self.meta,
                "chat.completion.chunk",
                choices,
                self.include_usage.then_some(NULL),
            ),
        );
    }

    fn begin(&self, index: u64, out: &mut Writer) -> ChoiceState {
        self.write(index, obj! { "role": "assistant", "content": "" }, None, out);
        ChoiceState::default()
    }

    fn write_call(&self, index: u64, call: impl Value, out: &mut Writer) {
        self.write(index, obj! { "tool_calls": array(|out| out.item(call)) }, None, out);
    }
}

impl StreamWriter for Stream {
    fn event(&mut self, at: Position, event: Event, out: &mut Writer) {
        let (chunks, Position { choice, block, .. }) = (&self.chunks, at);
        let state = self.choices.entry(choice).or_insert_with(|| chunks.begin(choice, out));
        match (&block.kind, event) {
            (BlockKind::Text, Event::Delta(text)) => {
                chunks.write(choice, obj! { "content": text }, None, out)
            }
            (BlockKind::Reasoning(_), Event::Delta(text)) => {
                chunks.write(choice, obj! { "reasoning_content": text }, None, out)
            }
            (BlockKind::Reasoning(_), Event::Stop) => state.pending.add(block),
            // A free-form input is known only once its arguments are complete.
            (BlockKind::Call { id, tool }, Event::Start | Event::Stop)
                if (tool.kind == ToolKind::FreeForm) == matches!(event, Event::Stop) =>
            {
                let id = call_id::write(id, state.pending.take_mark(&self.context.stamp));
                chunks.write_call(choice, tool_call(Some(state.calls), id, tool, block), out);
                state.calls += 1;
            }
            (BlockKind::Call { tool, .. }, Event::Delta(text))
                if tool.kind != ToolKind::FreeForm =>
            {
                let index = state.calls.saturating_sub(1);
                chunks.write_call(
                    choice,
                    obj! { "index": index, "function": obj! { "arguments": text } },
                    out,
                );
            }
            _ => {}
        }
    }

    fn end(&mut self, reply: &Reply, out: &mut Writer) {
        for (&index, choice) in &reply.choices {
            self.choices.entry(index).or_insert_with(|| self.chunks.begin(index, out));
            self.chunks.write(index, Raw("{}"), Some(finish_reason(choice.stop)), out);
        }
        if self.chunks.include_usage {
            out.event(
                None,
                envelope(&self.chunks.meta, "chat.completion.chunk", Raw("[]"), usage(reply.usage)),
            );
        }
        out.event(None, Raw("[DONE]"));
    }

    fn fail(&mut self, failure: &Failure, out: &mut Writer) {
        failure.write_event(Api::Chat, out);
    }
}
