//! Writes a response and its items for a client.

use greenroom_protocol::Json;

use super::ITEM_ID_INFIX;
use crate::json::{Document, Lazy, NULL, Raw, Text, Value, Writer, array, compact, nullable};
use crate::reply::{BlockKind, OutputBlock, Reply, ReplyContext, StopReason};
use crate::request::ToolKind;
use crate::usage::ReportedUsage;
use crate::{ResponseMeta, compaction};

pub fn whole(reply: &Reply, context: &ReplyContext, meta: &ResponseMeta, out: &mut Writer) {
    let (blocks, stop) = reply.first();
    let reason = incomplete_reason(stop, context);
    // Clients expect their settings back. A stream's event must be on one line.
    let echo = |key: &str, default: &'static str| {
        let given = context.request.get(key).filter(|it| !it.is_null()).map_or(default, Json::text);
        Lazy(move |out| {
            if given.contains(['\n', '\r']) {
                Raw(&compact(given)).write(out)
            } else {
                Raw(given).write(out)
            }
        })
    };
    let response = obj! {
        "id": format!("resp{ITEM_ID_INFIX}{}", meta.id),
        "object": "response",
        "created_at": meta.created,
        "status": if reason.is_some() { "incomplete" } else { "completed" },
        "error": NULL,
        "incomplete_details": nullable(reason.is_some().then_some(obj! { "reason": reason })),
        "model": &*meta.model,
        "output": array(|out| match context.compacts {
            true => out.item(compaction_item(reply, meta)),
            false => {
                for (index, block) in blocks.iter().enumerate() {
                    out.item(item(block, &item_id(block, index, meta), Some(context)));
                }
            }
        }),
        "parallel_tool_calls": echo("parallel_tool_calls", "true"),
        "tool_choice": echo("tool_choice", r#""auto""#),
        "tools": echo("tools", "[]"),
        "store": false,
        "usage": usage(reply.usage),
    };
    response.write(out);
}

/// A summary that is cut short still does its job.
pub fn incomplete_reason(stop: StopReason, context: &ReplyContext) -> Option<&'static str> {
    match stop {
        StopReason::MaxTokens if !context.compacts => Some("max_output_tokens"),
        StopReason::Refusal => Some("content_filter"),
        StopReason::MaxTokens
        | StopReason::End
        | StopReason::StopSequence
        | StopReason::ToolUse => None,
    }
}

/// Writes the answer of `/responses/compact`: the user's messages, and a summary of the rest.
pub fn write_compacted(
    reply: &Reply,
    context: &ReplyContext,
    meta: &ResponseMeta,
    out: &mut Writer,
) {
    let document = context.request.get("input").and_then(|input| Document::of(input.text()));
    let input = document.as_ref().map(Document::root).unwrap_or_default();
    let contents = input
        .items()
        .filter(|item| item.get("role").word() == "user")
        .map(|item| item.get("content"));
    let output = array(|out| {
        for (index, content) in contents.chain(input.is_string().then_some(input)).enumerate() {
            let parts = Lazy(|out| match content.is_string() {
                true => {
                    array(|out| out.item(obj! { "type": "input_text", "text": content })).write(out)
                }
                false => content.write(out),
            });
            let id = format!("msg{ITEM_ID_INFIX}{}_{index}", meta.id);
            out.item(obj! {
                "id": id,
                "type": "message",
                "status": "completed",
                "role": "user",
                "content": parts,
            });
        }
        out.item(compaction_item(reply, meta));
    });
    let id = format!("resp{ITEM_ID_INFIX}{}", meta.id);
    obj! {
        "id": id,
        "object": "response.compaction",
        "created_at": meta.created,
        "output": output,
        "usage": usage(reply.usage),
    }
    .write(out);
}

pub fn compaction_item(reply: &Reply, meta: &ResponseMeta) -> impl Value {
    obj! {
        "id": format!("cmp{ITEM_ID_INFIX}{}", meta.id),
        "type": "compaction",
        "encrypted_content": compaction::pack_summary(reply),
    }
}

pub fn item_id(block: &OutputBlock, index: usize, meta: &ResponseMeta) -> Text<'static> {
    let prefix = match &block.kind {
        BlockKind::Text => "msg",
        BlockKind::Reasoning(_) => "rs",
        BlockKind::Call { tool, .. } => match tool.kind {
            ToolKind::Function => "fc",
            ToolKind::FreeForm => "ctc",
            ToolKind::Search => "tsc",
        },
    };
    Text::plain(&format!("{prefix}{ITEM_ID_INFIX}{}_{index}", meta.id))
}

/// Describes a block as an item. `done` is None for a block that has only begun.
pub fn item(block: &OutputBlock, id: &Text, done: Option<&ReplyContext>) -> impl Value {
    Lazy(move |out| {
        let status = if done.is_some() { "completed" } else { "in_progress" };
        let parts =
            array(|out| out.item((!block.text.is_empty()).then(|| part(block, &block.text))));
        let (call_id, tool) = match &block.kind {
            BlockKind::Text => {
                return obj! {
                    "id": id,
                    "type": "message",
                    "status": status,
                    "role": "assistant",
                    "content": parts,
                }
                .write(out);
            }
            BlockKind::Reasoning(_) => {
                let mark = done.map(|context| block.mark(&context.stamp));
                return obj! {
                    "id": id,
                    "type": "reasoning",
                    "summary": parts,
                    "encrypted_content": mark,
                }
                .write(out);
            }
            BlockKind::Call { id, tool } => (id, tool),
        };
        let arguments = block.arguments();
        let members = |out: &mut Writer| {
            match tool.kind {
                ToolKind::Function => out.member("arguments", &block.text),
                ToolKind::FreeForm => out.member("input", &*block.free_form_input()),
                ToolKind::Search => {
                    out.member("execution", "client");
                    return out.member("arguments", Raw(arguments.as_deref().unwrap_or("{}")));
                }
            }
            out.member("name", &tool.name.name);
            out.member("namespace", tool.name.namespace.as_ref());
        };
        let kind = match tool.kind {
            ToolKind::Function => "function_call",
            ToolKind::FreeForm => "custom_tool_call",
            ToolKind::Search => "tool_search_call",
        };
        let status = if done.is_some() && arguments.is_none() { "incomplete" } else { status };
        obj! { "id": id, "type": kind, "status": status, "call_id": call_id; members }.write(out);
    })
}

/// Describes the one part of a message or of a summary of reasoning.
pub fn part(block: &OutputBlock, text: &Text) -> impl Value {
    Lazy(move |out| match block.kind {
        BlockKind::Text => obj! {
            "type": "output_text",
            "text": text,
            "annotations": Raw("[]"),
            "logprobs": Raw("[]"),
        }
        .write(out),
        _ => obj! { "type": "summary_text", "text": text }.write(out),
    })
}

fn usage(usage: ReportedUsage) -> impl Value {
    Lazy(move |out| {
        let tokens = usage.tokens;
        let usage = obj! {
            "input_tokens": usage.prompt(),
            "input_tokens_details": obj! {
                "cached_tokens": tokens.cache_read,
                "cache_write_tokens": tokens.cache_write,
            },
            "output_tokens": tokens.output,
            "output_tokens_details": obj! { "reasoning_tokens": usage.reasoning.unwrap_or(0) },
            "total_tokens": usage.total(),
        };
        usage.write(out);
    })
}
