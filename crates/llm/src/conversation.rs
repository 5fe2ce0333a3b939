//! Derives an id that is the same for every turn of one conversation.

use actix_web::http::header::HeaderMap;
use greenroom_protocol::{Json, Object};

use crate::headers::SESSION_HEADERS;
use crate::wire::stable_hash;

/// The members of a body in which clients name their conversation.
const SESSION_MEMBERS: [&str; 3] = ["prompt_cache_key", "session_id", "conversation"];
/// The members that hold the turns, in each API.
const HISTORY_MEMBERS: [&str; 3] = ["messages", "input", "contents"];

/// Returns the id of a caller's conversation, or None if the request shows none.
pub fn id(caller: &str, headers: &HeaderMap, body: &Object) -> Option<u64> {
    let in_header = SESSION_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
    let in_body = SESSION_MEMBERS.iter().filter_map(|key| {
        body.string(key).or_else(|| body.object(key)?.string("id")).map(String::from)
    });
    let named = in_header.map(String::from).chain(in_body).find(|name| !name.is_empty());
    let name = named.or_else(|| opening(body))?;
    Some(stable_hash(&format!("{caller}\n{name}")))
}

/// Returns the text of the first user message. Only its text counts, because clients move their cache
/// markers and change a string into a list of blocks as the conversation grows.
fn opening(body: &Object) -> Option<String> {
    let history = HISTORY_MEMBERS.iter().find_map(|key| body.get(key))?;
    let Some(turns) = history.items() else { return history.string().map(Into::into) };
    let content = turns.iter().filter_map(Json::object).find_map(|turn| {
        let is_user = turn.string("role").is_none_or(|role| role == "user");
        turn.get("content").or(turn.get("parts")).filter(|_| is_user).cloned()
    })?;
    let blocks = content.items().unwrap_or_else(|| vec![content]);
    let text = |block: &Json| block.string().or_else(|| block.object()?.string("text"));
    Some(blocks.iter().filter_map(text).fold(String::new(), |all, text| all + &text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn of(caller: &str, body: Value) -> u64 {
        id(caller, &HeaderMap::new(), &Json::of(&body).object().unwrap()).unwrap()
    }

    #[test]
    fn a_conversation_keeps_its_id_as_it_grows_and_in_every_api() {
        let marked =
            json!([{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}]);
        let first = of("al", json!({"messages": [{"role": "user", "content": marked}]}));
        let (system, user) = (
            json!({"role": "system", "content": "It is noon."}),
            json!({"role": "user", "content": "hi"}),
        );
        for later in [
            json!({"messages": [system, user, {"role": "user", "content": "more"}]}),
            json!({"input": "hi"}),
            json!({"input": [{"type": "additional_tools", "role": "developer"}, user]}),
            json!({"contents": [{"parts": [{"text": "hi"}]}]}),
        ] {
            assert_eq!(of("al", later.clone()), first, "{later}");
        }
        assert_ne!(of("bo", json!({"input": "hi"})), first);
        assert_ne!(of("al", json!({"input": "bye"})), first);
    }

    #[test]
    fn a_named_conversation_keeps_its_id_when_it_is_compacted() {
        let [before, after] =
            ["hi", "a summary"].map(|it| of("al", json!({"prompt_cache_key": "k", "input": it})));
        assert_eq!(before, after);
    }
}
