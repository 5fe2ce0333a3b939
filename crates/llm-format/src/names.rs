//! Gives tools and tool calls names that every provider takes. Each depends only on the original, so
//! it is the same on every turn.

use std::collections::HashSet;

use crate::json::Text;
use crate::request::ToolName;
use crate::signature::hash;

/// OpenAI's chat has the lowest limit on an id.
const MAX_ID: usize = 40;
const MAX_NAME: usize = 64;

fn is_safe(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

/// Returns true if every provider takes this id for a tool call.
pub fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID).contains(&id.len()) && id.chars().all(is_safe)
}

/// Returns a valid form of a call's id.
pub fn valid_id(id: Text) -> Text {
    if is_valid_id(id.as_str()) {
        return id;
    }
    let safe = id.as_str().replace(|letter| !is_safe(letter), "_");
    Text::escaped(if is_valid_id(&safe) { safe } else { hashed(&safe, id.as_str(), MAX_ID) })
}

/// Returns an id of nine letters and digits, which is all that Mistral takes.
pub fn short_id(id: &str) -> String {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.to_owned();
    }
    format!("{:09x}", hash(id) % (1 << 36))
}

/// The ids of a conversation's calls. Some servers number the calls of each turn from 0.
#[derive(Clone, Default)]
pub struct CallIds(HashSet<u64>);

impl CallIds {
    /// Returns a valid form of an id, which no earlier call has.
    pub fn claim<'a>(&mut self, id: Text<'a>) -> Text<'a> {
        let mut id = valid_id(id);
        while !self.0.insert(hash(id.as_str())) {
            let salted = format!("{}/{}", id.as_str(), self.0.len());
            id = Text::escaped(hashed(id.as_str(), &salted, MAX_ID));
        }
        id
    }
}

/// Returns the name of the function that stands for a tool, or None if its own name will do.
pub fn function_name(tool: &ToolName) -> Option<String> {
    let name = tool.name.as_str();
    let is_valid = |name: &str| {
        name.len() <= MAX_NAME
            && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(is_safe)
    };
    let full = match tool.namespace.as_ref().map(Text::as_str) {
        None if is_valid(name) => return None,
        // This is the namespace of the tools that have none.
        None | Some("functions") => name.to_owned(),
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
    };
    if is_valid(&full) {
        return Some(full);
    }
    let safe = full.replace(|letter| !is_safe(letter), "_");
    let lead = if safe.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "_" };
    Some(hashed(&format!("{lead}{safe}"), &full, MAX_NAME))
}

/// Returns as much of `safe` as fits in `max` bytes with a hash of `original`.
fn hashed(safe: &str, original: &str, max: usize) -> String {
    format!("{}_{:08x}", &safe[..safe.len().min(max - 9)], hash(original) >> 16 & 0xffff_ffff)
}
