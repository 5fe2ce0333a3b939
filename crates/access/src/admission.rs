//! Bounds what principals hold of the whole gateway, and lets a shutdown wait for their requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use greenroom_config::Config;
use greenroom_util::pool::{Consumer, FairPool, Overloaded, Reservation, ShedOrder};
use rustix::process::{Resource, getrlimit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

const MAX_OVERFLOW_CONNECTIONS: usize = 1024;
/// This many descriptors are never for callers.
const OWN_FILES: usize = 128;

/// Decides whether the gateway takes on one more request.
pub struct Admission {
    /// The connections that have shown who they are. Each is accounted to the caller of its last request.
    pub connections: FairPool,
    pub requests: FairPool,
    /// The bodies of requests, from their first byte until no part of them is needed.
    pub request_bytes: FairPool,
    /// The replies, from their first byte until their clients have taken them.
    pub reply_bytes: FairPool,
    /// The messages that have been sent, and are kept in case their client resumes its stream.
    pub resume_bytes: FairPool,
    /// The number of descriptors that callers may use.
    max_files: usize,
    client_timeout: ArcSwap<Duration>,
    draining: AtomicBool,
    /// The requests from before the shutdown began.
    early: TaskTracker,
    /// The requests that came while the shutdown was waiting for those.
    late: TaskTracker,
    /// A token that is cancelled late in a shutdown, to end the streams that would otherwise never end.
    pub closing: CancellationToken,
}

/// A request's place among those under way. It is held for as long as the client waits for its reply.
pub struct RequestPermit {
    _reservation: Reservation,
    token: TaskTrackerToken,
}

impl RequestPermit {
    /// Returns a guard for work after the reply, which a shutdown must wait for too.
    pub fn delay_shutdown(&self) -> TaskTrackerToken {
        self.token.clone()
    }
}

impl Admission {
    /// Makes an admission with the config's `capacity` and `clientTimeout`.
    pub fn new(config: &Config) -> Self {
        let (client_timeout, draining, early, late, closing) = Default::default();
        let units = |cause| FairPool::of_units(cause, 0, ShedOrder::Newest);
        let bytes = |cause| FairPool::of_bytes(cause, 0);
        let max_files = getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok());
        let admission = Self {
            connections: units("too many connections are open (capacity.connections)"),
            requests: units("too many requests are under way (capacity.requests)"),
            request_bytes: bytes("too many large requests are under way (capacity.requestBytes)"),
            reply_bytes: bytes("too many replies wait for their clients (capacity.replyBytes)"),
            resume_bytes: FairPool::of_spare_bytes("too much is kept for resuming streams", 0),
            max_files: max_files
                .map_or(usize::MAX, |files: usize| files - OWN_FILES.min(files / 2)),
            client_timeout,
            draining,
            early,
            late,
            closing,
        };
        admission.configure(config);
        admission
    }

    /// Puts the settings of a new config in force. A connection takes a descriptor and a request may
    /// take another, and together they leave some to the store and the servers.
    pub fn configure(&self, config: &Config) {
        let capacity = config.capacity.in_force();
        self.connections.set_limit(capacity.connections.min(self.max_files / 8 * 5));
        self.requests.set_limit(capacity.requests.min(self.max_files / 4));
        self.request_bytes.set_limit(capacity.request_bytes);
        self.reply_bytes.set_limit(capacity.reply_bytes);
        self.resume_bytes.set_limit(capacity.reply_bytes / 4);
        self.client_timeout.store(Arc::new(config.client_timeout));
    }

    /// Returns each pool, by its name in the status.
    pub fn pools(&self) -> [(&'static str, &FairPool); 5] {
        [
            ("connections", &self.connections),
            ("requests", &self.requests),
            ("requestBytes", &self.request_bytes),
            ("replyBytes", &self.reply_bytes),
            ("resumeBytes", &self.resume_bytes),
        ]
    }

    /// Returns how many connections of a listener may have shown no key. There are always some, so that a
    /// newcomer has time to show theirs. The clients' listener also gets what the others leave.
    pub fn room_for_unidentified(&self, is_for_clients: bool) -> usize {
        let free = self.connections.limit().saturating_sub(self.connections.used());
        MAX_OVERFLOW_CONNECTIONS.min(self.max_files / 32) + if is_for_clients { free } else { 0 }
    }

    /// Returns how many sockets may be open at once, counting those that are about to be closed. It is
    /// above all that the pools allow, so only a burst of new connections ever waits for it.
    pub fn max_sockets(&self) -> usize {
        self.max_files / 32 * 23
    }

    /// Returns how long a client may take to send a body or to read a reply.
    pub fn client_timeout(&self) -> Duration {
        **self.client_timeout.load()
    }

    /// Lets a request in, unless its principal holds most of the requests or of the unread replies, and
    /// there is no room for more.
    pub fn admit(&self, consumer: &Consumer) -> Result<RequestPermit, Overloaded> {
        self.reply_bytes.make_room(consumer.principal(), 0)?;
        let reservation = self.requests.acquire(consumer)?;
        Ok(RequestPermit { _reservation: reservation, token: self.delay_shutdown() })
    }

    /// Returns a guard that a shutdown waits for, as it does for a request.
    pub fn delay_shutdown(&self) -> TaskTrackerToken {
        if self.is_draining() { self.late.token() } else { self.early.token() }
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
