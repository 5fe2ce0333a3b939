//! Takes the beta flags and hints that a cloud refuses out of a request, and remembers which they are.
//!
//! They are remembered by caller, model and the request's own flags. A request can provoke a refusal,
//! which must cost nobody else a feature.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use greenroom_config::ProviderSpec;
use greenroom_llm_format::Api;
use greenroom_protocol::Json;
use parking_lot::Mutex;

use super::betas::{self, RefusedBetas};
use super::hints::{self, CACHE_SCOPE, Hint};
use super::outgoing::Outgoing;

pub const BETA_HEADER: HeaderName = HeaderName::from_static("anthropic-beta");
/// A cloud is offered everything again after this long, since it may have gained a feature.
const MEMORY: Duration = Duration::from_secs(3600);
const MAX_ENTRIES: usize = 8192;

#[derive(Clone, Default, PartialEq)]
struct Refused {
    betas: RefusedBetas,
    hints: Vec<Hint>,
}

/// What each of a provider's models has refused.
pub struct OmissionCache {
    /// The beta flags in the provider's `headers`.
    configured: Vec<String>,
    hasher: RandomState,
    entries: Mutex<HashMap<u64, (Instant, Refused)>>,
}

/// What is left out of one request.
pub struct Omissions<'a> {
    cache: &'a OmissionCache,
    key: u64,
    api: Api,
    requested: Vec<String>,
    refused: Refused,
    has_learned: bool,
}

impl OmissionCache {
    /// Starts with nothing known.
    pub fn new(spec: &ProviderSpec) -> Self {
        let lists =
            spec.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(BETA_HEADER.as_str()));
        let configured = betas::parse(lists.map(|(_, list)| list.as_str()));
        Self { configured, hasher: RandomState::new(), entries: Mutex::default() }
    }

    /// Returns what is known to be refused in a request like this one.
    pub fn of(&self, api: Api, request: &Outgoing) -> Omissions<'_> {
        let lists = request.headers.get_all(BETA_HEADER).filter_map(|it| it.to_str().ok());
        let requested = betas::parse(lists.filter(|_| api == Api::Messages));
        // A count refuses more than a generation does.
        let key = self.hasher.hash_one((
            api,
            std::mem::discriminant(&request.route),
            request.model,
            &requested,
            request.caller,
        ));
        let known = self.entries.lock().get(&key).filter(|(at, _)| at.elapsed() < MEMORY).cloned();
        let refused = known.map(|(_, refused)| refused).unwrap_or_default();
        Omissions { cache: self, key, api, requested, refused, has_learned: false }
    }
}

impl Omissions<'_> {
    fn betas(&self) -> (Vec<String>, Vec<String>) {
        let configured = if self.api == Api::Messages { &self.cache.configured[..] } else { &[] };
        self.refused.betas.select(configured, &self.requested)
    }

    /// Returns the body without what is refused, and the names of all that was left out. `headers`
    /// gets the flags that remain.
    pub fn apply(&self, body: &Json, headers: &mut HeaderMap) -> (Json, Vec<String>) {
        let (sent, dropped) = self.betas();
        headers.remove(BETA_HEADER);
        if let Some(value) = HeaderValue::try_from(sent.join(",")).ok().filter(|it| !it.is_empty())
        {
            headers.insert(BETA_HEADER, value);
        }
        let mut names: Vec<String> =
            dropped.iter().map(|flag| format!("anthropic-beta:{flag}")).collect();
        let mut body = body.clone();
        // This field needs a flag that no cloud takes.
        let always = (self.api == Api::Messages).then_some(CACHE_SCOPE);
        for hint in always.iter().chain(&self.refused.hints) {
            if let Some(edited) = hint.remove_from(&body) {
                body = edited;
                names.push(hint.name.into());
            }
        }
        (body, names)
    }

    /// Learns from the error for a `body` that was sent. Returns true if the next one will differ.
    /// Each flag and hint is learned only once.
    pub fn learn(&mut self, body: &Json, message: &str) -> bool {
        let sent = self.betas().0;
        let mut hints = hints::refused_in(self.api, message);
        hints.retain(|hint| !self.refused.hints.contains(hint) && hint.remove_from(body).is_some());
        let has_learned = self.refused.betas.learn(&sent, message) || !hints.is_empty();
        self.refused.hints.extend(hints);
        self.has_learned |= has_learned;
        has_learned
    }

    /// Remembers what was learned, now that the cloud has accepted the rest.
    pub fn confirm(self) {
        if self.has_learned {
            let mut entries = self.cache.entries.lock();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            entries.insert(self.key, (Instant::now(), self.refused));
        }
    }
}
