//! Holds the state of one running copy of a server, which its callers and its actor share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::upstream::{EndReason, McpClient};

/// The age after which an instance's death no longer counts as a failed start.
const PROVEN_AFTER: Duration = Duration::from_secs(10);

const SETTLING: Duration = Duration::from_secs(1);

/// One running copy of a server.
pub struct Instance {
    pub id: u64,
    pub client: McpClient,
    /// The leases on the instance. The tracker closes on retirement, and the instance lives until
    /// it is empty.
    pub leases: TaskTracker,
    pub retired: CancellationToken,
    /// The reason why the instance died. It is fixed on retirement, so that the later closing of
    /// its transport is not taken for a death.
    death_cause: OnceLock<String>,
    started_at: Instant,
    /// The time of the last use, in milliseconds after `started_at`.
    last_used: AtomicU64,
    /// True once the instance has been given a client's call.
    pub used: AtomicBool,
    /// True once the instance has answered a client's call.
    pub answered: AtomicBool,
    /// The number of full lists that have begun, which also numbers them.
    pub lists_begun: AtomicU64,
    pub lists_ended: watch::Sender<u64>,
    pub list_wanted: Notify,
}

impl Instance {
    /// Makes an instance around a client whose handshake has succeeded.
    pub fn new(id: u64, client: McpClient) -> Self {
        Self {
            id,
            client,
            leases: TaskTracker::new(),
            retired: CancellationToken::new(),
            death_cause: OnceLock::new(),
            started_at: Instant::now(),
            last_used: AtomicU64::new(0),
            used: AtomicBool::new(false),
            answered: AtomicBool::new(false),
            lists_begun: AtomicU64::new(0),
            lists_ended: watch::Sender::new(0),
            list_wanted: Notify::new(),
        }
    }

    /// Records that the instance was used just now.
    pub fn touch(&self) {
        self.last_used.store(self.started_at.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    /// Returns how long the instance has been unused, or `None` while it has a call or a
    /// subscription.
    pub fn idle_for(&self) -> Option<Duration> {
        let last_used = Duration::from_millis(self.last_used.load(Ordering::Relaxed));
        self.leases.is_empty().then(|| self.started_at.elapsed().saturating_sub(last_used))
    }

    /// Returns why the instance takes no more calls, if it has ended.
    pub fn end_reason(&self) -> Option<&EndReason> {
        self.client.connection.demux.end_reason()
    }

    /// Stops the instance from taking more leases.
    pub fn retire(&self) {
        if let Some(EndReason::Died(cause)) = self.end_reason() {
            self.death_cause.get_or_init(|| cause.clone());
        }
        self.leases.close();
        self.retired.cancel();
    }

    /// Returns once it is retired, with the cause if it died.
    pub async fn retirement(&self) -> Option<&str> {
        self.retired.cancelled().await;
        self.death_cause.get().map(String::as_str)
    }

    /// Returns true if the instance has only just started. Servers announce changes as they start,
    /// some of them from a timer.
    pub fn is_settling(&self) -> bool {
        self.started_at.elapsed() < SETTLING
    }

    /// Returns true if the instance has answered a call or lived a while, so that its death is no
    /// crash loop.
    pub fn is_proven(&self) -> bool {
        self.answered.load(Ordering::Relaxed) || self.started_at.elapsed() >= PROVEN_AFTER
    }

    /// Returns when a list that began after this call has been published. Callers share lists.
    pub async fn refresh(&self) {
        let next = self.lists_begun.load(Ordering::Acquire) + 1;
        self.list_wanted.notify_one();
        let mut ended = self.lists_ended.subscribe();
        self.retired.run_until_cancelled(ended.wait_for(|ended| *ended >= next)).await;
    }
}
