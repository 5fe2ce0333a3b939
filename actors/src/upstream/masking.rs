//! Masks the credentials that an instance was given in everything that it sends back.
//!
//! Each instance has a masker of its own, so a call pays for one user's credentials and not for all.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use greenroom_protocol::redact::{Redactor, credentials_in, credentials_in_args};
use greenroom_protocol::spec::{ServerSpec, Transport};
use parking_lot::Mutex;

use super::Plan;
use crate::server::Server;

/// A reply may quote a token that was replaced while its call ran.
const MAX_TOKENS: usize = 4;

/// The credentials of one instance of a server.
pub struct Masker {
    server: Arc<Server>,
    /// The credentials that the instance was started with.
    given: Vec<String>,
    /// The latest OAuth access tokens, newest first.
    tokens: Mutex<VecDeque<String>>,
    /// The redactor, with the spec whose fixed arguments it has. A reload changes those in place.
    current: ArcSwap<(Arc<ServerSpec>, Redactor)>,
}

impl Masker {
    /// Makes the masker for the instance that this plan starts.
    pub fn new(plan: &Plan) -> Self {
        let masker = Self {
            server: plan.server.clone(),
            given: credentials(&plan.spec),
            tokens: Mutex::default(),
            current: ArcSwap::from_pointee((plan.spec.clone(), Redactor::default())),
        };
        masker.rebuild();
        masker
    }

    /// Masks an access token from now on, in the server's log too.
    pub fn learn_token(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        if !tokens.iter().any(|known| known == token) {
            tokens.truncate(MAX_TOKENS - 1);
            tokens.push_front(token.into());
            self.server.journal.learn_token(token);
            self.rebuild_with(&tokens);
        }
    }

    /// Returns a JSON message with its credentials masked. One that has none is not copied.
    pub fn mask(&self, message: Bytes) -> Bytes {
        if !Arc::ptr_eq(&self.current.load().0, &self.server.spec.load()) {
            self.rebuild();
        }
        self.current.load().1.json_bytes(message)
    }

    fn rebuild(&self) {
        self.rebuild_with(&self.tokens.lock());
    }

    /// The caller holds the lock on the tokens, so that no rebuild overtakes another.
    fn rebuild_with(&self, tokens: &VecDeque<String>) {
        let spec = self.server.spec.load_full();
        let arguments = spec.curation.overrides.values().flat_map(|it| it.arguments.iter());
        let fixed: Vec<String> = arguments
            .flat_map(|(name, it)| {
                credentials_in(name, it.string().as_deref().unwrap_or(it.text()))
            })
            .collect();
        self.server.journal.learn_secrets(&fixed);
        let redactor = Redactor::new(self.given.iter().chain(&fixed).chain(tokens));
        self.current.store(Arc::new((spec, redactor)));
    }
}

fn credentials(spec: &ServerSpec) -> Vec<String> {
    let mut found = spec.credentials.clone();
    let mut setting = |name: &str, value: &str| found.extend(credentials_in(name, value));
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
