//! Writes a request for Anthropic's Messages API.

use greenroom_protocol::{Json, Object};

use super::chat_request::{ChatRequest, ReasoningEffort, ResponseFormat};
use super::conversation::{Content, Part, ToolCall, ToolResult, Turn};
use super::tools::{Tool, ToolChoice, Tools};
use crate::InvalidParameter;
use crate::members::{Lenient, nonempty, nonempty_object};

const MIN_THINKING_BUDGET: u64 = 1024;
const MAX_SCHEMA_DEPTH: u8 = 32;

type Version = (u8, u8);

/// Returns the body for `/v1/messages`, or refuses a parameter that this model cannot honour.
pub fn write(mut request: ChatRequest, model: &str) -> Result<Json, InvalidParameter> {
    let version = version(model);
    let (thinking, effort) = thinking(&request, version)?;
    // Both default to 1, and some models refuse them together, or at any other value.
    request.temperature = request.temperature.filter(|temperature| *temperature != 1.0);
    request.top_p = request.top_p.filter(|top_p| *top_p != 1.0);
    reject_unsupported(&request, &thinking.text("type"))?;
    trim_prefill(&mut request.conversation.turns);
    let max_tokens = default_max_tokens(version).saturating_add(thinking.count("budget_tokens"));
    let format = match request.format {
        ResponseFormat::Text => None,
        ResponseFormat::Schema(schema) => {
            Some(object! { "type": "json_schema", "schema": closed(schema, MAX_SCHEMA_DEPTH) })
        }
        ResponseFormat::AnyObject => {
            let problem = "needs a `json_schema` with a schema for this model's provider";
            return Err(InvalidParameter::new("response_format", problem));
        }
    };
    Ok(object! {
        "model": model,
        "max_tokens": request.max_tokens.unwrap_or(max_tokens),
        "system": nonempty(blocks(request.conversation.system)?),
        "messages": request.conversation.turns.into_iter().map(message).collect::<Result<Vec<_>, _>>()?,
        "tool_choice": tool_choice(&request.tools),
        "tools": nonempty(request.tools.list.into_iter().map(tool).collect()),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "stop_sequences": nonempty(request.stop),
        "thinking": nonempty_object(thinking.to_json()),
        "output_config": nonempty_object(object! { "effort": effort, "format": format }),
        "cache_control": request.cache,
        "metadata": request.user.map(|user| object! { "user_id": user }),
        "stream": request.stream.then_some(true),
    })
}

/// Reads the version from a name such as `claude-3-5-haiku-20241022` or `claude-opus-5`. Returns `(0,
/// 0)` if there is none.
fn version(model: &str) -> Version {
    let name = model.split_once("claude").map_or("", |(_, name)| name);
    let mut numbers = name.split(['-', '.', '@']).filter_map(|word| word.parse().ok());
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Returns a limit so small that, with the largest thinking budget, no model of the version refuses
/// it.
fn default_max_tokens(version: Version) -> u64 {
    if version < (3, 7) { 4096 } else { 16_000 }
}

/// Returns the `thinking` object, which is empty if there is none, and the effort that goes with it.
fn thinking(
    request: &ChatRequest,
    version: Version,
) -> Result<(Object, Option<&'static str>), InvalidParameter> {
    let Some(effort) = request.effort else {
        return Ok((request.thinking.clone().unwrap_or_default(), None));
    };
    let level = match effort {
        _ if version < (4, 6) => None,
        ReasoningEffort::None => None,
        ReasoningEffort::Minimal | ReasoningEffort::Low => Some("low"),
        ReasoningEffort::Medium => Some("medium"),
        ReasoningEffort::High => Some("high"),
        ReasoningEffort::Xhigh => Some("xhigh"),
        ReasoningEffort::Max => Some("max"),
    };
    let thinking = if let Some(own) = &request.thinking {
        own.to_json()
    } else if effort == ReasoningEffort::None {
        object! { "type": "disabled" }
    } else if level.is_some() {
        object! { "type": "adaptive", "display": "summarized" }
    } else if request.max_tokens.is_some_and(|limit| limit <= MIN_THINKING_BUDGET) {
        return Err(InvalidParameter::new(
            "reasoning_effort",
            "needs a token limit above 1024 on this model",
        ));
    } else {
        let room =
            request.max_tokens.map_or(u64::MAX, |limit| (limit / 2).max(MIN_THINKING_BUDGET));
        object! { "type": "enabled", "budget_tokens": effort.budget().min(room) }
    };
    Ok((thinking.object().unwrap_or_default(), level))
}

fn reject_unsupported(request: &ChatRequest, thinking: &str) -> Result<(), InvalidParameter> {
    let absent = [
        ("n", request.choices.is_some()),
        ("frequency_penalty", request.frequency_penalty.is_some()),
        ("presence_penalty", request.presence_penalty.is_some()),
    ];
    if let Some((param, _)) = absent.iter().find(|(_, is_set)| *is_set) {
        return Err(InvalidParameter::unsupported(param));
    }
    let forces_a_call =
        matches!(request.tools.choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    if request.temperature.is_some_and(|temperature| temperature > 1.0) {
        Err(InvalidParameter::new("temperature", "must be at most 1 for this model's provider"))
    } else if request.temperature.is_some() && matches!(thinking, "enabled" | "adaptive") {
        Err(InvalidParameter::new("temperature", "cannot be set while this model reasons"))
    } else if forces_a_call && thinking == "enabled" {
        Err(InvalidParameter::new("tool_choice", "cannot force a call while this model reasons"))
    } else {
        Ok(())
    }
}

/// Trims an answer that the model is to continue, which may not end in white space.
fn trim_prefill(turns: &mut [Turn]) {
    let last = turns.last_mut().filter(|turn| turn.by_model).and_then(|turn| turn.parts.last_mut());
    if let Some(Part { content: Content::Text(text), .. }) = last {
        *text = text.slice_ref(text.trim_end());
    }
}

fn message(turn: Turn) -> Result<Json, InvalidParameter> {
    let thoughts = |call: &ToolCall| call.id.carried.get("thinking").and_then(Json::items);
    let mut content = turn.results.into_iter().map(tool_result).collect::<Result<Vec<_>, _>>()?;
    // The thinking that led to the first call opened the turn, ahead of any text.
    content.extend(turn.calls.first().and_then(thoughts).into_iter().flatten());
    content.extend(blocks(turn.parts)?);
    for (index, call) in turn.calls.into_iter().enumerate() {
        if index > 0 {
            content.extend(thoughts(&call).into_iter().flatten());
        }
        content.push(object! {
            "type": "tool_use",
            "id": call.id.bare,
            "name": call.name,
            "input": call.arguments,
            "cache_control": call.cache,
        });
    }
    Ok(object! { "role": if turn.by_model { "assistant" } else { "user" }, "content": content })
}

fn tool_result(result: ToolResult) -> Result<Json, InvalidParameter> {
    Ok(object! {
        "type": "tool_result",
        "tool_use_id": result.call.id.bare,
        "content": nonempty(blocks(result.parts)?),
        "cache_control": result.cache,
    })
}

fn blocks(parts: Vec<Part>) -> Result<Vec<Json>, InvalidParameter> {
    parts.into_iter().map(block).collect()
}

fn block(Part { content, cache, path }: Part) -> Result<Json, InvalidParameter> {
    let (kind, source) = match content {
        Content::Text(text) => {
            return Ok(object! { "type": "text", "text": text, "cache_control": cache });
        }
        Content::ImageUrl(url) => ("image", object! { "type": "url", "url": url }),
        Content::Inline { mime, base64 } => {
            let kind = match &*mime {
                "image/jpeg" | "image/png" | "image/gif" | "image/webp" => "image",
                "application/pdf" => "document",
                _ => {
                    let problem =
                        "must be text, JPEG, PNG, GIF, WebP or PDF for this model's provider";
                    return Err(InvalidParameter::new(&path, problem));
                }
            };
            (kind, object! { "type": "base64", "media_type": mime, "data": base64 })
        }
    };
    Ok(object! { "type": kind, "source": source, "cache_control": cache })
}

fn tool(tool: Tool) -> Json {
    let bare =
        || Object::default().with("type", Json::of("object")).with("properties", Json::EMPTY);
    let schema = tool.schema.unwrap_or_else(bare);
    object! {
        "name": tool.name,
        "description": tool.description,
        "input_schema": if tool.strict { closed(schema, MAX_SCHEMA_DEPTH) } else { schema.to_json() },
        "strict": tool.strict.then_some(true),
        "cache_control": tool.cache,
    }
}

fn tool_choice(tools: &Tools) -> Option<Json> {
    let (kind, name) = match &tools.choice {
        None if !tools.one_call => return None,
        None | Some(ToolChoice::Auto) => ("auto", None),
        Some(ToolChoice::None) => ("none", None),
        Some(ToolChoice::Required) => ("any", None),
        Some(ToolChoice::Named(name)) => ("tool", Some(name)),
    };
    let one_call = tools.one_call.then_some(true);
    Some(object! { "type": kind, "name": name, "disable_parallel_tool_use": one_call })
}

/// Makes a schema's objects forbid other properties, since Anthropic enforces no other schemas.
/// Whatever fits the closed schema fits the open one too.
fn closed(schema: Object, depth: u8) -> Json {
    let Some(depth) = depth.checked_sub(1) else { return schema.to_json() };
    let close = |inner: &Json| inner.object().map_or(inner.clone(), |inner| closed(inner, depth));
    let close_within = |keyword: &str, value: &Json| match keyword {
        "items" => Some(close(value)),
        "anyOf" => Some(Json::array(&value.items()?.iter().map(close).collect::<Vec<_>>())),
        "properties" | "$defs" | "definitions" => {
            let named = value.object()?;
            let named = named.iter().map(|(name, inner)| (name.clone(), close(inner)));
            Some(named.collect::<Object>().to_json())
        }
        _ => None,
    };
    let mut schema: Object = schema
        .iter()
        .map(|(key, value)| (key.clone(), close_within(key, value).unwrap_or(value.clone())))
        .collect();
    if schema.get("properties").is_some() {
        schema.set_default("additionalProperties", Json::of(&false));
    }
    schema.to_json()
}
