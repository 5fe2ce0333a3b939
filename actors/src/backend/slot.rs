//! Holds the instances of one scope: the one that serves, the one that is starting, and the callers
//! that wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_net::CallError;
use greenroom_protocol::Json;
use tokio::sync::oneshot;

use super::Lease;
use super::instance::Instance;
use super::instance_task::InstanceTask;
use super::lifecycle::{Lifecycle, Phase};
use super::snapshot::{FailureInfo, SlotSnapshot, State};
use crate::Catalog;
use crate::call::Headers;

/// The actor's state for one scope of a server.
#[derive(Default)]
pub struct Slot {
    pub lifecycle: Lifecycle,
    pub current: Option<(InstanceTask, Arc<Instance>)>,
    /// The instance that is starting, with the generation that it was launched as.
    pub starting: Option<(InstanceTask, u64)>,
    pub waiters: Vec<oneshot::Sender<Result<Lease, CallError>>>,
    pub catalog: Option<Arc<Catalog>>,
    /// True if the catalog is that of an earlier config.
    pub catalog_is_stale: bool,
    /// True if the catalog came before the current instance, so that open sessions may hold an
    /// older one.
    pub inherited: bool,
    /// True if the current instance has yet to list its tools.
    pub awaits_first_list: bool,
    pub failure: Option<FailureInfo>,
    pub first_start: Option<Instant>,
    /// True if the server may show this scope other things than it shows the gateway.
    pub personal: bool,
    pub credentials: Headers,
    pub client_capabilities: Option<Json>,
    /// The time at which a caller last asked for an instance.
    pub wanted: Option<Instant>,
}

impl Slot {
    /// Returns the instance that takes calls, if there is one.
    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.current.as_ref().map(|(_, instance)| instance)
    }

    /// Returns true if an instance is running or starting.
    pub fn is_active(&self) -> bool {
        self.current.is_some() || self.starting.is_some()
    }

    /// Returns true if nobody has used or wanted the slot for this long.
    pub fn is_unused_for(&self, limit: Duration) -> bool {
        let idle = match self.instance() {
            Some(instance) => instance.idle_for(),
            None => self.wanted.map(|wanted| wanted.elapsed()),
        };
        self.waiters.is_empty() && idle.is_some_and(|idle| idle >= limit)
    }

    /// Forgets the catalog if it is that of an earlier config.
    pub fn drop_stale_catalog(&mut self) {
        if std::mem::take(&mut self.catalog_is_stale) {
            self.catalog = None;
        }
    }

    /// Returns the slot's state as it is published.
    pub fn snapshot(&self) -> SlotSnapshot {
        SlotSnapshot {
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
            failure: self.failure.clone(),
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
        let refusal = self.snapshot().refusal();
        for waiter in std::mem::take(&mut self.waiters) {
            // An instance that has died in the meantime refuses the call, which is then tried again.
            let lease = self.instance().map(Lease::take);
            let _ = waiter.send(lease.ok_or_else(|| refusal.clone()));
        }
    }
}
