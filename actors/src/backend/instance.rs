//! One running copy of a server, as its callers and its actor see it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::upstream::{Ending, Peer};

/// An instance that has lived this long did not die of starting.
const PROVEN_AFTER: Duration = Duration::from_secs(10);

const SETTLING: Duration = Duration::from_secs(1);

pub struct Instance {
    pub id: u64,
    pub peer: Peer,
    /// Closed once the instance is retired. It lives until this is empty.
    pub leases: TaskTracker,
    pub retired: CancellationToken,
    /// Fixed as it retires: the closing of its transport, which follows, ends it too but is no death.
    death: OnceLock<String>,
    born: Instant,
    /// Milliseconds after `born`.
    last_used: AtomicU64,
    /// It has been given a client's call.
    pub used: AtomicBool,
    /// It has answered one.
    pub answered: AtomicBool,
    /// Lists are numbered as they begin.
    pub lists_begun: AtomicU64,
    pub lists_ended: watch::Sender<u64>,
    pub list_wanted: Notify,
}

impl Instance {
    pub fn new(id: u64, peer: Peer) -> Self {
        Self {
            id,
            peer,
            leases: TaskTracker::new(),
            retired: CancellationToken::new(),
            death: OnceLock::new(),
            born: Instant::now(),
            last_used: AtomicU64::new(0),
            used: AtomicBool::new(false),
            answered: AtomicBool::new(false),
            lists_begun: AtomicU64::new(0),
            lists_ended: watch::Sender::new(0),
            list_wanted: Notify::new(),
        }
    }

    pub fn touch(&self) {
        self.last_used.store(self.born.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    /// None while it has a call or a subscription.
    pub fn idle_for(&self) -> Option<Duration> {
        let last_used = Duration::from_millis(self.last_used.load(Ordering::Relaxed));
        self.leases.is_empty().then(|| self.born.elapsed().saturating_sub(last_used))
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.peer.connection.board.ending()
    }

    /// Takes no more leases.
    pub fn retire(&self) {
        if let Some(Ending::Died(cause)) = self.ending() {
            self.death.get_or_init(|| cause.clone());
        }
        self.leases.close();
        self.retired.cancel();
    }

    /// Returns once it is retired, with the cause if it died.
    pub async fn retirement(&self) -> Option<&str> {
        self.retired.cancelled().await;
        self.death.get().map(String::as_str)
    }

    /// Servers announce changes as they start, some of them from a timer.
    pub fn is_settling(&self) -> bool {
        self.born.elapsed() < SETTLING
    }

    pub fn is_proven(&self) -> bool {
        self.answered.load(Ordering::Relaxed) || self.born.elapsed() >= PROVEN_AFTER
    }

    /// Returns when a list that began after this call has been published. Callers share lists.
    pub async fn refresh(&self) {
        let next = self.lists_begun.load(Ordering::Acquire) + 1;
        self.list_wanted.notify_one();
        let mut ended = self.lists_ended.subscribe();
        self.retired.run_until_cancelled(ended.wait_for(|ended| *ended >= next)).await;
    }
}
