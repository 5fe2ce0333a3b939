//! Keeps the platform, the models and the health of one provider.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use actix_web::http::header::{HeaderMap, SERVER};
use bytes::Bytes;
use greenroom_api::ProviderReport;
use greenroom_config::ProviderSpec;
use greenroom_llm_format::Api;
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_util::{Backoff, offload};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::adaptation::Adaptations;
use crate::error::LlmError;
use crate::health::{Availability, Health, HealthReport};
use crate::platform::{Platform, SendError};
use crate::wire::{self, stable_hash};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// Requests wait for the first discovery until this long after it began.
const FIRST_DISCOVERY_WAIT: Duration = Duration::from_secs(5);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(300);
const DISCOVERY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));

enum Discovery {
    Pending,
    Failed(String),
    Found(BTreeSet<String>),
}

/// A configured provider, with what has been learned about it.
pub struct Provider {
    pub spec: ProviderSpec,
    pub platform: Platform,
    pub health: Health,
    pub adaptations: Adaptations,
    /// The id of each key. A provider that has none has one id, which comes from its name.
    key_ids: Vec<u64>,
    is_llama_cpp: AtomicBool,
    discovery_began: OnceLock<Instant>,
    discovery: watch::Sender<Discovery>,
}

impl Provider {
    /// Makes a provider, without calling it.
    pub fn new(spec: ProviderSpec) -> Self {
        let key_id =
            |key: usize| stable_hash(spec.credential.keys().get(key).unwrap_or(&spec.name));
        Self {
            platform: Platform::new(&spec),
            health: Health::default(),
            adaptations: Adaptations::default(),
            key_ids: (0..spec.key_count()).map(key_id).collect(),
            is_llama_cpp: AtomicBool::new(false),
            discovery_began: OnceLock::new(),
            discovery: watch::Sender::new(if spec.discovery {
                Discovery::Pending
            } else {
                Discovery::Found(BTreeSet::new())
            }),
            spec,
        }
    }

    /// Starts the task that lists the provider's models, unless it runs already or `discovery` is off.
    pub fn start_discovery(self: &Arc<Self>) {
        if self.spec.discovery && self.discovery_began.set(Instant::now()).is_ok() {
            actix::spawn(Self::keep_discovering(Arc::downgrade(self)));
        }
    }

    /// Returns the id of a key, which does not depend on its place in the config.
    pub fn key_id(&self, key: usize) -> u64 {
        self.key_ids.get(key).copied().unwrap_or_default()
    }

    /// Returns the keys in the config's order, with those that fail for this caller last.
    pub fn keys_in_order(&self, caller: &str) -> Vec<usize> {
        let (mut keys, now) = (Vec::from_iter(0..self.key_ids.len()), Instant::now());
        keys.sort_by_key(|key| {
            self.health.availability(*key, "", caller, now) != Availability::Ready
        });
        keys
    }

    /// Notes which server a response's headers are from.
    pub fn note_server(&self, headers: &HeaderMap) {
        let is_llama_cpp = headers.get(SERVER).is_some_and(|server| server == "llama.cpp");
        if self.is_llama_cpp.load(Ordering::Relaxed) != is_llama_cpp {
            self.is_llama_cpp.store(is_llama_cpp, Ordering::Relaxed);
        }
    }

    /// Whether an API is to be treated as missing, although the server answers in it. llama.cpp's
    /// Responses API ignores schemas and some tools without a word, and its chat does not.
    pub fn avoids(&self, api: Api) -> bool {
        api == Api::Responses
            && self.spec.api.is_none()
            && self.is_llama_cpp.load(Ordering::Relaxed)
    }

    /// Parses an answer or an event, and masks the provider's credentials in it.
    pub async fn parse_masked(&self, body: Bytes) -> Result<Json, CallError> {
        let masks = self.platform.masks();
        offload(body.len(), move || Ok(masks.answers.json(wire::parse_json(body)?))).await
    }

    /// Returns the error for a failed call of this provider.
    pub fn upstream_error(&self, cause: CallError) -> LlmError {
        LlmError::Upstream { provider: self.spec.name.clone(), cause }
    }

    /// Waits for the first discovery. It returns at once, except in the first moments after a start.
    pub async fn wait_for_discovery(&self) {
        let mut discovery = self.discovery.subscribe();
        let ended = discovery.wait_for(|discovery| !matches!(discovery, Discovery::Pending));
        let elapsed = self.discovery_began.get().map(Instant::elapsed).unwrap_or_default();
        let _ = timeout(FIRST_DISCOVERY_WAIT.saturating_sub(elapsed), ended).await;
    }

    /// Returns whether the provider has a model, or None if its list has never been fetched.
    pub fn lists(&self, model: &str) -> Option<bool> {
        match &*self.discovery.borrow() {
            _ if self.spec.models.iter().any(|each| each == model) => Some(true),
            Discovery::Found(found) => Some(found.contains(model)),
            Discovery::Pending | Discovery::Failed(_) => None,
        }
    }

    /// Returns the configured and the discovered models.
    pub fn models(&self) -> BTreeSet<String> {
        let mut models = self.spec.models.iter().cloned().collect::<BTreeSet<_>>();
        if let Discovery::Found(found) = &*self.discovery.borrow() {
            models.extend(found.iter().cloned());
        }
        models
    }

    async fn keep_discovering(provider: std::sync::Weak<Self>) {
        let (mut backoff, mut is_failing) = (DISCOVERY_BACKOFF, false);
        while let Some(provider) = provider.upgrade() {
            let found = timeout(DISCOVERY_TIMEOUT, provider.platform.list_models()).await;
            let pause = match found.unwrap_or(Err(SendError::Call(CallError::TimedOut))) {
                Ok(found) => {
                    provider.discovery.send_replace(Discovery::Found(found));
                    backoff.reset();
                    is_failing = false;
                    DISCOVERY_INTERVAL
                }
                Err(cause) => {
                    let why = format!("cannot list its models: {cause}");
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(provider = provider.spec.name, "{why}");
                    }
                    // A list that was had once is better than none.
                    provider.discovery.send_modify(|discovery| {
                        if !matches!(discovery, Discovery::Found(_)) {
                            *discovery = Discovery::Failed(why);
                        }
                    });
                    backoff.next_pause()
                }
            };
            drop(provider);
            sleep(pause).await;
        }
    }

    /// Returns the provider's state for the admin API.
    pub fn report(&self) -> ProviderReport {
        let undiscovered = match &*self.discovery.borrow() {
            Discovery::Failed(why) => Some(why.clone()),
            Discovery::Pending | Discovery::Found(_) => None,
        };
        let HealthReport { is_failing, failures, last_error, problems } =
            self.health.report(self.key_ids.len(), Instant::now());
        let state = if is_failing || undiscovered.is_some() {
            "failing"
        } else if problems.iter().any(|problem| problem.state == "failing") {
            "degraded"
        } else {
            "healthy"
        };
        ProviderReport {
            name: self.spec.name.clone(),
            r#type: self.spec.type_name().into(),
            state: state.into(),
            failures,
            last_error: last_error.or(undiscovered),
            models: self.models().into_iter().collect(),
            problems,
        }
    }
}
