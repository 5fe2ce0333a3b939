//! Bounds the connections of a listener, and refuses the requests of those past the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse};
use greenroom_protocol::{Json, jsonrpc};
use greenroom_telemetry::Telemetry;
use rustix::process::{Resource, getrlimit};

const MAX_OVERFLOW: usize = 1024;
const FULL: &str = "overloaded: too many connections are open (capacity.connections)";

/// Counts a listener's connections. Past the limit, a few more are taken as overflow, so that the probes
/// and the admin can still get in.
#[derive(Clone)]
pub struct ConnectionLimiter {
    admitted: Arc<AtomicUsize>,
    overflow: Arc<AtomicUsize>,
    files: usize,
}

/// A connection's place in the count, which is held for as long as it is open.
pub struct ConnectionPermit {
    count: Arc<AtomicUsize>,
    /// False for an overflow connection. That gets one reply, which is a refusal unless it asks for the admin's routes.
    pub is_admitted: bool,
}

impl ConnectionLimiter {
    /// Makes a limiter that knows how many descriptors the process may have.
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
        Self {
            admitted: Arc::default(),
            overflow: Arc::default(),
            files: files.unwrap_or(usize::MAX),
        }
    }

    /// Counts a new connection, or returns None if it must be closed. Connections never get all of the
    /// descriptors, since the store and the servers need some.
    pub fn try_acquire(&self, limit: usize) -> Option<ConnectionPermit> {
        let take = |count: &Arc<AtomicUsize>, max, is_admitted| {
            let one_more = |taken| (taken < max).then_some(taken + 1);
            count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
            Some(ConnectionPermit { count: count.clone(), is_admitted })
        };
        take(&self.admitted, limit.min(self.files - self.files / 8), true)
            .or_else(|| take(&self.overflow, MAX_OVERFLOW.min(self.files / 16), false))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Answers a request on an overflow connection. Clients of tools and of models alike find the cause in `error.message`.
pub async fn refuse(telemetry: &Telemetry, request: HttpRequest) -> HttpResponse {
    telemetry.note_refusal(&request, None, "overloaded", FULL.into());
    let error = jsonrpc::error(jsonrpc::INTERNAL_ERROR, FULL, None);
    HttpResponse::ServiceUnavailable()
        .insert_header((header::RETRY_AFTER, 1))
        .content_type("application/json")
        .body(jsonrpc::response(&Json::NULL, &Err(error)).into_bytes())
}
