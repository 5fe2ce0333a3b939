//! Masks the credentials that an instance was given in everything that it sends back.
//!
//! Each instance has a masker of its own, so a call pays for one user's credentials and not for all.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use greenroom_protocol::redact::{MASK, Redactor, credentials_in, credentials_in_args};
use parking_lot::Mutex;

use crate::{Command, ServerSpec, Transport};

/// A reply may quote a token that was replaced while its call ran.
const MAX_TOKENS: usize = 4;

/// The credentials of one instance of a server.
pub struct Masker {
    configured: Vec<String>,
    /// The latest OAuth access tokens, newest first.
    tokens: Mutex<VecDeque<String>>,
    redactor: ArcSwap<Redactor>,
}

impl Masker {
    /// Makes the masker for an instance that runs this spec, in which a user's values are filled in.
    pub fn new(spec: &ServerSpec) -> Self {
        let configured = credentials(spec);
        let redactor = ArcSwap::from_pointee(Redactor::new(&configured));
        Self { configured, tokens: Mutex::default(), redactor }
    }

    /// Masks an access token from now on. Returns false if it was known already.
    pub fn learn_token(&self, token: &str) -> bool {
        let mut tokens = self.tokens.lock();
        if tokens.iter().any(|known| known == token) {
            return false;
        }
        tokens.truncate(MAX_TOKENS - 1);
        tokens.push_front(token.into());
        self.redactor.store(Arc::new(Redactor::new(self.configured.iter().chain(&*tokens))));
        true
    }

    /// Returns a JSON message with its credentials masked. One that has none is not copied.
    pub fn mask(&self, message: Bytes) -> Bytes {
        self.redactor.load().json_bytes(message)
    }
}

fn credentials(spec: &ServerSpec) -> Vec<String> {
    let mut found = spec.credentials.clone();
    let mut setting = |name: &str, value: &str| found.extend(credentials_in(name, value));
    for (name, value) in spec.curation.overrides.values().flat_map(|it| it.arguments.iter()) {
        setting(name, value.string().as_deref().unwrap_or(value.text()));
    }
    match &spec.transport {
        Transport::Stdio(command) => {
            command.env.iter().for_each(|(name, value)| setting(name, value));
            for (name, value) in std::env::vars_os() {
                let name = name.to_string_lossy();
                // Every process is given the proxy's URL, which may have a password.
                if command.inherit_env || name.to_ascii_lowercase().ends_with("_proxy") {
                    setting(&name, &value.to_string_lossy());
                }
            }
            found.extend(credentials_in_args(&command.args));
        }
        Transport::Http(endpoint) => {
            setting("", endpoint.url.as_str());
            endpoint.headers.iter().for_each(|(name, value)| setting(name, value));
        }
        Transport::Tunnel(slot) => {
            slot.headers.iter().for_each(|(name, value)| setting(name, value))
        }
        Transport::Invalid(_) => {}
    }
    found
}

impl Command {
    /// Returns the program as it may be shown. One that is not a file may be a whole command line
    /// or a `NAME=value`, so only its first word is shown.
    pub fn shown_program(&self) -> String {
        let mut words = self.program.split_inclusive([' ', '\t', '\n', '=']);
        match (words.next(), words.next()) {
            (Some(first), Some(_)) if !Path::new(&self.program).is_file() => [first, MASK].concat(),
            _ => self.program.clone(),
        }
    }
}
