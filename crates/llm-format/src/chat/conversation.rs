//! Reads a request's messages into alternating turns with nothing empty, as providers require.

use std::collections::HashMap;

use bytestring::ByteString;
use greenroom_protocol::Json;

use super::call_id::CallId;
use super::tools::function;
use crate::InvalidParameter;
use crate::params::Params;

/// The system instructions and the turns of a chat.
#[derive(Default)]
pub struct Conversation {
    pub system: Vec<Part>,
    pub turns: Vec<Turn>,
}

/// The consecutive messages of one side of a conversation.
#[derive(Default)]
pub struct Turn {
    pub by_model: bool,
    /// The tool results, in the order of their calls.
    pub results: Vec<ToolResult>,
    pub parts: Vec<Part>,
    pub calls: Vec<ToolCall>,
}

/// One part of a message, with its `cache_control`.
pub struct Part {
    pub content: Content,
    pub cache: Option<Json>,
    /// The part's path in the request, for errors.
    pub path: String,
}

/// The text or media of a part.
pub enum Content {
    Text(ByteString),
    Inline { mime: String, base64: ByteString },
    ImageUrl(ByteString),
}

/// A tool call that the model made in an earlier turn.
#[derive(Clone)]
pub struct ToolCall {
    pub id: CallId,
    pub name: ByteString,
    pub arguments: Json,
    pub cache: Option<Json>,
    position: usize,
}

/// The result that the client gives for a tool call.
pub struct ToolResult {
    pub call: ToolCall,
    pub parts: Vec<Part>,
    pub cache: Option<Json>,
}

impl Conversation {
    /// Reads the `messages` of a request.
    pub fn read(params: &Params) -> Result<Self, InvalidParameter> {
        let mut conversation = Self::default();
        let mut calls = HashMap::new();
        let mut unanswerable = None;
        for message in params.children("messages")? {
            let role = message.required_string("role")?;
            let parts = read_parts(&message)?;
            match &*role {
                "system" | "developer" => conversation.system.extend(parts),
                "user" if parts.is_empty() => unanswerable = Some(message),
                "user" => {
                    conversation.turn(false).parts.extend(parts);
                    unanswerable = None;
                }
                "assistant" => {
                    conversation.add_answer(&message, parts, &mut calls)?;
                    unanswerable = None;
                }
                "tool" => conversation.add_result(&message, parts, &mut calls)?,
                _ => {
                    let roles = "must be system, developer, user, assistant or tool";
                    return Err(message.reject("role", roles));
                }
            }
        }
        let awaits_answer = conversation.turns.last().is_some_and(|turn| !turn.by_model);
        if let Some(message) = unanswerable.filter(|_| !awaits_answer) {
            return Err(message.reject("content", "is empty, so there is nothing to answer"));
        }
        if conversation.turns.is_empty() {
            // Providers need a user's turn, where OpenAI answers instructions alone.
            let parts = std::mem::take(&mut conversation.system);
            if parts.is_empty() {
                return Err(params.reject("messages", "must hold a message that is not empty"));
            }
            conversation.turn(false).parts = parts;
        }
        for turn in &mut conversation.turns {
            turn.results.sort_by_key(|result| result.call.position);
        }
        Ok(conversation)
    }

    /// Returns the last turn if it is this side's, or else a new one.
    fn turn(&mut self, by_model: bool) -> &mut Turn {
        if self.turns.last().is_none_or(|turn| turn.by_model != by_model) {
            self.turns.push(Turn { by_model, ..Turn::default() });
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last]
    }

    fn add_answer(
        &mut self,
        message: &Params,
        parts: Vec<Part>,
        calls: &mut HashMap<String, ToolCall>,
    ) -> Result<(), InvalidParameter> {
        if let Some(key) = ["function_call", "audio"].iter().find(|key| message.raw(key).is_some())
        {
            return Err(InvalidParameter::unsupported(&message.name(key)));
        }
        if !parts.is_empty() {
            self.turn(true).parts.extend(parts);
        }
        for call in message.children("tool_calls")? {
            let turn = self.turn(true);
            let call = read_call(&call, turn.calls.len())?;
            calls.insert(call.id.bare.clone(), call.clone());
            turn.calls.push(call);
        }
        Ok(())
    }

    fn add_result(
        &mut self,
        message: &Params,
        mut parts: Vec<Part>,
        calls: &mut HashMap<String, ToolCall>,
    ) -> Result<(), InvalidParameter> {
        let id = CallId::read(&message.required_string("tool_call_id")?);
        // Each result repeats its call, so a call that could be answered again and again could blow up the request.
        let Some(call) = calls.remove(&id.bare) else {
            return Err(
                message.reject("tool_call_id", "matches no earlier tool call that awaits a result")
            );
        };
        // A cache mark is valid on the result, and not inside it.
        let marked = parts.iter_mut().fold(None, |mark, part| part.cache.take().or(mark));
        let cache = marked.or_else(|| message.raw("cache_control"));
        self.turn(false).results.push(ToolResult { call, parts, cache });
        Ok(())
    }
}

fn read_call(call: &Params, position: usize) -> Result<ToolCall, InvalidParameter> {
    let function = function(call)?;
    let arguments = match function.string("arguments")?.filter(|text| !text.trim().is_empty()) {
        None => Json::EMPTY,
        Some(text) => Json::parse(&text)
            .ok()
            .filter(Json::is_object)
            .ok_or_else(|| function.reject("arguments", "must be the text of a JSON object"))?,
    };
    Ok(ToolCall {
        id: CallId::read(&call.required_string("id")?),
        name: function.required_string("name")?,
        arguments,
        cache: call.raw("cache_control"),
        position,
    })
}

fn read_parts(message: &Params) -> Result<Vec<Part>, InvalidParameter> {
    let is_list = message.raw("content").is_some_and(|content| content.text().starts_with('['));
    let mut parts = if is_list {
        message.children("content")?.into_iter().map(read_part).collect::<Result<_, _>>()?
    } else {
        let text = message.string("content")?.or(message.string("refusal")?).unwrap_or_default();
        vec![Part { content: Content::Text(text), cache: None, path: message.name("content") }]
    };
    parts.retain(|part| !matches!(&part.content, Content::Text(text) if text.trim().is_empty()));
    if let Some(last) = parts.last_mut() {
        last.cache = last.cache.take().or_else(|| message.raw("cache_control"));
    }
    Ok(parts)
}

fn read_part(part: Params) -> Result<Part, InvalidParameter> {
    let content = match &*part.required_string("type")? {
        kind @ ("text" | "refusal") => Content::Text(part.required_string(kind)?),
        "image_url" => {
            let image = part.required_child("image_url")?;
            let url = image.required_string("url")?;
            if url.starts_with("https://") || url.starts_with("http://") {
                Content::ImageUrl(url)
            } else {
                let wrong = || image.reject("url", "must be a web address or a base64 data URL");
                read_data_url(&url).ok_or_else(wrong)?
            }
        }
        "file" => {
            let file = part.required_child("file")?;
            file.allow_only(&["file_data", "filename", "format"], &[])?;
            let base64 = file.required_string("file_data")?;
            let bare_pdf =
                || Content::Inline { mime: "application/pdf".into(), base64: base64.clone() };
            read_data_url(&base64).unwrap_or_else(bare_pdf)
        }
        "input_audio" => {
            let audio = part.required_child("input_audio")?;
            let mime = format!("audio/{}", audio.required_string("format")?);
            Content::Inline { mime, base64: audio.required_string("data")? }
        }
        _ => return Err(part.reject("type", "must be text, image_url, file or input_audio")),
    };
    let breakpoint = part.raw("prompt_cache_breakpoint").map(|_| object! { "type": "ephemeral" });
    Ok(Part { content, cache: part.raw("cache_control").or(breakpoint), path: part.path })
}

fn read_data_url(url: &ByteString) -> Option<Content> {
    let (head, base64) = url.strip_prefix("data:")?.split_once(',')?;
    let mime = head.strip_suffix(";base64")?.split(';').next()?.to_ascii_lowercase();
    let mime = if mime == "image/jpg" { "image/jpeg".into() } else { mime };
    Some(Content::Inline { mime, base64: url.slice_ref(base64) })
}
