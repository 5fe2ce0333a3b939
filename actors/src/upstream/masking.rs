//! Masks the credentials that an instance was given in everything that it sends back.
//!
//! Each instance has a masker of its own, so a call pays for one user's credentials and not for all.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use greenroom_protocol::Json;
use greenroom_protocol::redact::{Classified, Redactor, classify, classify_args, credentials_in};
use greenroom_protocol::spec::{ServerSpec, Transport};
use parking_lot::Mutex;

use super::InstancePlan;
use crate::server::Server;

/// A reply may quote a token that was replaced while its call ran.
const MAX_TOKENS: usize = 4;

/// The credentials of one instance of a server.
pub struct Masker {
    server: Arc<Server>,
    /// The credentials that the instance was started with.
    given: BTreeSet<String>,
    /// Masks the values that may be credentials or ordinary data, which results may show.
    ambiguous: Redactor,
    /// The latest OAuth access tokens, newest first.
    tokens: Mutex<VecDeque<String>>,
    /// The redactor, with the spec whose fixed arguments it has. A reload changes those in place.
    current: ArcSwap<(Arc<ServerSpec>, Redactor)>,
}

impl Masker {
    /// Makes the masker for the instance that this plan starts.
    pub fn new(plan: &InstancePlan) -> Self {
        let Classified { credentials, ambiguous } = classify_spec(&plan.spec);
        let ambiguous = Vec::from_iter(ambiguous);
        plan.server.log_buffer.learn_secrets(&ambiguous);
        let masker = Self {
            server: plan.server.clone(),
            given: credentials,
            ambiguous: Redactor::new(ambiguous),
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
            self.server.log_buffer.learn_token(token);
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

    /// Masks the ambiguous values in a JSON-RPC error, whose credentials are masked already.
    pub fn mask_error(&self, error: Json) -> Json {
        self.ambiguous.json(error)
    }

    fn rebuild(&self) {
        self.rebuild_with(&self.tokens.lock());
    }

    /// Rebuilds the redactor. The caller holds the lock on the tokens, so that no rebuild overtakes
    /// another.
    fn rebuild_with(&self, tokens: &VecDeque<String>) {
        let spec = self.server.spec.load_full();
        let arguments = spec.curation.overrides.values().flat_map(|it| it.arguments.iter());
        let fixed: Vec<String> = arguments
            .flat_map(|(name, it)| {
                credentials_in(name, it.string().as_deref().unwrap_or(it.text()))
            })
            .collect();
        self.server.log_buffer.learn_secrets(&fixed);
        let redactor = Redactor::new(self.given.iter().chain(&fixed).chain(tokens));
        self.current.store(Arc::new((spec, redactor)));
    }
}

fn classify_spec(spec: &ServerSpec) -> Classified {
    let mut found = Classified::default();
    found.credentials.extend(spec.credentials.iter().cloned());
    let mut add = |more: Classified| {
        found.credentials.extend(more.credentials);
        found.ambiguous.extend(more.ambiguous);
    };
    let mut setting = |name: &str, value: &str| add(classify(name, value));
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
            add(classify_args(&command.args));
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
