//! One provider: where it is, which models it has, and whether it has been answering.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use actix_web::http::Method;
use greenroom_config::ProviderSpec;
use greenroom_llm_format::ApiFormat;
use greenroom_net::CallError;
use greenroom_net::http::{PreparedPost, Target, successful_body};
use greenroom_protocol::Json;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use crate::error::LlmError;
use crate::masking::Masks;
use crate::pager::{MAX_LIST_BYTES, Pager};

const FAILURES_TO_SKIP: u32 = 3;
const SKIPPED_FOR: Duration = Duration::from_secs(30);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// How long after it began a request still waits for the first discovery.
const FIRST_DISCOVERY_WAIT: Duration = Duration::from_secs(5);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
const ANTHROPIC_VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");

enum Discovery {
    Pending,
    Failed(String),
    Found(BTreeSet<String>),
}

#[derive(Default)]
struct Health {
    /// In a row.
    failures: u32,
    last_failure: Option<(Instant, String)>,
}

pub struct Provider {
    pub spec: ProviderSpec,
    pub(super) masks: Masks,
    target: Result<PreparedPost, String>,
    /// The path of `baseUrl`, less a version that is the usual one.
    root: String,
    /// Whether `root` has an unusual version of its own, as some compatible services have.
    versioned: bool,
    discovery_began: OnceLock<Instant>,
    discovery: watch::Sender<Discovery>,
    health: Mutex<Health>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderReport {
    name: String,
    r#type: &'static str,
    /// `healthy` or `failing`.
    pub state: &'static str,
    /// In a row.
    failures: u32,
    last_error: Option<String>,
    models: BTreeSet<String>,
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
            .or(path.strip_suffix(&format!("/{}", super::version(spec.format))));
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

    pub(super) fn target(&self) -> Result<&PreparedPost, CallError> {
        self.target.as_ref().map_err(|cause| CallError::Unreachable(cause.clone()))
    }

    /// `path` is below the version, and has been checked not to lead out.
    pub(super) fn location(&self, version: Option<&str>, path: &str, query: &str) -> String {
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

    pub(super) fn blame(&self, cause: CallError) -> LlmError {
        LlmError::Upstream { provider: self.spec.name.clone(), cause }
    }

    /// Returns at once, except in the first moments after a start.
    pub(super) async fn discovered(&self) {
        let mut discovery = self.discovery.subscribe();
        let ended = discovery.wait_for(|discovery| !matches!(discovery, Discovery::Pending));
        let elapsed = self.discovery_began.get().map(Instant::elapsed).unwrap_or_default();
        let _ = timeout(FIRST_DISCOVERY_WAIT.saturating_sub(elapsed), ended).await;
    }

    /// None if its list could not be had, so that nobody knows.
    pub(super) fn lists(&self, model: &str) -> Option<bool> {
        match &*self.discovery.borrow() {
            _ if self.spec.models.iter().any(|each| each == model) => Some(true),
            Discovery::Found(found) => Some(found.contains(model)),
            Discovery::Pending | Discovery::Failed(_) => None,
        }
    }

    pub(super) fn models(&self) -> BTreeSet<String> {
        let mut models = self.spec.models.iter().cloned().collect::<BTreeSet<_>>();
        if let Discovery::Found(found) = &*self.discovery.borrow() {
            models.extend(found.iter().cloned());
        }
        models
    }

    async fn keep_discovering(provider: std::sync::Weak<Self>) {
        let mut retry = FIRST_RETRY;
        while let Some(provider) = provider.upgrade() {
            let found = timeout(DISCOVERY_TIMEOUT, provider.discover()).await;
            let pause = match found.unwrap_or(Err(CallError::TimedOut)) {
                Ok(found) => {
                    provider.discovery.send_replace(Discovery::Found(found));
                    retry = FIRST_RETRY;
                    DISCOVERY_INTERVAL
                }
                Err(cause) => {
                    let why = format!("cannot list its models: {cause}");
                    if retry == FIRST_RETRY {
                        tracing::warn!(provider = provider.spec.name, "{why}");
                    }
                    // A list that was had once is better than none.
                    provider.discovery.send_modify(|discovery| {
                        if !matches!(discovery, Discovery::Found(_)) {
                            *discovery = Discovery::Failed(why);
                        }
                    });
                    retry = MAX_RETRY.min(retry * 2);
                    retry / 2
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
            let location = self.location(Some(super::version(format)), "models", query);
            let response = self.target()?.request_at(Method::GET, location)?.send().await?;
            found.extend(pager.read(successful_body(response, MAX_LIST_BYTES).await?)?.ids);
        }
        Ok(found)
    }

    pub(super) fn note(&self, failure: Option<&LlmError>) {
        let mut health = self.health.lock();
        let Some(failure) = failure else {
            health.failures = 0;
            return;
        };
        health.failures = health.failures.saturating_add(1);
        health.last_failure = Some((Instant::now(), failure.to_string()));
    }

    /// If so, it is tried only when no other target is left. Afterwards it gets another chance.
    pub(super) fn is_skipped(&self) -> bool {
        let health = self.health.lock();
        health.failures >= FAILURES_TO_SKIP
            && health.last_failure.as_ref().is_some_and(|(at, _)| at.elapsed() < SKIPPED_FOR)
    }

    pub fn report(&self) -> ProviderReport {
        let undiscovered = match &*self.discovery.borrow() {
            Discovery::Failed(why) => Some(why.clone()),
            Discovery::Pending | Discovery::Found(_) => None,
        };
        let health = self.health.lock();
        let is_failing = health.failures >= FAILURES_TO_SKIP || undiscovered.is_some();
        let last_failure = health.last_failure.as_ref().map(|(_, error)| error.clone());
        ProviderReport {
            name: self.spec.name.clone(),
            r#type: self.spec.type_name(),
            state: if is_failing { "failing" } else { "healthy" },
            failures: health.failures,
            last_error: last_failure.or(undiscovered),
            models: self.models(),
        }
    }
}

pub(super) fn json(body: bytes::Bytes) -> Result<Json, CallError> {
    body.try_into()
        .ok()
        .and_then(|text| Json::parse(&text).ok())
        .ok_or(CallError::Garbled("it is not JSON"))
}
