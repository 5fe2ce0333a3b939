//! Masks a provider's credentials in everything that it sends back.
//!
//! An error loses every value that may be a secret. An answer is the user's data, so it loses only
//! those values that could not be ordinary text.

use bytes::Bytes;
use greenroom_config::ProviderSpec;
use greenroom_protocol::redact::{Redactor, credentials_in};

/// Local servers tell their users to set these as the key.
const PLACEHOLDERS: [&str; 8] = [
    "ollama",
    "not-needed",
    "lm-studio",
    "sk-no-key-required",
    "no-key",
    "unused",
    "anything",
    "placeholder",
];
/// At most so many bytes of a chunk wait for the next, which may complete a secret.
const MAX_HELD: usize = 4096;

/// The secrets of one provider.
pub struct Masks {
    pub answers: Redactor,
    pub errors: Redactor,
}

impl Masks {
    /// Finds the secrets in the provider's key, headers and URL.
    pub fn new(spec: &ProviderSpec) -> Self {
        let settings = spec.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut certain: Vec<String> = settings
            .chain([("", spec.base_url.as_str())])
            .flat_map(|(name, value)| credentials_in(name, value))
            .filter(|value| !could_be_text(value))
            .collect();
        certain.extend(spec.secrets.iter().filter(|value| looks_generated(value)).cloned());
        let possible = spec.secrets.iter().filter(|value| !PLACEHOLDERS.contains(&value.as_str()));
        Self { errors: Redactor::new(possible.chain(&certain)), answers: Redactor::new(certain) }
    }
}

/// Whether a key is short, or a few words in one case, as a placeholder is.
fn could_be_text(value: &str) -> bool {
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    let is_varied =
        has(u8::is_ascii_digit) || (has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase));
    value.len() < if is_varied { 8 } else { 20 }
}

/// Whether a value is one word with a long run of letters and digits, as no name or date has.
fn looks_generated(value: &str) -> bool {
    let mut runs = value.split(|letter: char| !letter.is_ascii_alphanumeric());
    !value.contains([' ', ':'])
        && runs.any(|run| run.len() >= 16 && run.contains(|letter: char| letter.is_ascii_digit()))
}

/// Masks the text within any bytes.
pub fn mask_bytes(redactor: &Redactor, bytes: &[u8]) -> Vec<u8> {
    let mut masked = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        masked.extend(redactor.text(chunk.valid()).as_bytes());
        masked.extend(chunk.invalid());
    }
    masked
}

/// Masks a body that arrives in chunks, which may split a secret.
#[derive(Default)]
pub struct ChunkMasker {
    held: Vec<u8>,
}

impl ChunkMasker {
    /// Gives what can be sent now. Only an unfinished word is held back, so an event never waits.
    pub fn push(&mut self, redactor: &Redactor, chunk: Bytes) -> Bytes {
        if redactor.is_empty() {
            return chunk;
        }
        self.held.extend_from_slice(&chunk);
        let mut masked = mask_bytes(redactor, &self.held);
        let word = masked.iter().rev().take(MAX_HELD).take_while(|byte| byte.is_ascii_graphic());
        self.held = masked.split_off(masked.len() - word.count());
        masked.into()
    }

    /// Gives the rest, once the body has ended.
    pub fn finish(self) -> Bytes {
        self.held.into()
    }
}
