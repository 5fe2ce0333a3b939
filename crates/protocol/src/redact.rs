//! Masks credentials in what a server or a provider says, and leaves all other bytes as they are.
//!
//! [`credentials_in`] picks the credentials out of a setting, and a [`Redactor`] masks them. It finds
//! a credential as written, percent-encoded, or JSON-escaped up to three times over, in any mixture.
//! It stops accidents. A peer that sets out to reveal a credential can always encode it some other way.

mod classify;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use memchr::memmem::Finder;

pub use self::classify::{
    Classified, classify, classify_args, credentials_in, hex_tokens_in, is_credential_like,
    is_secret_name, is_token_like,
};
use crate::Json;

/// The text that stands in place of a secret.
pub const MASK: &str = "***";

/// JSON in a string in JSON is common, and one level more is rare.
const MAX_JSON_DEPTH: usize = 3;

/// A set of secrets to mask. Input that holds none is searched once for each, and is not copied.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<Secret>,
}

impl Redactor {
    /// Makes a redactor for exactly these values, however short. Empty ones are ignored.
    pub fn new(secrets: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let distinct: BTreeSet<String> = secrets.into_iter().map(|it| it.as_ref().into()).collect();
        Self { secrets: distinct.iter().filter_map(|secret| Secret::new(secret)).collect() }
    }

    /// Returns true if there is nothing to mask.
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Masks plain text.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text.as_bytes());
        if found.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
        for range in found {
            masked.extend([&text[copied..range.start], MASK]);
            copied = range.end;
        }
        Cow::Owned(masked + &text[copied..])
    }

    /// Masks the strings and keys of a JSON value, which stays valid.
    pub fn json(&self, json: Json) -> Json {
        match self.mask_strings(json.text().as_bytes()) {
            Some(masked) => Json::assembled(String::from_utf8_lossy(&masked).into_owned()),
            None => json,
        }
    }

    /// Masks the strings and keys of JSON that has not been parsed yet. Valid JSON stays valid.
    pub fn json_bytes(&self, json: Bytes) -> Bytes {
        self.mask_strings(&json).map_or(json, Bytes::from)
    }

    /// Returns where the secrets are, in order, with those that overlap joined.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        self.secrets.iter().for_each(|secret| secret.find(text, &mut found));
        found.sort_unstable_by_key(|range| range.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        found
    }

    /// Drops only whole escapes, and nothing outside a string. Returns `None` if no secret is there.
    fn mask_strings(&self, json: &[u8]) -> Option<Vec<u8>> {
        let mut found = self.find(json).into_iter().peekable();
        found.peek()?;
        let mut masked = Vec::with_capacity(json.len());
        let (mut at, mut in_string, mut masking) = (0, false, false);
        while let Some(range) = found.peek().filter(|_| at < json.len()) {
            let length = match json[at..] {
                [b'\\', b'u', ..] => 6,
                [b'\\', ..] => 2,
                _ => 1,
            };
            let end = json.len().min(at + length);
            let is_quote = json[at] == b'"';
            let hidden = in_string && !is_quote && range.start < end;
            match (hidden, masking) {
                (true, true) => {}
                (true, false) => masked.extend(MASK.as_bytes()),
                (false, _) => masked.extend(&json[at..end]),
            }
            (at, in_string, masking) = (end, in_string ^ is_quote, hidden);
            while found.next_if(|range| range.end <= at).is_some() {}
        }
        masked.extend(&json[at..]);
        Some(masked)
    }
}

/// One secret, as a sequence of pieces that can each be spelled in several ways.
#[derive(Clone)]
struct Secret {
    pieces: Vec<Spellings>,
    /// The index of the piece to search for, which is the longest that no encoding changes.
    anchor: usize,
    /// These find the anchor's spellings. There is just one unless the secret is all punctuation.
    finders: Vec<Finder<'static>>,
}

type Spellings = Vec<String>;

impl Secret {
    fn new(secret: &str) -> Option<Self> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let mut pieces = Vec::new();
        for part in secret.split_inclusive(|letter| !is_plain(letter)) {
            let plain = part.trim_end_matches(|letter| !is_plain(letter));
            pieces.extend((!plain.is_empty()).then(|| vec![plain.to_owned()]));
            pieces.extend(part[plain.len()..].chars().map(spellings));
        }
        let rank = |piece: &Spellings| (piece.len() == 1, piece[0].len());
        let anchor = (0..pieces.len()).max_by_key(|&index| rank(&pieces[index]))?;
        let finders = pieces[anchor].iter().map(|it| Finder::new(it).into_owned()).collect();
        Some(Self { pieces, anchor, finders })
    }

    fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let (before, after) = (&self.pieces[..self.anchor], &self.pieces[self.anchor + 1..]);
        for finder in &self.finders {
            let mut from = 0;
            while let Some(hit) = finder.find(&text[from..]).map(|offset| from + offset) {
                let forward =
                    |at: usize, it: &[u8]| text[at..].starts_with(it).then(|| at + it.len());
                let backward =
                    |at: usize, it: &[u8]| text[..at].ends_with(it).then(|| at - it.len());
                let end = follow(hit + finder.needle().len(), after.iter(), forward).pop();
                let start =
                    end.and_then(|_| follow(hit, before.iter().rev(), backward).first().copied());
                found.extend(start.zip(end).map(|(start, end)| start..end));
                from = start.and(end).unwrap_or(hit + 1);
            }
        }
    }
}

/// Returns, in order, each position that can be reached from `from` by spelling out all the pieces.
fn follow<'a>(
    from: usize,
    pieces: impl Iterator<Item = &'a Spellings>,
    step: impl Fn(usize, &[u8]) -> Option<usize>,
) -> Vec<usize> {
    let step = &step;
    let mut reached = vec![from];
    for piece in pieces {
        let onward = |&at: &usize| piece.iter().filter_map(move |it| step(at, it.as_bytes()));
        reached = reached.iter().flat_map(onward).collect();
        if reached.is_empty() {
            break;
        }
        reached.sort_unstable();
        reached.dedup();
    }
    reached
}

/// Lists the ways to write a character. Encoders differ in what they escape, and in the case of hex.
fn spellings(letter: char) -> Spellings {
    let literal = letter.to_string();
    let percent: String = literal.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let mut all = BTreeSet::from([percent.to_lowercase(), percent.replace('%', "%25"), percent]);
    let units = letter.encode_utf16(&mut [0; 2]).to_vec();
    let mut escapes: BTreeSet<String> = BTreeSet::from([
        units.iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        units.iter().map(|unit| format!("\\u{unit:04X}")).collect(),
    ]);
    let short = [('"', '"'), ('\\', '\\'), ('/', '/'), ('\n', 'n'), ('\r', 'r'), ('\t', 't')];
    escapes.extend(short.iter().filter(|(it, _)| *it == letter).map(|(_, it)| format!("\\{it}")));
    for _ in 1..MAX_JSON_DEPTH {
        for escape in escapes.clone() {
            let again = escape.replace('\\', "\\\\").replace('"', "\\\"");
            escapes.extend([again.replace('/', "\\/"), again]);
        }
    }
    all.extend(escapes);
    all.extend((letter == ' ').then(|| "+".to_owned()));
    all.insert(literal);
    all.into_iter().collect()
}
