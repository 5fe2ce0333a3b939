//! Packs into a tool call's id what the provider wants back on the next turn.
//!
//! OpenAI's messages have no place for a reasoning signature, and clients drop fields that they
//! don't know. Every client returns a call's id, so the signature travels there, and the gateway
//! keeps no state between turns.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use greenroom_protocol::{Json, Object};

const SEPARATOR: &str = "__sig_";

/// A tool call's id, split into the provider's id and the data that it carries.
#[derive(Clone)]
pub struct CallId {
    /// The id alone. It has only the characters that every provider accepts.
    pub bare: String,
    /// The data in the id. Each provider reads its own members, so a conversation can move between
    /// them.
    pub carried: Object,
}

impl CallId {
    /// Returns the id to give to the client, with `carried` packed into it.
    pub fn write(bare: &str, carried: &Json) -> String {
        if *carried == Json::EMPTY {
            return bare.to_owned();
        }
        format!("{bare}{SEPARATOR}{}", BASE64_URL_SAFE_NO_PAD.encode(carried.text()))
    }

    /// Unpacks an id. One that the client has cut short has lost what it carried, and still names its
    /// call.
    pub fn read(id: &str) -> Self {
        let (bare, packed) = id.split_once(SEPARATOR).unwrap_or((id, ""));
        let unpack = || {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(packed).ok()?).ok()?;
            Object::parse(&text.into()).ok()
        };
        let bare =
            bare.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        Self { bare, carried: unpack().unwrap_or_default() }
    }
}

/// Returns a chat request with its tool call ids stripped of what they carry, or None if they carry
/// nothing.
pub fn with_bare_call_ids(request: &Json) -> Option<Json> {
    let request = request.mentions(SEPARATOR).then(|| request.object())??;
    let mut changed = false;
    let mut cut = |holder: &Json, key: &'static str| {
        let members = holder.object()?;
        let bare = Json::of(members.string(key)?.split_once(SEPARATOR)?.0);
        changed = true;
        Some(members.with(key, bare).to_json())
    };
    let mut messages = request.get("messages")?.items()?;
    for message in &mut messages {
        if let Some(result) = cut(message, "tool_call_id") {
            *message = result;
        } else if let Some(members) = message.object()
            && let Some(calls) = members.get("tool_calls").and_then(Json::items)
        {
            let calls: Vec<_> = calls.into_iter().map(|it| cut(&it, "id").unwrap_or(it)).collect();
            *message = members.with("tool_calls", Json::array(&calls)).to_json();
        }
    }
    changed.then(|| request.with("messages", Json::array(&messages)).to_json())
}
