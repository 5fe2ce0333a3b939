//! Bounds the requests under way, and lets a shutdown wait for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use greenroom_config::{Capacity, Config};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::memory;

/// Says which of its limits the gateway has reached.
pub type Overloaded = &'static str;

/// Decides whether the gateway takes on one more request.
pub struct Admission {
    settings: ArcSwap<Settings>,
    draining: AtomicBool,
    /// The requests from before the shutdown began.
    early: TaskTracker,
    /// The requests that came while the shutdown was waiting for those.
    late: TaskTracker,
    /// A token that is cancelled late in a shutdown, to end the streams that would otherwise never end.
    pub closing: CancellationToken,
}

struct Settings {
    capacity: Capacity,
    client_timeout: Duration,
}

impl Settings {
    fn of(config: &Config) -> Arc<Self> {
        Arc::new(Self { capacity: config.capacity, client_timeout: config.client_timeout })
    }
}

/// A request's place among those under way. It is held for as long as the client waits for its reply.
#[derive(Clone)]
pub struct RequestPermit {
    _token: TaskTrackerToken,
}

impl Admission {
    /// Makes an admission with the config's `capacity` and `clientTimeout`.
    pub fn new(config: &Config) -> Self {
        let (draining, early, late, closing) = Default::default();
        Self { settings: Settings::of(config).into(), draining, early, late, closing }
    }

    /// Puts the settings of a new config in force.
    pub fn configure(&self, config: &Config) {
        self.settings.store(Settings::of(config));
    }

    /// Returns the `capacity` in force.
    pub fn capacity(&self) -> Capacity {
        self.settings.load().capacity
    }

    /// Returns how long a client may take to send a body or to read a reply.
    pub fn client_timeout(&self) -> Duration {
        self.settings.load().client_timeout
    }

    /// Lets a request in, unless too many requests or unread replies are held already.
    pub fn admit(&self) -> Result<RequestPermit, Overloaded> {
        let capacity = self.capacity();
        let requests = if self.is_draining() { &self.late } else { &self.early };
        if requests.len() >= capacity.requests {
            return Err("too many requests are under way (capacity.requests)");
        }
        if memory::REPLIES.bytes() > capacity.reply_bytes {
            return Err("too many replies wait for their clients (capacity.replyBytes)");
        }
        Ok(RequestPermit { _token: requests.token() })
    }

    /// Returns true if a shutdown has begun.
    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// Begins a shutdown. Requests are still let in, and are counted apart.
    pub fn begin_drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.early.close();
        self.late.close();
    }

    /// Returns once the requests from before the shutdown have ended.
    pub async fn early_requests(&self) {
        self.early.wait().await;
    }

    /// Returns once the requests that came during the shutdown have ended.
    pub async fn late_requests(&self) {
        self.late.wait().await;
    }
}
