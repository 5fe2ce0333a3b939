//! The requests under way: how many there may be, and which of them a shutdown waits for.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

const MOST_REQUESTS: usize = 20_000;

#[derive(Default)]
pub struct Drain {
    draining: AtomicBool,
    /// Requests from before the shutdown began, and those that came while it was waiting for them.
    early: TaskTracker,
    late: TaskTracker,
    /// Ends the streams that would otherwise never end.
    pub closing: CancellationToken,
}

/// Held for as long as a client waits for its reply.
#[derive(Clone)]
pub struct Ticket {
    _token: TaskTrackerToken,
}

impl Drain {
    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// None if the gateway is full.
    pub fn admit(&self) -> Option<Ticket> {
        let requests = if self.is_draining() { &self.late } else { &self.early };
        (requests.len() < MOST_REQUESTS).then(|| Ticket { _token: requests.token() })
    }

    pub(super) fn begin(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.early.close();
        self.late.close();
    }

    pub(super) async fn early_requests(&self) {
        self.early.wait().await;
    }

    pub(super) async fn late_requests(&self) {
        self.late.wait().await;
    }
}
