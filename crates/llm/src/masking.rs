//! Masks a provider's credentials in everything that it sends back.
//!
//! An error loses every credential, however weak. An answer is the user's data, so it loses only
//! those that could not be ordinary text. Other settings, such as a beta flag, are never masked.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use bytes::Bytes;
use greenroom_config::ProviderSpec;
use greenroom_llm_format::Failure;
use greenroom_protocol::redact::{Redactor, credentials_in, is_secret_name};
use parking_lot::Mutex;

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
/// The most bytes of a chunk that wait for the next, which may complete a secret.
const MAX_HELD: usize = 4096;
/// A token stays masked until this many later ones have been obtained, by when it has expired.
const TOKENS_KEPT: usize = 4;

/// The credentials of one provider.
pub struct Masks {
    pub answers: Redactor,
    pub errors: Redactor,
}

/// The masks of one provider, which grow as it obtains tokens.
pub struct SharedMasks {
    spec: ProviderSpec,
    current: ArcSwap<Masks>,
    /// The secrets of each recent token, the latest first.
    tokens: Mutex<VecDeque<Vec<String>>>,
}

impl SharedMasks {
    /// Starts with the credentials in the provider's settings.
    pub fn new(spec: &ProviderSpec) -> Self {
        let current = ArcSwap::from_pointee(Masks::new(spec, &[]));
        Self { spec: spec.clone(), current, tokens: Mutex::default() }
    }

    /// Returns the masks as they are now.
    pub fn load(&self) -> Guard<Arc<Masks>> {
        self.current.load()
    }

    /// Masks the secrets of a new token from now on.
    pub fn add_token(&self, secrets: Vec<String>) {
        let mut tokens = self.tokens.lock();
        if !tokens.contains(&secrets) {
            tokens.push_front(secrets);
            tokens.truncate(TOKENS_KEPT);
            let all: Vec<String> = tokens.iter().flatten().cloned().collect();
            self.current.store(Arc::new(Masks::new(&self.spec, &all)));
        }
    }
}

impl Masks {
    /// Masks everything that a provider wrote in a failure.
    pub fn failure(&self, failure: Failure) -> Failure {
        let mask = |text: String| self.errors.text(&text).into_owned();
        let Failure { message, code, param, .. } = failure;
        Failure { message: mask(message), code: code.map(mask), param: param.map(mask), ..failure }
    }

    /// Finds the credentials in the provider's keys, headers and URL, and adds the `tokens`.
    fn new(spec: &ProviderSpec, tokens: &[String]) -> Self {
        let keys: Vec<_> = spec.credential.keys().iter().map(|key| spec.key_header(key)).collect();
        let settings = spec.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let credentials: Vec<String> = settings
            .chain(keys.iter().map(|(name, value)| (*name, value.as_str())))
            .chain([("", spec.base_url.as_str())])
            .flat_map(|(name, value)| credentials_in(name, value))
            .chain(spec.credential.secrets())
            .chain(tokens.iter().cloned())
            .collect();
        let generated = spec.secrets.iter().filter(|value| looks_generated(value));
        let in_answers = credentials.iter().filter(|value| !could_be_text(value)).chain(generated);
        let weak = spec.secrets.iter().filter(|it| is_uuid(it) || is_named_as_secret(spec, it));
        let in_errors = (credentials.iter().chain(&spec.substituted_credentials).chain(weak))
            .filter(|value| !PLACEHOLDERS.contains(&value.as_str()))
            .chain(in_answers.clone());
        Self { errors: Redactor::new(in_errors), answers: Redactor::new(in_answers) }
    }
}

/// Whether a value is part of a header or a query parameter whose name says that it holds a secret.
fn is_named_as_secret(spec: &ProviderSpec, part: &str) -> bool {
    let holds = |name: &str, value: &str| {
        let is_token_count = name.ends_with("tokens") && value.parse::<u32>().is_ok();
        is_secret_name(name) && !is_token_count && value.contains(part)
    };
    spec.credential.keys().iter().any(|key| key.contains(part))
        || spec.headers.iter().any(|(name, value)| holds(&name.to_ascii_lowercase(), value))
        || spec.base_url.query_pairs().any(|(name, value)| holds(&name, &value))
}

/// Whether a value is a UUID, which some providers issue as a key.
fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && value.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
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
    /// Returns the masked bytes that can be sent now. Only an unfinished word is held back, so an
    /// event never waits.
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

    /// Returns the bytes that were held back, once the body has ended.
    pub fn finish(self) -> Bytes {
        self.held.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_loses_every_credential_and_no_other_setting() {
        const UUID: &str = "3f2b8c1e-7a4d-4e9b-8c5f-1d2e3f4a5b6c";
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("acme-secret"), "opens3same").unwrap();
        std::fs::write(dir.path().join("region"), "europe-west4").unwrap();
        let provider = json!({
            "type": "anthropic",
            "baseUrl": "https://provider.example/?api-version=2024-10-21&key=letmein",
            "apiKey": ["hunter", "gatherer"],
            "headers": {
                "anthropic-beta": "context-1m-2025-08-07",
                "X-Max": "128000",
                "X-Max-Tokens": "200000",
                "X-Region": "${file:region}",
                "X-Pin": "${file:acme-secret}",
                "X-Proxy-Token": "swordfish",
                "X-Gateway": UUID,
            },
        });
        let path = dir.path().join("greenroom.json");
        std::fs::write(&path, json!({"providers": {"p": provider}}).to_string()).unwrap();
        let masks = Masks::new(&greenroom_config::load(Some(&path)).unwrap().llm.providers[0], &[]);
        let ordinary = "context-1m-2025-08-07 128000 200000 europe-west4 2024-10-21";
        assert_eq!(masks.errors.text(ordinary), ordinary);
        for credential in ["hunter", "gatherer", "letmein", "opens3same", "swordfish", UUID] {
            assert_eq!(masks.errors.text(credential), "***");
        }
        assert_eq!(masks.answers.text("a hunter"), "a hunter");
    }
}
