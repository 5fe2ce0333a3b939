//! Reads a client's request for a chat completion.

use super::call_id;
use crate::apis::openai::{self, read_cache_marker};
use crate::json::{Node, Parsed, Text};
use crate::losses::{Losses, Need, Parameter};
use crate::request::{
    Arguments, Block, Content, Effort, Part, ReasoningOptions, Request, Role, Sampling, Tool,
    ToolCall, ToolChoice, ToolName, ToolResult,
};

#[rustfmt::skip]
const KNOWN: &[&str] = &[
    "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stream",
    "stream_options", "max_tokens", "max_completion_tokens", "n", "stop", "seed", "temperature",
    "top_p", "top_k", "frequency_penalty", "presence_penalty", "reasoning_effort", "thinking",
    "verbosity", "cache_control", "prompt_cache_key", "user", "safety_identifier",
];
/// These bear on speed, price or bookkeeping, and not on the answer.
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "metadata", "store", "service_tier", "prediction", "prompt_cache_options",
    "prompt_cache_retention",
    // opencode sends these for some models.
    "promptCacheKey", "reasoningSummary", "usage",
];
/// These have no translation, and are accepted only with these values, which ask for nothing.
const NEUTRAL: &[(&str, &str)] = &[
    ("logprobs", "false"),
    ("top_logprobs", "0"),
    ("logit_bias", "{}"),
    ("modalities", r#"["text"]"#),
    ("functions", "[]"),
    ("function_call", r#""none""#),
];

pub fn need(parameter: Parameter) -> Need {
    use Need::{Hint, Required};
    match parameter {
        Parameter::Messages => Required("messages"),
        Parameter::MaxTokens => Hint("max_tokens"),
        Parameter::Choices => Required("n"),
        Parameter::Stop => Required("stop"),
        Parameter::Temperature => Required("temperature"),
        Parameter::TopP => Required("top_p"),
        Parameter::TopK => Required("top_k"),
        Parameter::Seed => Hint("seed"),
        Parameter::FrequencyPenalty => Required("frequency_penalty"),
        Parameter::PresencePenalty => Required("presence_penalty"),
        Parameter::Reasoning => Required("reasoning_effort"),
        Parameter::Thinking => Required("thinking"),
        Parameter::Verbosity => Required("verbosity"),
        Parameter::Format => Required("response_format"),
        Parameter::Tools => Required("tools"),
        Parameter::ToolChoice => Required("tool_choice"),
        Parameter::OneCall => Required("parallel_tool_calls"),
        Parameter::CacheMarkers => Hint("cache_control"),
        Parameter::CacheKey => Hint("prompt_cache_key"),
        Parameter::User => Hint("user"),
    }
}

pub fn read<'a>(body: Node<'a>, losses: &mut Losses) -> Parsed<Request<'a>> {
    body.allow_only(&[KNOWN, HINTS].concat(), NEUTRAL)?;
    losses.drop_members(body, HINTS);
    body.get("stream").flag()?;
    let penalty = |key| body.get(key).float().map(|penalty| penalty.filter(|by| *by != 0.0));
    let format = body.get("response_format");
    let mut request = Request {
        tools: body.get("tools").list()?.map(read_tool).collect::<Parsed<_>>()?,
        one_call: body.get("parallel_tool_calls").flag()? == Some(false),
        format: openai::read_format(format, format.get("json_schema"))?,
        max_tokens: body
            .get("max_completion_tokens")
            .positive()?
            .or(body.get("max_tokens").positive()?),
        choices: body.get("n").positive()?.filter(|choices| *choices > 1),
        stop: body.get("stop").strings()?,
        sampling: Sampling {
            temperature: body.get("temperature").float()?,
            top_p: body.get("top_p").float()?,
            top_k: body.get("top_k").positive()?,
            seed: body.get("seed").integer()?,
            frequency_penalty: penalty("frequency_penalty")?,
            presence_penalty: penalty("presence_penalty")?,
        },
        reasoning: ReasoningOptions {
            thinking: body.get("thinking").object()?.present(),
            ..ReasoningOptions::of_effort(Effort::read(body.get("reasoning_effort"))?)
        },
        verbosity: body.get("verbosity").string()?.filter(|it| it.as_str() != "medium"),
        cache: read_cache_marker(body),
        cache_key: body.get("prompt_cache_key").string()?,
        user: body.get("safety_identifier").or(body.get("user")).string()?,
        ..Request::default()
    };
    read_tool_choice(body.get("tool_choice"), &mut request)?;
    for message in body.get("messages").list()? {
        read_message(message, &mut request)?;
    }
    Ok(request)
}

/// Returns the `function` or the `custom` of a tool, a call or a choice.
fn details(holder: Node) -> Parsed<Node> {
    match holder.object()?.kind() {
        "function" | "" => holder.required("function"),
        "custom" => holder.required("custom"),
        _ => Err(holder
            .reject_member("type", "must be `function` or `custom` for this model's provider")),
    }
}

fn read_tool(tool: Node) -> Parsed<Tool> {
    let read =
        if tool.kind() == "custom" { openai::read_custom_tool } else { openai::read_function };
    let read = read(details(tool)?)?;
    Ok(Tool { cache: read_cache_marker(tool).or(read.cache), ..read })
}

fn read_name(holder: Node) -> Parsed<ToolName> {
    Ok(details(holder)?.required_string("name")?.into())
}

fn read_tool_choice<'a>(choice: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
    request.tool_choice = match choice.get("allowed_tools").present() {
        Some(allowed) => {
            request.allowed_tools =
                Some(allowed.get("tools").list()?.map(read_name).collect::<Parsed<_>>()?);
            openai::read_choice_mode(allowed.required("mode")?)?
        }
        None if choice.is_object() => Some(ToolChoice::Named(read_name(choice)?)),
        None => openai::read_choice_mode(choice)?,
    };
    Ok(())
}

fn read_message<'a>(message: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
    let role = message.required_string("role")?;
    let parts = read_parts(message)?;
    match role.as_str() {
        "system" | "developer" => {
            request.turn(Role::System).extend(parts.into_iter().map(Block::Part))
        }
        "user" => request.turn(Role::User).extend(parts.into_iter().map(Block::Part)),
        "assistant" => read_answer(message, parts, request.turn(Role::Assistant))?,
        "tool" => {
            message.required_string("tool_call_id")?;
            let id = call_id::bare(message.get("tool_call_id").word());
            request.turn(Role::User).push(Block::Result(ToolResult::new(id, parts)));
        }
        _ => {
            return Err(
                message.reject_member("role", "must be system, developer, user, assistant or tool")
            );
        }
    }
    Ok(())
}

fn read_answer<'a>(
    message: Node<'a>,
    mut parts: Vec<Part<'a>>,
    blocks: &mut Vec<Block<'a>>,
) -> Parsed<()> {
    if let Some(other) = message.get("function_call").or(message.get("audio")).present() {
        return Err(other.unsupported());
    }
    let has_no_text = parts.last().is_none_or(|part| part.as_text().is_some_and(Text::is_blank));
    for call in message.get("tool_calls").list()? {
        call.required_string("id")?;
        let (id, details) = (call.get("id").word(), details(call)?);
        let (reasoning, provider_id) = call_id::carried(id);
        blocks.extend(reasoning.into_iter().map(Block::Reasoning));
        // The reasoning that led to the first call opened the turn, ahead of any text.
        blocks.extend(parts.drain(..).map(Block::Part));
        blocks.push(Block::Call(ToolCall {
            id: call_id::bare(id),
            provider_id,
            name: read_name(call)?,
            arguments: match call.kind() {
                "custom" => Arguments::free_form(&details.required_string("input")?),
                _ => Arguments::read(details.get("arguments")),
            },
            cache: read_cache_marker(call),
        }));
    }
    blocks.extend(parts.into_iter().map(Block::Part));
    if let Some(Block::Call(last)) = blocks.last_mut().filter(|_| has_no_text) {
        last.cache = last.cache.or(read_cache_marker(message));
    }
    Ok(())
}

fn read_parts(message: Node) -> Parsed<Vec<Part>> {
    let content = message.get("content");
    let mut parts = match content.is_array() {
        true => content.items().map(read_part).collect::<Parsed<_>>()?,
        false => vec![Part::text(content.or(message.get("refusal")).string()?.unwrap_or_default())],
    };
    if let Some(last) = parts.last_mut() {
        last.cache = last.cache.or(read_cache_marker(message));
    }
    Ok(parts)
}

fn read_part(part: Node) -> Parsed<Part> {
    let content = match part.object()?.kind() {
        kind @ ("text" | "refusal") => Content::Text(part.required_string(kind)?),
        "image_url" => openai::read_image(part.required("image_url")?.required("url")?, part)?,
        "file" => openai::read_file(part.required("file")?, part)?,
        "input_audio" => openai::read_audio(part)?,
        _ => return Err(part.reject_member("type", "must be text, image_url, file or input_audio")),
    };
    Ok(Part { content, cache: read_cache_marker(part) })
}
