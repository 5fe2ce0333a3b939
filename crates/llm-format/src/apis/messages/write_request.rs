//! Writes a request for a message, or for a count of its tokens.

use super::thinking::Thinking;
use crate::codec::Outgoing;
use crate::json::{Lazy, Raw, Value, Writer, array};
use crate::losses::{Losses, Parameter};
use crate::request::{
    Block, CacheMarker, Content, Message, OutputFormat, Part, Request, Role, Source, ToolChoice,
    ToolResult,
};
use crate::schema::Rules;

/// Anthropic enforces only closed schemas.
const ENFORCED: Rules = Rules { closed: true, no_draft: false, needs_items: false };

pub fn write(outgoing: &Outgoing, losses: &mut Losses, out: &mut Writer) {
    let &Outgoing { request, to, counts_tokens } = outgoing;
    losses.lacks(Parameter::Choices, request.choices.is_some());
    losses.lacks(Parameter::FrequencyPenalty, request.sampling.frequency_penalty.is_some());
    losses.lacks(Parameter::PresencePenalty, request.sampling.presence_penalty.is_some());
    losses.lacks(Parameter::Seed, request.sampling.seed.is_some());
    losses.lacks(Parameter::Verbosity, request.verbosity.is_some());
    losses.lacks(Parameter::CacheKey, request.cache_key.is_some());
    let thinking = Thinking::new(outgoing, losses);
    let schema = match &request.format {
        OutputFormat::Text => None,
        OutputFormat::Schema { schema, .. } => Some(*schema),
        OutputFormat::AnyObject => {
            losses.conflict(Parameter::Format, "needs a schema for this model's provider");
            None
        }
    };
    // Anthropic caches nothing unasked, and an agent's every turn repeats the last.
    let is_cached =
        request.expects_agent_defaults && !to.adjustments.no_hints && !request.has_cache_markers();
    let added = is_cached.then_some(CacheMarker::Short);
    let generation = |out: &mut Writer| {
        if !counts_tokens {
            out.member("temperature", thinking.sampling.temperature);
            out.member("top_p", thinking.sampling.top_p);
            out.member("top_k", thinking.sampling.top_k);
            out.member("stop_sequences", &request.stop[..]);
            out.member(
                "metadata",
                request.user.is_some().then_some(obj! { "user_id": request.user.as_ref() }),
            );
            out.member("stream", request.stream.then_some(true));
        }
    };
    let body = obj! {
        "model": to.model,
        "max_tokens": (!counts_tokens).then_some(thinking.max_tokens),
        "system": (!request.system.is_empty()).then_some(array(|out| {
            for (index, part) in request.system.iter().enumerate() {
                write_part(part, added.filter(|_| index + 1 == request.system.len()), losses, out);
            }
        })),
        "messages": array(|out| {
            for (index, message) in request.messages.iter().enumerate() {
                let is_last = index + 1 == request.messages.len();
                write_message(message, is_last, added.filter(|_| is_last), losses, out);
            }
        }),
        "tool_choice": tool_choice(request),
        "tools": (!request.tools.is_empty()).then_some(array(|out| {
            for tool in &request.tools {
                out.item(obj! {
                    "name": &tool.name.name,
                    "description": tool.description.as_ref(),
                    "input_schema": tool.schema.for_tool(Rules { closed: tool.strict, ..ENFORCED }),
                    "strict": tool.strict.then_some(true),
                    "cache_control": cache_control(tool.cache),
                });
            }
        })),
        "thinking": thinking.parameter(),
        "output_config": (thinking.effort.is_some() || schema.is_some()).then_some(obj! {
            "effort": thinking.effort,
            "format": schema.is_some().then_some(obj! {
                "type": "json_schema",
                "schema": schema.map(|it| it.for_answer(ENFORCED)),
            }),
        }),
        "cache_control": cache_control(request.cache);
        generation
    };
    body.write(out);
}

fn cache_control(marker: Option<CacheMarker>) -> Option<Raw<'static>> {
    marker.map(|marker| match marker {
        CacheMarker::Short => Raw(r#"{"type":"ephemeral"}"#),
        CacheMarker::Long => Raw(r#"{"type":"ephemeral","ttl":"1h"}"#),
    })
}

fn tool_choice(request: &Request) -> Option<impl Value> {
    let (kind, name) = match &request.tool_choice {
        None if !request.one_call => return None,
        None | Some(ToolChoice::Auto) => ("auto", None),
        Some(ToolChoice::None) => ("none", None),
        Some(ToolChoice::Required) => ("any", None),
        Some(ToolChoice::Named(tool)) => ("tool", Some(&tool.name)),
    };
    Some(Lazy(move |out| {
        obj! {
            "type": kind,
            "name": name,
            "disable_parallel_tool_use": request.one_call.then_some(true),
        }
        .write(out);
    }))
}

/// Writes a message. `added` is a cache marker for its last block.
fn write_message(
    message: &Message,
    is_last: bool,
    added: Option<CacheMarker>,
    losses: &mut Losses,
    out: &mut Writer,
) {
    let blocks = message.without_trailing_reasoning();
    let content = array(|out| {
        for (index, block) in blocks.iter().enumerate() {
            let ends_message = index + 1 == blocks.len();
            let added = added.filter(|_| ends_message);
            match block {
                // An answer that the model is to continue may not end in white space.
                Block::Part(Part { content: Content::Text(text), cache })
                    if is_last && ends_message && message.role == Role::Assistant =>
                {
                    out.item(obj! {
                        "type": "text",
                        "text": text.unescape().trim_end(),
                        "cache_control": cache_control(*cache),
                    });
                }
                Block::Part(part) => write_part(part, added, losses, out),
                Block::Reasoning(signed) if signed.signature.covers_text => {
                    out.item(obj! {
                        "type": "thinking",
                        "thinking": &signed.text,
                        "signature": &signed.signature.data,
                    });
                }
                Block::Reasoning(signed) => {
                    out.item(obj! { "type": "redacted_thinking", "data": &signed.signature.data })
                }
                Block::Call(call) => out.item(obj! {
                    "type": "tool_use",
                    "id": &call.id,
                    "name": &call.name.name,
                    "input": Raw(call.arguments.as_object()),
                    "cache_control": cache_control(call.cache),
                }),
                Block::Result(result) => write_result(result, added, losses, out),
            }
        }
    });
    let role = match message.role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    };
    out.item(obj! { "role": role, "content": content });
}

fn write_result(
    result: &ToolResult,
    added: Option<CacheMarker>,
    losses: &mut Losses,
    out: &mut Writer,
) {
    // An error must have text, and nothing else.
    let is_error = result.is_error && result.media().next().is_none();
    out.item(obj! {
        "type": "tool_result",
        "tool_use_id": &result.id,
        "content": (!result.parts.is_empty()).then_some(array(|out| {
            result.parts.iter().for_each(|part| write_part(part, None, losses, out));
        })),
        "is_error": is_error.then_some(true),
        "cache_control": cache_control(result.cache.or(added)),
    });
}

fn write_part(part: &Part, added: Option<CacheMarker>, losses: &mut Losses, out: &mut Writer) {
    let cache = cache_control(part.cache.or(added));
    let media = match &part.content {
        Content::Text(text) => {
            return out.item(obj! { "type": "text", "text": text, "cache_control": cache });
        }
        Content::Media(media) => media,
    };
    let kind = match (&*media.mime, &media.source) {
        ("image/jpeg" | "image/png" | "image/gif" | "image/webp", _)
        | ("image/*", Source::Url(_)) => "image",
        _ if media.is_pdf() => "document",
        _ => {
            return losses.refuse(|| {
                media
                    .origin
                    .reject("must be text, JPEG, PNG, GIF, WebP or PDF for this model's provider")
            });
        }
    };
    let source = Lazy(|out| match &media.source {
        Source::Base64(data) => {
            obj! { "type": "base64", "media_type": &*media.mime, "data": data }.write(out)
        }
        Source::Url(url) => obj! { "type": "url", "url": url }.write(out),
    });
    out.item(obj! { "type": kind, "source": source, "cache_control": cache });
}
