//! Keeps the recent log lines from and about one server, with its secrets masked.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use greenroom_protocol::redact::{MASK, Redactor};
use greenroom_util::clock::unix_millis;
use parking_lot::Mutex;
use serde::Serialize;

const MAX_TOKENS: usize = 1024;
const MAX_LINES: usize = 500;
const MAX_LINE: usize = 2000;
/// A shorter secret is masked only as a whole word, since it could be part of any other.
const MIN_SUBSTRING_LENGTH: usize = 6;

/// The origin of a log line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Stderr,
    /// The server wrote it to stdout, where only messages belong.
    Stdout,
    /// An MCP log message that no client could be shown.
    Log,
    Gateway,
}

/// One line of a server's log.
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    /// A sequence number, which is higher for later lines.
    pub seq: u64,
    /// The time, in milliseconds since 1970.
    pub at: u64,
    pub source: Source,
    pub text: String,
}

/// A ring of one server's recent log lines.
#[derive(Default)]
pub(crate) struct LogBuffer {
    lines: Mutex<VecDeque<Line>>,
    /// The secrets to mask, longest first, so that masking one never leaves part of another
    /// showing.
    secrets: Mutex<BTreeMap<(Reverse<usize>, String), Redactor>>,
    /// The latest OAuth tokens, which keep coming.
    tokens: Mutex<VecDeque<(String, Redactor)>>,
}

impl LogBuffer {
    /// Masks these values from now on. Earlier secrets stay masked: a process that has them may
    /// still be running.
    pub fn learn_secrets(&self, more: &[String]) {
        let mut secrets = self.secrets.lock();
        // Output is read by the line, so a secret of several lines is never seen whole.
        for piece in more.iter().flat_map(|secret| secret.lines()).filter(|it| it.len() > 2) {
            let key = (Reverse(piece.len()), piece.to_owned());
            secrets.entry(key).or_insert_with(|| in_every_encoding(piece));
        }
    }

    /// Masks an OAuth token from now on. The oldest is forgotten when there are too many.
    pub fn learn_token(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        tokens.retain(|(each, _)| each != token);
        tokens.truncate(MAX_TOKENS - 1);
        tokens.push_front((token.into(), in_every_encoding(token)));
    }

    /// Returns the text as one line of bounded length, with no secret and no terminal control in
    /// it.
    pub fn sanitize(&self, text: &str) -> String {
        let mut text = text.to_owned();
        let (secrets, tokens) = (self.secrets.lock(), self.tokens.lock());
        let configured = secrets.iter().map(|((_, secret), redactor)| (secret, redactor));
        for (secret, redactor) in tokens.iter().map(|(token, it)| (token, it)).chain(configured) {
            if secret.len() < MIN_SUBSTRING_LENGTH {
                text = mask_word(&text, secret);
            } else if let Cow::Owned(masked) = redactor.text(&text) {
                text = masked;
            }
        }
        text.truncate(text.floor_char_boundary(MAX_LINE));
        text.replace(char::is_control, " ").trim_end().to_owned()
    }

    /// Adds a line, and returns it as it was stored.
    pub fn record(&self, source: Source, text: &str) -> String {
        let text = self.sanitize(text);
        let mut lines = self.lines.lock();
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(Line {
            seq: greenroom_util::next_id(),
            at: unix_millis(),
            source,
            text: text.clone(),
        });
        text
    }

    /// Returns the lines whose sequence number is higher than `seq`.
    pub fn lines_after(&self, seq: u64) -> Vec<Line> {
        let lines = self.lines.lock();
        lines.range(lines.partition_point(|line| line.seq <= seq)..).cloned().collect()
    }
}

/// Makes a redactor that also finds the secret in hex, and at any offset within base64.
fn in_every_encoding(secret: &str) -> Redactor {
    let mut forms = vec![secret.to_owned(), hex::encode(secret), hex::encode_upper(secret)];
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        // The digits at either end also depend on the bytes around the secret.
        let own_digits = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            forms.extend(engine.encode(&shifted).get(own_digits.clone()).map(str::to_owned));
        }
    }
    Redactor::new(forms)
}

fn mask_word(text: &str, word: &str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            masked.extend([&text[copied..start], MASK]);
            copied = start + word.len();
        }
    }
    masked + &text[copied..]
}
