//! Writes a request for Gemini's `generateContent`.

use greenroom_protocol::{Json, Object};

use super::chat_request::{ChatRequest, ReasoningEffort, ResponseFormat};
use super::conversation::{Content, Part, Turn};
use super::tools::{Tool, ToolChoice, Tools};
use crate::InvalidParameter;
use crate::members::{nonempty, nonempty_object};

/// Gemini takes this in place of a signature, on a call that it did not make itself.
const PLACEHOLDER_SIGNATURE: Json = Json::literal(r#""skip_thought_signature_validator""#);

/// Returns the body for `:generateContent`, or refuses a parameter that Gemini cannot honour.
pub fn write(request: ChatRequest, model: &str) -> Result<Json, InvalidParameter> {
    if request.thinking.is_some() {
        return Err(InvalidParameter::new(
            "thinking",
            "is for Anthropic's models; use `reasoning_effort`",
        ));
    }
    if request.tools.one_call {
        return Err(InvalidParameter::unsupported("parallel_tool_calls"));
    }
    let before_3 = model.starts_with("gemini-1.") || model.starts_with("gemini-2.");
    let wants_json = !matches!(request.format, ResponseFormat::Text);
    let schema = match request.format {
        ResponseFormat::Schema(schema) => Some(without_draft(schema)),
        ResponseFormat::Text | ResponseFormat::AnyObject => None,
    };
    let system = nonempty(request.conversation.system.into_iter().map(part).collect());
    let turns = request.conversation.turns.into_iter();
    let tool_config = tool_config(&request.tools);
    let declarations = nonempty(request.tools.list.into_iter().map(declaration).collect());
    Ok(object! {
        "systemInstruction": system.map(|parts| object! { "parts": parts }),
        "contents": turns.map(|turn| content(turn, !before_3)).collect::<Vec<_>>(),
        "tools": declarations.map(|all| vec![object! { "functionDeclarations": all }]),
        "toolConfig": tool_config,
        "generationConfig": nonempty_object(object! {
            "maxOutputTokens": request.max_tokens,
            "candidateCount": request.choices,
            "temperature": request.temperature,
            "topP": request.top_p,
            "topK": request.top_k,
            // Gemini's seed has 32 bits.
            "seed": request.seed.map(|seed| i64::from(seed as i32)),
            "frequencyPenalty": request.frequency_penalty,
            "presencePenalty": request.presence_penalty,
            "stopSequences": nonempty(request.stop),
            "responseMimeType": wants_json.then_some("application/json"),
            "responseJsonSchema": schema,
            "thinkingConfig": request.effort.map(|effort| thinking_config(effort, before_3)),
        }),
    })
}

fn thinking_config(effort: ReasoningEffort, takes_budget: bool) -> Json {
    let level = match effort {
        ReasoningEffort::None => return object! { "thinkingBudget": effort.budget() },
        _ if takes_budget => {
            return object! { "thinkingBudget": effort.budget(), "includeThoughts": true };
        }
        ReasoningEffort::Minimal => "MINIMAL",
        ReasoningEffort::Low => "LOW",
        ReasoningEffort::Medium => "MEDIUM",
        ReasoningEffort::High | ReasoningEffort::Xhigh | ReasoningEffort::Max => "HIGH",
    };
    object! { "thinkingLevel": level, "includeThoughts": true }
}

fn content(turn: Turn, needs_signature: bool) -> Json {
    let (mut parts, mut attachments) = (Vec::new(), Vec::new());
    for result in turn.results {
        let mut texts = Vec::new();
        for item in result.parts {
            match item.content {
                Content::Text(text) => texts.push(text.to_string()),
                Content::Inline { .. } | Content::ImageUrl(_) => attachments.push(item),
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
        let placeholder = (needs_signature && index == 0).then_some(PLACEHOLDER_SIGNATURE);
        parts.push(object! {
            "functionCall": object! {
                "id": call.id.carried.string("id"),
                "name": call.name,
                "args": call.arguments,
            },
            "thoughtSignature": call.id.carried.get("thoughtSignature").cloned().or(placeholder),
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

/// Removes `$schema`, which is not among the keywords that Gemini knows.
fn without_draft(mut schema: Object) -> Json {
    schema.take("$schema");
    schema.to_json()
}

fn tool_config(tools: &Tools) -> Option<Json> {
    let is_strict = tools.list.iter().any(|tool| tool.strict);
    let (mode, name) = match &tools.choice {
        None | Some(ToolChoice::Auto) if is_strict => ("VALIDATED", None),
        None => return None,
        Some(ToolChoice::Auto) => ("AUTO", None),
        Some(ToolChoice::None) => ("NONE", None),
        Some(ToolChoice::Required) => ("ANY", None),
        Some(ToolChoice::Named(name)) => ("ANY", Some(vec![Json::of(name)])),
    };
    Some(
        object! { "functionCallingConfig": object! { "mode": mode, "allowedFunctionNames": name } },
    )
}
