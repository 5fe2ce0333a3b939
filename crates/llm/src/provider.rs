//! Keeps the address, the models and the health of one provider.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use actix_web::http::Method;
use greenroom_api::ProviderReport;
use greenroom_config::ProviderSpec;
use greenroom_llm_format::ApiFormat;
use greenroom_net::CallError;
use greenroom_net::http::{PreparedPost, Target, successful_body};
use greenroom_util::Backoff;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::LlmError;
use crate::masking::Masks;
use crate::pager::{MAX_LIST_BYTES, Pager};
use crate::wire;

/// A provider counts as failing after this many failures in a row.
const FAILURE_THRESHOLD: u32 = 3;
/// A failing provider is tried last for this long after its latest failure.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(30);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// Requests wait for the first discovery until this long after it began.
const FIRST_DISCOVERY_WAIT: Duration = Duration::from_secs(5);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(300);
const DISCOVERY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
const ANTHROPIC_VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");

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
    pub masks: Masks,
    target: Result<PreparedPost, String>,
    /// The path of `baseUrl`, without its version if that is the usual one.
    root: String,
    /// True if `root` has an unusual version of its own, as some compatible services have.
    versioned: bool,
    discovery_began: OnceLock<Instant>,
    discovery: watch::Sender<Discovery>,
    health: Mutex<Health>,
}

impl Provider {
    /// Makes a provider, without calling it.
    pub fn new(spec: ProviderSpec) -> Self {
        let usual = (spec.format == ApiFormat::Anthropic).then_some(ANTHROPIC_VERSION);
        let headers = usual
            .into_iter()
            .chain(spec.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let path = spec.base_url.path().trim_end_matches('/');
        let root = path
            .strip_suffix("/v1")
            .or(path.strip_suffix(&format!("/{}", wire::default_version(spec.format))));
        let is_version = |segment: &str| {
            segment
                .strip_prefix('v')
                .is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
        };
        Self {
            target: Target::new(&spec.base_url, headers, spec.extra_roots.as_deref())
                .map(PreparedPost::from),
            versioned: root.is_none()
                && (path.rsplit('/').next().is_some_and(is_version)
                    || path.ends_with("/v1beta/openai")),
            root: root.unwrap_or(path).into(),
            masks: Masks::new(&spec),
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

    /// Returns the provider's address and headers, ready for a request.
    pub fn target(&self) -> Result<&PreparedPost, CallError> {
        self.target.as_ref().map_err(|cause| CallError::Unreachable(cause.clone()))
    }

    /// Returns the path and query to request. `path` is below the version, and has been checked not
    /// to lead out of `baseUrl`.
    pub fn location(&self, version: Option<&str>, path: &str, query: &str) -> String {
        let mut location = String::with_capacity(64) + &self.root;
        for segment in version.filter(|_| !self.versioned).into_iter().chain([path]) {
            location.extend(["/", segment]);
        }
        for query in [self.spec.base_url.query().unwrap_or_default(), query]
            .into_iter()
            .filter(|query| !query.is_empty())
        {
            location.push(if location.contains('?') { '&' } else { '?' });
            location.push_str(query);
        }
        location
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
            let found = timeout(DISCOVERY_TIMEOUT, provider.discover()).await;
            let pause = match found.unwrap_or(Err(CallError::TimedOut)) {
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

    async fn discover(&self) -> Result<BTreeSet<String>, CallError> {
        let format = self.spec.format;
        let (mut found, mut pager) = (BTreeSet::new(), Pager::new(format, String::new()));
        while let Some(query) = pager.query() {
            let location = self.location(Some(wire::default_version(format)), "models", query);
            let response = self.target()?.request_at(Method::GET, location)?.send().await?;
            found.extend(pager.read(successful_body(response, MAX_LIST_BYTES).await?)?.ids);
        }
        Ok(found)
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
