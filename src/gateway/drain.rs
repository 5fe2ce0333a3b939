//! The requests under way: how many there may be, and which of them a shutdown waits for.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Gateway;
use crate::web::held;

/// Which of its limits the gateway has reached.
pub type Full = &'static str;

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

impl Gateway {
    pub fn admit(&self) -> Result<Ticket, Full> {
        let (drain, capacity) = (&self.drain, self.live.load().config.capacity);
        let requests = if drain.is_draining() { &drain.late } else { &drain.early };
        if requests.len() >= capacity.requests {
            return Err("too many requests are under way (capacity.requests)");
        }
        if held::REPLIES.bytes() > capacity.reply_bytes {
            return Err("too many replies wait for their clients (capacity.replyBytes)");
        }
        Ok(Ticket { _token: requests.token() })
    }
}

impl Drain {
    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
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
