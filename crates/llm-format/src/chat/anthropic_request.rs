//! Writes a request for Anthropic's Messages API.

use greenroom_protocol::{Json, Object};

use super::ask::{ChatRequest, Effort, Format};
use super::conversation::{Call, Content, Part, ToolResult, Turn};
use super::tools::{Choice, Tool, Tools};
use crate::Rejected;
use crate::members::{Lenient, filled, nonempty};

const LEAST_BUDGET: u64 = 1024;
const DEEPEST_SCHEMA: u8 = 32;

type Version = (u8, u8);

pub fn write(mut ask: ChatRequest, model: &str) -> Result<Json, Rejected> {
    let version = version(model);
    let (thinking, effort) = thinking(&ask, version)?;
    // Both default to 1, and some models refuse them together, or at any other value.
    ask.temperature = ask.temperature.filter(|temperature| *temperature != 1.0);
    ask.top_p = ask.top_p.filter(|top_p| *top_p != 1.0);
    refuse_the_impossible(&ask, &thinking.text("type"))?;
    trim_prefill(&mut ask.conversation.turns);
    let max_tokens = default_max_tokens(version).saturating_add(thinking.count("budget_tokens"));
    let format = match ask.format {
        Format::Text => None,
        Format::Schema(schema) => {
            Some(object! { "type": "json_schema", "schema": closed(schema, DEEPEST_SCHEMA) })
        }
        Format::AnyObject => {
            let problem = "needs a `json_schema` with a schema for this model's provider";
            return Err(Rejected::new("response_format", problem));
        }
    };
    Ok(object! {
        "model": model,
        "max_tokens": ask.max_tokens.unwrap_or(max_tokens),
        "system": nonempty(blocks(ask.conversation.system)?),
        "messages": ask.conversation.turns.into_iter().map(message).collect::<Result<Vec<_>, _>>()?,
        "tool_choice": tool_choice(&ask.tools),
        "tools": nonempty(ask.tools.list.into_iter().map(tool).collect()),
        "temperature": ask.temperature,
        "top_p": ask.top_p,
        "top_k": ask.top_k,
        "stop_sequences": nonempty(ask.stop),
        "thinking": filled(thinking.to_json()),
        "output_config": filled(object! { "effort": effort, "format": format }),
        "cache_control": ask.cache,
        "metadata": ask.user.map(|user| object! { "user_id": user }),
        "stream": ask.stream.then_some(true),
    })
}

/// From names such as `claude-3-5-haiku-20241022` and `claude-opus-5`. `(0, 0)` if there is none.
fn version(model: &str) -> Version {
    let name = model.split_once("claude").map_or("", |(_, name)| name);
    let mut numbers = name.split(['-', '.', '@']).filter_map(|word| word.parse().ok());
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Small enough that, with the largest thinking budget, no model of the version refuses it.
fn default_max_tokens(version: Version) -> u64 {
    if version < (3, 7) { 4096 } else { 16_000 }
}

/// The `thinking` object, empty if there is none, and the effort that goes with it.
fn thinking(
    ask: &ChatRequest,
    version: Version,
) -> Result<(Object, Option<&'static str>), Rejected> {
    let Some(effort) = ask.effort else {
        return Ok((ask.thinking.clone().unwrap_or_default(), None));
    };
    let level = match effort {
        _ if version < (4, 6) => None,
        Effort::None => None,
        Effort::Minimal | Effort::Low => Some("low"),
        Effort::Medium => Some("medium"),
        Effort::High => Some("high"),
        Effort::Xhigh => Some("xhigh"),
        Effort::Max => Some("max"),
    };
    let thinking = if let Some(own) = &ask.thinking {
        own.to_json()
    } else if effort == Effort::None {
        object! { "type": "disabled" }
    } else if level.is_some() {
        object! { "type": "adaptive", "display": "summarized" }
    } else if ask.max_tokens.is_some_and(|limit| limit <= LEAST_BUDGET) {
        return Err(Rejected::new(
            "reasoning_effort",
            "needs a token limit above 1024 on this model",
        ));
    } else {
        let room = ask.max_tokens.map_or(u64::MAX, |limit| (limit / 2).max(LEAST_BUDGET));
        object! { "type": "enabled", "budget_tokens": effort.budget().min(room) }
    };
    Ok((thinking.object().unwrap_or_default(), level))
}

fn refuse_the_impossible(ask: &ChatRequest, thinking: &str) -> Result<(), Rejected> {
    let absent = [
        ("n", ask.choices.is_some()),
        ("frequency_penalty", ask.frequency_penalty.is_some()),
        ("presence_penalty", ask.presence_penalty.is_some()),
    ];
    if let Some((param, _)) = absent.iter().find(|(_, asked)| *asked) {
        return Err(Rejected::unsupported(param));
    }
    let forces_a_call = matches!(ask.tools.choice, Some(Choice::Required | Choice::Named(_)));
    if ask.temperature.is_some_and(|temperature| temperature > 1.0) {
        Err(Rejected::new("temperature", "must be at most 1 for this model's provider"))
    } else if ask.temperature.is_some() && matches!(thinking, "enabled" | "adaptive") {
        Err(Rejected::new("temperature", "cannot be set while this model reasons"))
    } else if forces_a_call && thinking == "enabled" {
        Err(Rejected::new("tool_choice", "cannot force a call while this model reasons"))
    } else {
        Ok(())
    }
}

/// An answer that the model is to continue may not end in space.
fn trim_prefill(turns: &mut [Turn]) {
    let last = turns.last_mut().filter(|turn| turn.by_model).and_then(|turn| turn.parts.last_mut());
    if let Some(Part { content: Content::Text(text), .. }) = last {
        *text = text.slice_ref(text.trim_end());
    }
}

fn message(turn: Turn) -> Result<Json, Rejected> {
    let thoughts = |call: &Call| call.id.carried.get("thinking").and_then(Json::items);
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

fn tool_result(result: ToolResult) -> Result<Json, Rejected> {
    Ok(object! {
        "type": "tool_result",
        "tool_use_id": result.call.id.bare,
        "content": nonempty(blocks(result.parts)?),
        "cache_control": result.cache,
    })
}

fn blocks(parts: Vec<Part>) -> Result<Vec<Json>, Rejected> {
    parts.into_iter().map(block).collect()
}

fn block(Part { content, cache, path }: Part) -> Result<Json, Rejected> {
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
                    return Err(Rejected::new(&path, problem));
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
        "input_schema": if tool.strict { closed(schema, DEEPEST_SCHEMA) } else { schema.to_json() },
        "strict": tool.strict.then_some(true),
        "cache_control": tool.cache,
    }
}

fn tool_choice(tools: &Tools) -> Option<Json> {
    let (kind, name) = match &tools.choice {
        None if !tools.one_call => return None,
        None | Some(Choice::Auto) => ("auto", None),
        Some(Choice::None) => ("none", None),
        Some(Choice::Required) => ("any", None),
        Some(Choice::Named(name)) => ("tool", Some(name)),
    };
    let one_call = tools.one_call.then_some(true);
    Some(object! { "type": kind, "name": name, "disable_parallel_tool_use": one_call })
}

/// Anthropic enforces only schemas whose objects forbid other properties. Whatever fits the
/// closed schema fits the open one too.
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
