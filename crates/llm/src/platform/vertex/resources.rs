//! Finds the things in a Google Cloud project that a request asks Vertex to read or write.
//!
//! Vertex reaches them with the project's own rights, which the gateway's users do not have. So a
//! request may name only those that the provider's `shared` opens.

use greenroom_protocol::Json;
use greenroom_protocol::pattern::Pattern;

use crate::platform::error::{SendError, invalid};

/// These members name a file in Cloud Storage, a search index or a corpus.
const NAMING_KEYS: [&str; 7] =
    ["fileuri", "gcsuri", "storageuri", "datastore", "engine", "ragcorpus", "ragcorpora"];
/// These members hold the client's own data, in which any key may occur.
const DATA_KEYS: [&str; 6] =
    ["args", "response", "functiondeclarations", "responseschema", "responsejsonschema", "labels"];
/// A body that has none of these texts has no naming key, however it is spelt.
const SIGNS: [&str; 7] = ["Uri\"", "_uri\"", "etrieval\"", "\\u004", "\\u005", "\\u006", "\\u007"];
/// None of Vertex's own members lies deeper than this.
const MAX_DEPTH: usize = 16;

/// Refuses a body that names something in the project which no glob in `shared` matches.
pub fn check(body: &Json, shared: &[Pattern]) -> Result<(), SendError> {
    let is_open = |name: &str| {
        let is_public = name.starts_with("https://") || name.starts_with("http://");
        is_public || (!name.contains("..") && shared.iter().any(|glob| glob.matches(name)))
    };
    match SIGNS
        .iter()
        .any(|sign| body.mentions(sign))
        .then(|| find(body, &is_open, MAX_DEPTH))
        .flatten()
    {
        Some(key) => Err(invalid(
            &key,
            "names something in the provider's Google Cloud project that is not in its `shared`",
        )),
        None => Ok(()),
    }
}

/// Returns the first key whose value is not open.
fn find(value: &Json, is_open: &impl Fn(&str) -> bool, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    if let Some(items) = value.items() {
        return items.iter().find_map(|item| find(item, is_open, depth));
    } else if !value.is_object() {
        return None;
    }
    // One of its keys is no text, so it cannot be told what Vertex would make of it.
    let Some(members) = value.object() else { return Some("body".into()) };
    members.iter().find_map(|(key, value)| {
        let name = key.replace('_', "").to_ascii_lowercase();
        if NAMING_KEYS.contains(&name.as_str()) && !value.is_null() {
            let names = value.items().unwrap_or_else(|| vec![value.clone()]);
            let is_allowed = names.iter().all(|it| it.string().is_some_and(|name| is_open(&name)));
            return (!is_allowed).then(|| key.to_string());
        }
        (!DATA_KEYS.contains(&name.as_str())).then(|| find(value, is_open, depth))?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_public_or_shared_may_be_named() {
        let shared = [Pattern::new("gs://open/*").unwrap()];
        let part = |part: &str| format!(r#"{{"contents": [{{"parts": [{part}]}}]}}"#);
        for (body, is_allowed) in [
            (part(r#"{"fileData": {"fileUri": "gs://open/a.pdf"}}"#), true),
            (part(r#"{"fileData": {"fileUri": "https://example.com/a.pdf"}}"#), true),
            (part(r#"{"functionCall": {"args": {"fileUri": "gs://closed/a"}}}"#), true),
            (part(r#"{"fileData": {"fileUri": "gs://closed/a.pdf"}}"#), false),
            (
                part(r#"{"file_data": {"file_uri": "gs://closed/a", "file_uri": "gs://open/a"}}"#),
                false,
            ),
            (part(r#"{"fileData": {"file\u0055ri": "gs://closed/a.pdf"}}"#), false),
            (
                part(r#"{"functionResponse": {"parts": [{"fileData": {"fileUri": "gs://b/a"}}]}}"#),
                false,
            ),
            (
                r#"{"tools": [{"retrieval": {"vertexAiSearch": {"datastore": "projects/a"}}}]}"#
                    .into(),
                false,
            ),
            (r#"{"parameters": {"storageUri": "gs://closed/"}}"#.into(), false),
        ] {
            assert_eq!(
                check(&Json::assembled(body.clone()), &shared).is_ok(),
                is_allowed,
                "{body}"
            );
        }
    }
}
