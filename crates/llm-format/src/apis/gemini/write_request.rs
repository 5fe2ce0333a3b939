//! Writes a request to generate content, or to count its tokens.

use super::{ON_CALL, PLACEHOLDER_SIGNATURE, is_before_3};
use crate::codec::Outgoing;
use crate::json::{Lazy, Raw, Text, Value, Writer, array, joined};
use crate::losses::{Losses, Parameter};
use crate::request::{
    Block, Content, Effort, Media, Message, OutputFormat, Part, ReasoningOptions, Request, Role,
    Source, ToolCall, ToolChoice, ToolResult,
};
use crate::schema::{Rules, Schema};

const RULES: Rules = Rules { closed: false, no_draft: true, needs_items: true };
/// The largest budget that every model with a budget takes.
const MAX_BUDGET: u64 = 24_576;

pub fn write(
    &Outgoing { request, to, counts_tokens }: &Outgoing,
    losses: &mut Losses,
    out: &mut Writer,
) {
    if request.reasoning.thinking.is_some() {
        losses.conflict(Parameter::Thinking, "is for Anthropic's models; use `reasoning_effort`");
    }
    losses.lacks_one_call(request.one_call);
    losses.lacks(Parameter::Verbosity, request.verbosity.is_some());
    losses.lacks(Parameter::CacheMarkers, request.has_cache_markers());
    losses.lacks(Parameter::CacheKey, request.cache_key.is_some());
    losses.lacks(Parameter::User, request.user.is_some());
    let before_3 = is_before_3(to);
    let config = (!counts_tokens)
        .then(|| generation_config(request, before_3).into_text())
        .filter(|it| it != "{}");
    // A count takes anything more than contents only inside a whole request.
    let is_wrapped = counts_tokens && !(request.system.is_empty() && request.tools.is_empty());
    let body = obj! {
        "model": is_wrapped.then(|| format!("models/{}", to.model)),
        "systemInstruction": (!request.system.is_empty()).then_some(obj! {
            "parts": array(|out| request.system.iter().for_each(|part| write_part(part, None, out))),
        }),
        "contents": array(|out| {
            let mut calls = Vec::new();
            for message in &request.messages {
                let role = if message.role == Role::Assistant { "model" } else { "user" };
                out.item(obj! { "role": role, "parts": array(|out| match message.role {
                    Role::Assistant => write_answer(message, before_3, out),
                    Role::User | Role::System => write_question(message, &calls, before_3, out),
                })});
                calls = message.calls().collect();
            }
        }),
        "tools": (!request.tools.is_empty()).then_some(array(|out| out.item(obj! {
            "functionDeclarations": array(|out| {
                for tool in &request.tools {
                    let has_schema = !matches!(tool.schema, Schema::None);
                    let schema = has_schema.then(|| tool.schema.for_tool(RULES));
                    out.item(obj! {
                        "name": &tool.name.name,
                        "description": tool.description.as_ref(),
                        "parametersJsonSchema": schema,
                    });
                }
            }),
        }))),
        "toolConfig": tool_config(request),
        "generationConfig": config.as_deref().map(Raw),
    };
    if is_wrapped { obj! { "generateContentRequest": body }.write(out) } else { body.write(out) }
}

fn generation_config(request: &Request, before_3: bool) -> impl Value {
    Lazy(move |out| {
        let (sampling, reasoning) = (request.sampling, request.reasoning);
        let is_json = !matches!(request.format, OutputFormat::Text);
        let rules = Rules { needs_items: false, ..RULES };
        let sets_thinking = reasoning.is_wanted || reasoning.effort.is_some();
        let config = obj! {
            "maxOutputTokens": request.max_tokens,
            "candidateCount": request.choices,
            "temperature": sampling.temperature,
            "topP": sampling.top_p,
            "topK": sampling.top_k,
            // Gemini's seed has 32 bits.
            "seed": sampling.seed.map(|seed| i64::from(seed as i32)),
            "frequencyPenalty": sampling.frequency_penalty,
            "presencePenalty": sampling.presence_penalty,
            "stopSequences": &request.stop[..],
            "responseMimeType": is_json.then_some("application/json"),
            "responseJsonSchema": match &request.format {
                OutputFormat::Schema { schema, .. } => Some(schema.for_answer(rules)),
                OutputFormat::Text | OutputFormat::AnyObject => None,
            },
            "thinkingConfig": sets_thinking.then(|| thinking_config(reasoning, before_3)),
        };
        config.write(out);
    })
}

fn thinking_config(reasoning: ReasoningOptions, takes_budget: bool) -> impl Value {
    let level = reasoning.effort.filter(|_| !takes_budget).and_then(|effort| match effort {
        Effort::None => None,
        Effort::Minimal => Some("MINIMAL"),
        Effort::Low => Some("LOW"),
        Effort::Medium => Some("MEDIUM"),
        Effort::High | Effort::Xhigh | Effort::Max => Some("HIGH"),
    });
    let budget =
        reasoning.tokens().filter(|_| level.is_none()).map(|tokens| tokens.min(MAX_BUDGET));
    Lazy(move |out| {
        obj! {
            "thinkingLevel": level,
            "thinkingBudget": budget,
            "includeThoughts": reasoning.is_wanted.then_some(true),
        }
        .write(out);
    })
}

fn tool_config(request: &Request) -> Option<impl Value> {
    let (mode, names) = match &request.tool_choice {
        None | Some(ToolChoice::Auto) if request.tools.iter().any(|tool| tool.strict) => {
            ("VALIDATED", &[][..])
        }
        None => return None,
        Some(ToolChoice::Auto) => ("AUTO", &[][..]),
        Some(ToolChoice::None) => ("NONE", &[][..]),
        Some(ToolChoice::Required) => ("ANY", &[][..]),
        Some(ToolChoice::Named(tool)) => ("ANY", std::slice::from_ref(&tool.name)),
    };
    Some(Lazy(move |out| {
        obj! { "functionCallingConfig": obj! { "mode": mode, "allowedFunctionNames": names } }
            .write(out)
    }))
}

fn id_of<'a>(call: &'a ToolCall, before_3: bool) -> Option<&'a Text<'a>> {
    call.provider_id.as_ref().or((!before_3).then_some(&call.id))
}

/// A signature goes back on the part that it came on, which is the next text or call after its
/// reasoning.
fn write_answer(message: &Message, before_3: bool, out: &mut Writer) {
    let placeholder = Text::escaped(PLACEHOLDER_SIGNATURE);
    let mut first_call = (!before_3).then_some(&placeholder);
    let (mut signature, mut call_signature) = (None, None);
    for block in &message.blocks {
        match block {
            Block::Reasoning(signed) if signed.signature.label.as_str() == ON_CALL => {
                call_signature = Some(&signed.signature.data);
            }
Block::Reasoning(signed) => signature = Some(&signed.signature.data),
            Block::Part(part) => write_part(part, signature.take(), out),
            Block::Call(call) => out.item(obj! {
                "functionCall": obj! {
                    "id": id_of(call, before_3),
                    "name": &call.name.name,
                    "args": Raw(call.arguments.as_object()),
                },
                "thoughtSignature": call_signature.take().or(signature.take()).or(first_call.take()),
            }),
            Block::Result(_) => {}
        }
    }
    out.item(signature.is_some().then_some(obj! { "text": "", "thoughtSignature": signature }));
}

/// Writes the results of `calls`, and then the user's own parts.
fn write_question(message: &Message, calls: &[&ToolCall], before_3: bool, out: &mut Writer) {
    let fits_inside = |media: &&Media| {
        let is_taken =
            matches!(&*media.mime, "image/png" | "image/jpeg" | "image/webp") || media.is_pdf();
        !before_3 && is_taken && matches!(media.source, Source::Base64(_))
    };
    for (result, call) in message.results().zip(calls) {
        let inside = result.media().filter(fits_inside);
        let has_inside = inside.clone().next().is_some();
        let parts = array(|out| inside.for_each(|media| write_media(media, None, out)));
        out.item(obj! {
            "functionResponse": obj! {
                "id": id_of(call, before_3),
                "name": &call.name.name,
                "response": response(result),
                "parts": has_inside.then_some(parts),
            },
        });
    }
    let beside = message.results().flat_map(ToolResult::media).filter(|media| !fits_inside(media));
    beside.for_each(|media| write_media(media, None, out));
    message.parts().for_each(|part| write_part(part, None, out));
}

/// A result goes as text. In an object, Gemini would round long numbers and follow any `$ref`.
fn response<'a>(result: &'a ToolResult<'a>) -> impl Value {
    let key = if result.is_error { "error" } else { "output" };
    Lazy(move |out| obj! { ; |out| out.member(key, joined(result.texts(), "\\n")) }.write(out))
}

fn write_part(part: &Part, signature: Option<&Text>, out: &mut Writer) {
    match &part.content {
        Content::Text(text) => out.item(obj! { "text": text, "thoughtSignature": signature }),
        Content::Media(media) => write_media(media, signature, out),
    }
}

fn write_media(media: &Media, signature: Option<&Text>, out: &mut Writer) {
    let mime = Some(&*media.mime).filter(|mime| *mime != "image/*");
    match &media.source {
        Source::Base64(data) => out.item(obj! {
            "inlineData": obj! { "mimeType": mime, "data": data },
            "thoughtSignature": signature,
        }),
        Source::Url(url) => {
            out.item(obj! { "fileData": obj! { "mimeType": mime, "fileUri": url } })
        }
    }
}
