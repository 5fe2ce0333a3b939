//! How many connections a listener holds, and what those past its limit are told.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse};
use greenroom_protocol::{Json, jsonrpc};
use rustix::process::{Resource, getrlimit};

use super::Gateway;

const MOST_STANDING: usize = 1024;
const FULL: &str = "overloaded: too many connections are open (capacity.connections)";

#[derive(Clone)]
pub struct Crowd {
    seated: Arc<AtomicUsize>,
    standing: Arc<AtomicUsize>,
    files: usize,
}

/// Held for as long as a connection is open.
pub struct Place {
    count: Arc<AtomicUsize>,
    /// Otherwise it gets one reply, which is a refusal unless it asks for the admin's routes.
    pub is_seat: bool,
}

impl Crowd {
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
        Self {
            seated: Arc::default(),
            standing: Arc::default(),
            files: files.unwrap_or(usize::MAX),
        }
    }

    /// Connections never get all of the descriptors, since the store and the servers need some.
    pub fn enter(&self, seats: usize) -> Option<Place> {
        let take = |count: &Arc<AtomicUsize>, most, is_seat| {
            let one_more = |taken| (taken < most).then_some(taken + 1);
            count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
            Some(Place { count: count.clone(), is_seat })
        };
        take(&self.seated, seats.min(self.files - self.files / 8), true)
            .or_else(|| take(&self.standing, MOST_STANDING.min(self.files / 16), false))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Clients of tools and of models alike find the cause in `error.message`.
pub async fn refuse(request: HttpRequest) -> HttpResponse {
    Gateway::of(&request).note_refusal(&request, None, "overloaded", FULL.into());
    let error = jsonrpc::error(jsonrpc::INTERNAL_ERROR, FULL, None);
    HttpResponse::ServiceUnavailable()
        .insert_header((header::RETRY_AFTER, 1))
        .content_type("application/json")
        .body(jsonrpc::response(&Json::NULL, &Err(error)).into_bytes())
}
