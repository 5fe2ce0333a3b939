//! The place of one scope's instance: the one that serves, the one that is starting, and those who
//! wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_net::CallError;
use greenroom_protocol::Json;
use tokio::sync::oneshot;

use super::Lease;
use super::instance::Instance;
use super::life::Life;
use super::lifecycle::{Lifecycle, Phase};
use super::snapshot::{Seat, State, Trouble};
use crate::Catalog;
use crate::call::Headers;

#[derive(Default)]
pub struct Slot {
    pub lifecycle: Lifecycle,
    pub current: Option<(Life, Arc<Instance>)>,
    /// With the generation that it was launched as.
    pub starting: Option<(Life, u64)>,
    pub waiters: Vec<oneshot::Sender<Result<Lease, CallError>>>,
    pub catalog: Option<Arc<Catalog>>,
    /// The catalog is that of an earlier config.
    pub catalog_is_stale: bool,
    /// The catalog came before the current instance, so open sessions may hold an older one.
    pub inherited: bool,
    /// The current instance has yet to list its tools.
    pub awaits_first_list: bool,
    pub trouble: Option<Trouble>,
    pub first_start: Option<Instant>,
    /// The server may show it something else than it shows the gateway.
    pub personal: bool,
    pub credentials: Headers,
    pub client_capabilities: Option<Json>,
    /// When a caller last asked for an instance.
    pub wanted: Option<Instant>,
}

impl Slot {
    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.current.as_ref().map(|(_, instance)| instance)
    }

    pub fn is_active(&self) -> bool {
        self.current.is_some() || self.starting.is_some()
    }

    pub fn is_unused_for(&self, limit: Duration) -> bool {
        let idle = match self.instance() {
            Some(instance) => instance.idle_for(),
            None => self.wanted.map(|wanted| wanted.elapsed()),
        };
        self.waiters.is_empty() && idle.is_some_and(|idle| idle >= limit)
    }

    pub fn drop_stale_catalog(&mut self) {
        if std::mem::take(&mut self.catalog_is_stale) {
            self.catalog = None;
        }
    }

    pub fn seat(&self) -> Seat {
        Seat {
            state: match self.lifecycle.phase {
                Phase::Idle => State::Idle,
                Phase::Starting => State::Starting,
                Phase::Ready | Phase::Replacing { .. } => State::Ready,
                Phase::Backoff { .. } => State::Backoff,
                Phase::Failed => State::Failed,
                Phase::Stopped => State::Stopped,
                Phase::Detached => State::Detached,
                Phase::Unauthorized => State::Unauthorized,
            },
            instance: self.instance().cloned(),
            catalog: self.catalog.clone(),
            trouble: self.trouble.clone(),
            first_start: self.first_start,
            restarts: self.lifecycle.restarts,
            retry: self.lifecycle.deadline(),
        }
    }

    /// Answers those who wait, unless a start is still under way.
    pub fn answer_waiters(&mut self) {
        if self.waiters.is_empty() || self.lifecycle.phase == Phase::Starting {
            return;
        }
        let refusal = self.seat().refusal();
        for waiter in std::mem::take(&mut self.waiters) {
            // An instance that has died in the meantime refuses the call, which is then tried again.
            let lease = self.instance().map(Lease::take);
            let _ = waiter.send(lease.ok_or_else(|| refusal.clone()));
        }
    }
}
