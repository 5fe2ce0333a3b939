//! Keeps the address, the models and the health of one provider.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use greenroom_api::ProviderReport;
use greenroom_config::ProviderSpec;
use greenroom_net::CallError;
use greenroom_util::Backoff;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::LlmError;
use crate::platform::Platform;

/// A provider counts as failing after this many failures in a row.
const FAILURE_THRESHOLD: u32 = 3;
/// A failing provider is tried last for this long after its latest failure.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(30);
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

#[derive(Default)]
struct Health {
    /// The number of failures in a row.
    failures: u32,
    last_failure: Option<(Instant, String)>,
}

/// A configured provider, with what has been learned about it.
pub struct Provider {
    pub spec: ProviderSpec,
    pub platform: Platform,
    discovery_began: OnceLock<Instant>,
    discovery: watch::Sender<Discovery>,
    health: Mutex<Health>,
}

impl Provider {
    /// Makes a provider, without calling it.
    pub fn new(spec: ProviderSpec) -> Self {
        Self {
            platform: Platform::new(&spec),
            discovery_began: OnceLock::new(),
            discovery: watch::Sender::new(if spec.discovery {
                Discovery::Pending
            } else {
                Discovery::Found(BTreeSet::new())
            }),
            health: Mutex::default(),
            spec,
        }
    }

    /// Starts the task that lists the provider's models, unless it runs already or `discovery` is off.
    pub fn start_discovery(self: &Arc<Self>) {
        if self.spec.discovery && self.discovery_began.set(Instant::now()).is_ok() {
            actix::spawn(Self::keep_discovering(Arc::downgrade(self)));
        }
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
            let pause = match found.unwrap_or(Err(CallError::TimedOut.into())) {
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

    /// Records the outcome of a call for the provider's health. None stands for a success.
    pub fn record_outcome(&self, failure: Option<&LlmError>) {
        let mut health = self.health.lock();
        let Some(failure) = failure else {
            health.failures = 0;
            return;
        };
        health.failures = health.failures.saturating_add(1);
        health.last_failure = Some((Instant::now(), failure.to_string()));
    }

    /// Whether the provider keeps failing, and is to be tried only when no other target is left.
    pub fn is_deprioritized(&self) -> bool {
        let health = self.health.lock();
        health.failures >= FAILURE_THRESHOLD
            && health.last_failure.as_ref().is_some_and(|(at, _)| at.elapsed() < FAILURE_COOLDOWN)
    }

    /// Returns the provider's state for the admin API.
    pub fn report(&self) -> ProviderReport {
        let undiscovered = match &*self.discovery.borrow() {
            Discovery::Failed(why) => Some(why.clone()),
            Discovery::Pending | Discovery::Found(_) => None,
        };
        let health = self.health.lock();
        let is_failing = health.failures >= FAILURE_THRESHOLD || undiscovered.is_some();
        let last_failure = health.last_failure.as_ref().map(|(_, error)| error.clone());
        ProviderReport {
            name: self.spec.name.clone(),
            r#type: self.spec.type_name().into(),
            state: if is_failing { "failing" } else { "healthy" }.into(),
            failures: health.failures,
            last_error: last_failure.or(undiscovered),
            models: self.models().into_iter().collect(),
        }
    }
}
