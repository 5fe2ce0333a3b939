//! Holds text in the form that it has between the quotes of a JSON string.

use std::borrow::Cow;
use std::fmt::Write;

/// Text with JSON's escapes in it. Two such texts can be joined as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    /// Takes text that has its escapes already, or needs none.
    pub fn escaped(text: impl Into<Cow<'a, str>>) -> Self {
        Self(text.into())
    }

    /// Escapes plain text.
    pub fn plain(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len() + text.len() / 8);
        escape(text, &mut escaped);
        Self(escaped.into())
    }

    /// Returns the text with its escapes.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the text, unless it is empty.
    pub fn nonempty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Returns true if the text has nothing but white space.
    pub fn is_blank(&self) -> bool {
        let mut rest = &*self.0;
        while let Some((letter, after)) = first_letter(rest) {
            if !letter.is_whitespace() {
                return false;
            }
            rest = after;
        }
        true
    }

    pub fn push(&mut self, more: &Text) {
        self.0.to_mut().push_str(&more.0);
    }

    /// Returns the text with a separator, which must have its escapes, and more text after it.
    pub fn followed_by(self, separator: &str, more: &Text) -> Self {
        Self((self.0.into_owned() + separator + &more.0).into())
    }

    /// Returns the plain text. Half of a surrogate pair becomes U+FFFD.
    pub fn unescape(&self) -> Cow<'_, str> {
        let (mut plain, mut rest) = (String::new(), &*self.0);
        while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
            plain.reserve(rest.len());
            plain.push_str(&rest[..at]);
            let (letter, after) = first_letter(&rest[at..]).unwrap_or((REPLACEMENT, ""));
            plain.push(letter);
            rest = after;
        }
        if plain.is_empty() { rest.into() } else { (plain + rest).into() }
    }
}

const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;

/// Returns the first character of an escaped text, and the text after it.
fn first_letter(text: &str) -> Option<(char, &str)> {
    if let Some(unit) = code_unit(text) {
        let low = code_unit(&text[6..]).filter(|low| is_high(unit) && is_low(*low));
        let letter = char::decode_utf16([Some(unit), low].into_iter().flatten()).next()?;
        return Some((letter.unwrap_or(REPLACEMENT), &text[if low.is_some() { 12 } else { 6 }..]));
    }
    let mut letters = text.chars();
    let letter = match letters.next()? {
        '\\' => match letters.next()? {
            'n' => '\n',
            't' => '\t',
            'r' => '\r',
            'b' => '\u{8}',
            'f' => '\u{c}',
            other => other,
        },
        other => other,
    };
    Some((letter, letters.as_str()))
}

/// Returns the number in the `\uXXXX` with which a text begins.
pub(super) fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

pub(super) fn is_high(unit: u16) -> bool {
    (0xd800..0xdc00).contains(&unit)
}

pub(super) fn is_low(unit: u16) -> bool {
    (0xdc00..0xe000).contains(&unit)
}

/// Appends plain text to `out`, with the escapes that a JSON string needs.
pub(super) fn escape(text: &str, out: &mut String) {
    let mut done = 0;
    for (at, byte) in text.bytes().enumerate() {
        if byte >= b' ' && byte != b'"' && byte != b'\\' {
            continue;
        }
        out.push_str(&text[done..at]);
        done = at + 1;
        match byte {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            // Writing to a string cannot fail.
            _ => _ = write!(out, "\\u{byte:04x}"),
        }
    }
    out.push_str(&text[done..]);
}
