//! Posts spans to a collector in batches. Calls only add to a bounded list, so a collector that is
//! slow or dead costs them nothing but the spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix_web::http::Method;
use greenroom_config as config;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Target};
use parking_lot::Mutex;
use prometheus::IntCounter;
use serde_json::json;
use url::Url;

use crate::fair_queue::FairQueue;
use crate::record::CallRecord;
use crate::trace::{self, SpanDetails, Trace};

const MAX_QUEUED_SPANS: usize = 8192;
const BATCH_SIZE: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause between two exports.
pub const EXPORT_INTERVAL: Duration = Duration::from_millis(500);

/// A call that has ended, with what its spans need.
pub type FinishedCall = (Arc<CallRecord>, Trace, SpanDetails);

/// Collects finished calls, and posts their spans.
pub struct Exporter {
    waiting: Mutex<FairQueue<Arc<str>, FinishedCall>>,
    failing: AtomicBool,
    dropped: IntCounter,
}

impl Exporter {
    /// Makes an empty exporter, which counts the calls that it loses in `dropped`.
    pub fn new(dropped: IntCounter) -> Self {
        let waiting = FairQueue::new(MAX_QUEUED_SPANS).into();
        Self { waiting, failing: AtomicBool::new(false), dropped }
    }

    /// Queues a call. If the queue is full, the user with the most calls in it loses their oldest.
    pub fn add(&self, finished: FinishedCall) {
        let dropped = self.waiting.lock().push(finished.0.principal.clone(), 1, finished);
        if dropped > 0 {
            self.dropped.inc_by(dropped);
        }
    }

    /// Posts the queued calls. After a failure it drops the rest.
    pub async fn export(&self, settings: &config::TelemetrySettings) {
        let mut queue =
            std::mem::replace(&mut *self.waiting.lock(), FairQueue::new(MAX_QUEUED_SPANS));
        let waiting: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        let Some(url) = &settings.traces_url else { return };
        for (index, batch) in waiting.chunks(BATCH_SIZE).enumerate() {
            let posted = tokio::time::timeout(TIMEOUT, post(url, settings, batch))
                .await
                .unwrap_or(Err(CallError::TimedOut));
            let was_failing = self.failing.swap(posted.is_err(), Ordering::Relaxed);
            if let Err(error) = posted {
                if !was_failing {
                    tracing::warn!(
                        "spans are dropped until the OTLP collector takes them again: {error}"
                    );
                }
                return self.dropped.inc_by((waiting.len() - index * BATCH_SIZE) as u64);
            }
        }
    }
}

async fn post(
    url: &Url,
    settings: &config::TelemetrySettings,
    batch: &[FinishedCall],
) -> Result<(), CallError> {
    let version = env!("CARGO_PKG_VERSION");
    let service = [("service.name", Some("greenroom")), ("service.version", Some(version))];
    let spans: Vec<_> =
        batch.iter().flat_map(|(call, trace, details)| trace.spans(call, details)).collect();
    let body = json!({"resourceSpans": [{
        "resource": {"attributes": trace::attributes(service.iter())},
        "scopeSpans": [{"scope": {"name": "greenroom", "version": version}, "spans": spans}],
    }]});
    let headers = settings.otlp_headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let target = Target::new(url, headers, settings.extra_roots.as_deref())
        .map_err(CallError::Unreachable)?;
    let response = target.request(Method::POST).send_json(&body).await?;
    let status = response.status();
    BodyReader::new(response, 0).release();
    if status.is_success() { Ok(()) } else { Err(CallError::Status(status.as_u16())) }
}
