//! Mends the JSON that providers refuse.

use std::borrow::Cow;

use memchr::memmem;
use serde::de::IgnoredAny;

use super::Value;
use super::text::{code_unit, is_high, is_low};

/// Returns true if the text is a valid JSON object.
pub fn is_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Returns a JSON text without the space between its tokens.
pub fn compact(text: &str) -> String {
    let mut strings = StringTracker::default();
    let mut text = text.to_owned();
    text.retain(|letter| strings.is_inside(letter) || !letter.is_ascii_whitespace());
    text
}

#[derive(Default)]
struct StringTracker {
    quoted: bool,
    escaped: bool,
}

impl StringTracker {
    /// Takes the next character, and returns true if a string is open after it.
    fn is_inside(&mut self, letter: char) -> bool {
        self.quoted ^= letter == '"' && !self.escaped;
        self.escaped = letter == '\\' && !self.escaped;
        self.quoted
    }
}

/// Returns an object in place of a tool call's arguments that are not one. Arguments that a token
/// limit cut off keep what they had, and anything else is kept as a string under `input`.
pub fn arguments_object(text: &str) -> Cow<'static, str> {
    let text = text.trim();
    if matches!(text, "" | "null") {
        return "{}".into();
    }
    let closed = text.starts_with('{').then(|| closed(text)).flatten();
    closed.unwrap_or_else(|| obj! { "input": text }.into_text()).into()
}

/// Closes the strings and brackets of a text that was cut off. A member whose value has not begun
/// is dropped.
fn closed(text: &str) -> Option<String> {
    let (mut strings, mut open) = (StringTracker::default(), Vec::new());
    let mut last_complete = 0;
    for (at, letter) in text.char_indices() {
        if strings.is_inside(letter) {
            continue;
        }
        match letter {
            '{' => open.push('}'),
            '[' => open.push(']'),
            '}' | ']' => _ = open.pop(),
            ',' => {}
            _ => continue,
        }
        last_complete = if letter == ',' { at } else { at + 1 };
    }
    let brackets: String = open.iter().rev().collect();
    let quote = if strings.quoted { "\"" } else { "" };
    // The cut may have fallen inside an escape, which has at most five characters by then.
    let before_escape = text.rfind('\\').filter(|at| strings.quoted && text.len() - at <= 5);
    [Some((text.len(), quote)), before_escape.map(|at| (at, quote)), Some((last_complete, ""))]
        .into_iter()
        .flatten()
        .map(|(end, quote)| [&text[..end], quote, &brackets].concat())
        .find(|candidate| is_object(candidate))
}

/// Replaces each escape for half of a surrogate pair with U+FFFD. Clients in JavaScript make them when
/// they shorten a tool's output. Returns None if there is none.
pub fn without_lone_surrogates(json: &str) -> Option<String> {
    let bytes = json.as_bytes();
    let is_escape =
        |at: usize| bytes[..at].iter().rev().take_while(|it| **it == b'\\').count() % 2 == 0;
    let unit = |at: usize| code_unit(json.get(at..)?).filter(|_| is_escape(at));
    let mut mended: Option<String> = None;
    for at in memmem::find_iter(bytes, b"\\ud").chain(memmem::find_iter(bytes, b"\\uD")) {
        let is_lone = match unit(at) {
            Some(high) if is_high(high) => !unit(at + 6).is_some_and(is_low),
            Some(low) if is_low(low) => !at.checked_sub(6).and_then(unit).is_some_and(is_high),
            _ => false,
        };
        if is_lone {
            mended.get_or_insert_with(|| json.to_owned()).replace_range(at..at + 6, "\\ufffd");
        }
    }
    mended
}
