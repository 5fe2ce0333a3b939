//! Writes a request for Gemini's `generateContent`.

use greenroom_protocol::{Json, Object};

use super::ask::{ChatRequest, Effort, Format};
use super::conversation::{Content, Part, Turn};
use super::tools::{Choice, Tool, Tools};
use crate::Rejected;
use crate::members::{filled, nonempty};

/// What Gemini takes in place of a signature, on a call that it did not make itself.
const UNSIGNED: Json = Json::literal(r#""skip_thought_signature_validator""#);

pub fn write(ask: ChatRequest, model: &str) -> Result<Json, Rejected> {
    if ask.thinking.is_some() {
        return Err(Rejected::new("thinking", "is for Anthropic's models; use `reasoning_effort`"));
    }
    if ask.tools.one_call {
        return Err(Rejected::unsupported("parallel_tool_calls"));
    }
    let before_3 = model.starts_with("gemini-1.") || model.starts_with("gemini-2.");
    let wants_json = !matches!(ask.format, Format::Text);
    let schema = match ask.format {
        Format::Schema(schema) => Some(without_draft(schema)),
        Format::Text | Format::AnyObject => None,
    };
    let system = nonempty(ask.conversation.system.into_iter().map(part).collect());
    let turns = ask.conversation.turns.into_iter();
    let tool_config = tool_config(&ask.tools);
    let declarations = nonempty(ask.tools.list.into_iter().map(declaration).collect());
    Ok(object! {
        "systemInstruction": system.map(|parts| object! { "parts": parts }),
        "contents": turns.map(|turn| content(turn, !before_3)).collect::<Vec<_>>(),
        "tools": declarations.map(|all| vec![object! { "functionDeclarations": all }]),
        "toolConfig": tool_config,
        "generationConfig": filled(object! {
            "maxOutputTokens": ask.max_tokens,
            "candidateCount": ask.choices,
            "temperature": ask.temperature,
            "topP": ask.top_p,
            "topK": ask.top_k,
            // Gemini's seed has 32 bits.
            "seed": ask.seed.map(|seed| i64::from(seed as i32)),
            "frequencyPenalty": ask.frequency_penalty,
            "presencePenalty": ask.presence_penalty,
            "stopSequences": nonempty(ask.stop),
            "responseMimeType": wants_json.then_some("application/json"),
            "responseJsonSchema": schema,
            "thinkingConfig": ask.effort.map(|effort| thinking_config(effort, before_3)),
        }),
    })
}

fn thinking_config(effort: Effort, takes_budget: bool) -> Json {
    let level = match effort {
        Effort::None => return object! { "thinkingBudget": effort.budget() },
        _ if takes_budget => {
            return object! { "thinkingBudget": effort.budget(), "includeThoughts": true };
        }
        Effort::Minimal => "MINIMAL",
        Effort::Low => "LOW",
        Effort::Medium => "MEDIUM",
        Effort::High | Effort::Xhigh | Effort::Max => "HIGH",
    };
    object! { "thinkingLevel": level, "includeThoughts": true }
}

fn content(turn: Turn, needs_signature: bool) -> Json {
    let (mut parts, mut attachments) = (Vec::new(), Vec::new());
    for result in turn.results {
        let mut texts = Vec::new();
        for piece in result.parts {
            match piece.content {
                Content::Text(text) => texts.push(text.to_string()),
                Content::Inline { .. } | Content::ImageUrl(_) => attachments.push(piece),
            }
        }
        parts.push(object! {
            "functionResponse": object! {
                "id": result.call.id.carried.string("id"),
                "name": result.call.name,
                // As text: in an object, Gemini would round long numbers and follow any `$ref`.
                "response": object! { "output": texts.join("\n") },
            },
        });
    }
    parts.extend(attachments.into_iter().chain(turn.parts).map(part));
    for (index, call) in turn.calls.into_iter().enumerate() {
        let stand_in = (needs_signature && index == 0).then_some(UNSIGNED);
        parts.push(object! {
            "functionCall": object! {
                "id": call.id.carried.string("id"),
                "name": call.name,
                "args": call.arguments,
            },
            "thoughtSignature": call.id.carried.get("thoughtSignature").cloned().or(stand_in),
        });
    }
    object! { "role": if turn.by_model { "model" } else { "user" }, "parts": parts }
}

fn part(part: Part) -> Json {
    match part.content {
        Content::Text(text) => object! { "text": text },
        Content::Inline { mime, base64 } => {
            object! { "inlineData": object! { "mimeType": mime, "data": base64 } }
        }
        Content::ImageUrl(url) => {
            object! { "fileData": object! { "mimeType": image_type(&url), "fileUri": url } }
        }
    }
}

fn image_type(url: &str) -> Option<&'static str> {
    let (_, extension) = url.split(['?', '#']).next()?.rsplit_once('.')?;
    match &*extension.to_ascii_lowercase() {
        "jpg" | "jpeg" => Some("image/jpeg"),
        "png" => Some("image/png"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

fn declaration(tool: Tool) -> Json {
    object! {
        "name": tool.name,
        "description": tool.description,
        "parametersJsonSchema": tool.schema.map(without_draft),
    }
}

/// `$schema` is not among the keywords that Gemini knows.
fn without_draft(mut schema: Object) -> Json {
    schema.take("$schema");
    schema.to_json()
}

fn tool_config(tools: &Tools) -> Option<Json> {
    let is_strict = tools.list.iter().any(|tool| tool.strict);
    let (mode, name) = match &tools.choice {
        None | Some(Choice::Auto) if is_strict => ("VALIDATED", None),
        None => return None,
        Some(Choice::Auto) => ("AUTO", None),
        Some(Choice::None) => ("NONE", None),
        Some(Choice::Required) => ("ANY", None),
        Some(Choice::Named(name)) => ("ANY", Some(vec![Json::of(name)])),
    };
    Some(
        object! { "functionCallingConfig": object! { "mode": mode, "allowedFunctionNames": name } },
    )
}
