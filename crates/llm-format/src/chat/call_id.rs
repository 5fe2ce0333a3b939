//! Tool call ids that carry what the provider wants back on the next turn.
//!
//! OpenAI's messages have no place for a reasoning signature, and clients drop fields that they
//! don't know. Every client returns a call's id, so the signature travels there, and the gateway
//! keeps no state between turns.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use greenroom_protocol::{Json, Object};

const MARK: &str = "__sig_";

#[derive(Clone)]
pub struct CallId {
    /// Only of the characters that every provider accepts.
    pub bare: String,
    /// Each provider reads its own members, so a conversation can move between them.
    pub carried: Object,
}

impl CallId {
    pub fn write(bare: &str, carried: &Json) -> String {
        if *carried == Json::EMPTY {
            return bare.to_owned();
        }
        format!("{bare}{MARK}{}", BASE64_URL_SAFE_NO_PAD.encode(carried.text()))
    }

    /// An id that the client has cut short has lost what it carried, and still names its call.
    pub fn read(id: &str) -> Self {
        let (bare, packed) = id.split_once(MARK).unwrap_or((id, ""));
        let unpack = || {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(packed).ok()?).ok()?;
            Object::parse(&text.into()).ok()
        };
        let bare =
            bare.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        Self { bare, carried: unpack().unwrap_or_default() }
    }
}

/// A chat request whose tool call ids carry nothing. None if none of them carried anything.
pub fn with_bare_call_ids(request: &Json) -> Option<Json> {
    let request = request.mentions(MARK).then(|| request.object())??;
    let mut changed = false;
    let mut cut = |holder: &Json, key: &'static str| {
        let members = holder.object()?;
        let bare = Json::of(members.string(key)?.split_once(MARK)?.0);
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
