//! Defines what a backend actor publishes after each change, for workers to read without a lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use greenroom_net::CallError;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::settings::Isolation;
use greenroom_protocol::spec::{ServerSpec, Transport};
use serde::Serialize;

use super::instance::Instance;
use crate::{Caller, Catalog, Scope};

static CATALOG_REVISION: AtomicU64 = AtomicU64::new(0);

/// Returns a number that changes whenever the catalog that a server's callers share does.
pub fn catalog_revision() -> u64 {
    CATALOG_REVISION.load(Ordering::Acquire)
}

/// The state of a server, as the admin API names it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Idle,
    Starting,
    Ready,
    Backoff,
    Failed,
    Stopped,
    Detached,
    Unauthorized,
}

impl State {
    /// Every state, in the order of declaration.
    pub const ALL: [Self; 8] = [
        Self::Idle,
        Self::Starting,
        Self::Ready,
        Self::Backoff,
        Self::Failed,
        Self::Stopped,
        Self::Detached,
        Self::Unauthorized,
    ];

    /// Returns the state's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Backoff => "backoff",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Detached => "detached",
            Self::Unauthorized => "unauthorized",
        }
    }

    /// Returns whether no caller can have an instance.
    pub(super) fn blocks_all_calls(self) -> bool {
        matches!(self, Self::Stopped | Self::Detached)
    }
}

/// A description of a server's last failure.
#[derive(Clone, Debug)]
pub struct FailureInfo {
    pub cause: String,
    /// The last lines of stderr, which only the operator may see.
    pub stderr: Vec<String>,
    pub advice: &'static str,
}

/// The published state of one slot.
#[derive(Clone)]
pub struct SlotSnapshot {
    pub state: State,
    pub instance: Option<Arc<Instance>>,
    /// The slot's catalog. A caller's slot has one only if it differs from the shared one.
    pub catalog: Option<Arc<Catalog>>,
    pub failure: Option<FailureInfo>,
    /// The time at which the first start began, until it has ended.
    pub first_start: Option<Instant>,
    pub restarts: u64,
    /// The time at which its backoff ends.
    pub retry: Option<Instant>,
}

/// The published state of all of a server's slots.
pub struct Snapshot {
    pub spec: Arc<ServerSpec>,
    pub own: SlotSnapshot,
    pub scoped: HashMap<Scope, SlotSnapshot>,
    /// The time at which the gateway's own instance last began or finished listing.
    pub listed: Instant,
}

/// The answer to where a caller's request goes.
pub enum Resolution<'a> {
    /// This instance is running, and takes the call.
    Ready(&'a Arc<Instance>),
    /// The instance of this scope has to be started, or waited for.
    NeedsStart(Scope),
    /// The server cannot take the call, for the reason that this slot gives.
    Down(&'a SlotSnapshot),
}

impl SlotSnapshot {
    fn is_down(&self) -> bool {
        matches!(self.state, State::Backoff | State::Failed | State::Unauthorized)
            || self.state.blocks_all_calls()
    }

    /// Returns what a caller is told when the server cannot take a call.
    pub fn unavailable_reason(&self) -> String {
        match (self.state, &self.failure) {
            (State::Stopped, _) => "it has been stopped".into(),
            (State::Detached, _) => "it is detached: nothing is attached to its tunnel".into(),
            (_, Some(failure)) => failure.cause.clone(),
            (_, None) => "it is not running".into(),
        }
    }

    /// Returns the error for a call that the slot cannot take.
    pub fn refusal(&self) -> CallError {
        if self.state == State::Unauthorized {
            CallError::Unauthorized
        } else {
            CallError::Down(self.unavailable_reason())
        }
    }

    /// Returns where a call to this slot goes.
    pub fn resolve(&self, scope: Scope) -> Resolution<'_> {
        match &self.instance {
            Some(instance) => Resolution::Ready(instance),
            None if self.is_down() => Resolution::Down(self),
            None => Resolution::NeedsStart(scope),
        }
    }
}

impl Snapshot {
    /// Returns every running instance.
    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.scoped.values().chain([&self.own]).filter_map(|slot| slot.instance.as_ref())
    }

    /// Returns the slot whose state is shown as the server's. For a server that needs a user, it is
    /// the healthiest user's.
    pub fn representative(&self) -> &SlotSnapshot {
        let rank = |slot: &&SlotSnapshot| {
            (slot.instance.is_some(), slot.state == State::Idle, slot.state != State::Unauthorized)
        };
        let users = self
            .scoped
            .values()
            .filter(|_| self.spec.personal && !self.own.state.blocks_all_calls());
        users.max_by_key(rank).unwrap_or(&self.own)
    }

    /// Returns whether the server may show this caller something else than it shows the gateway.
    pub fn is_personal(&self, caller: &Caller) -> bool {
        self.spec.personal
            || (!caller.headers.is_empty() && !caller.credentials(&self.spec).is_empty())
    }

    /// Returns the isolation that is in effect. A server that keeps no sessions has nothing to keep
    /// apart.
    pub fn isolation(&self) -> Isolation {
        let own = self.own.instance.as_ref().map(|own| &own.client.connection);
        match own.map(|connection| (connection.relay(), connection.is_sessionless())) {
            Some((Some(relay), _)) => relay.isolation,
            Some((None, true)) => Isolation::Shared,
            Some((None, false)) | None => self.spec.isolation,
        }
    }

    /// Returns the scope of the instance that serves this caller.
    pub fn scope_of(&self, caller: &Caller) -> Scope {
        let isolation = self.isolation();
        if isolation == Isolation::Shared && !self.is_personal(caller) {
            return Scope::Shared;
        }
        let principal = caller.principal.clone();
        match caller
            .session
            .filter(|_| [isolation, self.spec.isolation].contains(&Isolation::Session))
        {
            Some(id) => Scope::Session { principal, id },
            None => {
                const SECRET: [&str; 5] = ["auth", "key", "token", "secret", "cookie"];
                let credentials = caller.credentials(&self.spec).into_iter();
                let secrets = credentials
                    .filter(|(name, _)| SECRET.iter().any(|part| name.as_str().contains(part)));
                Scope::User { principal, secrets: secrets.map(|(_, value)| value).collect() }
            }
        }
    }

    /// Returns where this caller's request goes.
    pub fn resolve(&self, caller: &Caller) -> Resolution<'_> {
        let scope = self.scope_of(caller);
        if scope == Scope::Shared || self.own.state.blocks_all_calls() {
            return self.own.resolve(Scope::Shared);
        }
        // The gateway's own session may be refused for want of the caller's credentials. Otherwise it
        // speaks for a remote server as a whole.
        let personal = self.is_personal(caller);
        let by_url = matches!(self.spec.transport, Transport::Http(_));
        match self.scoped.get(&scope) {
            _ if !personal && by_url && self.own.is_down() => Resolution::Down(&self.own),
            Some(slot) if slot.state != State::Idle => slot.resolve(scope),
            // Until that has started, neither the era is known nor whether there are sessions at all.
            _ if !personal && self.own.instance.is_none() => self.own.resolve(Scope::Shared),
            _ => Resolution::NeedsStart(scope),
        }
    }

    /// Returns true if the instance that the caller needs is starting.
    pub fn is_starting_for(&self, caller: &Caller) -> bool {
        let Resolution::NeedsStart(scope) = self.resolve(caller) else { return false };
        let slot = if scope == Scope::Shared { Some(&self.own) } else { self.scoped.get(&scope) };
        slot.is_some_and(|slot| slot.state == State::Starting)
    }

    /// Returns the scope's own catalog, or else the shared one.
    pub fn catalog_in(&self, scope: &Scope) -> Option<&Arc<Catalog>> {
        self.scoped.get(scope).and_then(|slot| slot.catalog.as_ref()).or(self.own.catalog.as_ref())
    }

    /// Returns the catalog that this caller sees.
    pub fn catalog_for(&self, caller: &Caller) -> Option<&Arc<Catalog>> {
        if self.scoped.is_empty() {
            self.own.catalog.as_ref()
        } else {
            self.catalog_in(&self.scope_of(caller))
        }
    }

    /// Returns the catalog that all callers share, or `None` if some caller has one of their own.
    pub fn common_catalog(&self) -> Option<Option<&Arc<Catalog>>> {
        self.scoped.values().all(|slot| slot.catalog.is_none()).then_some(self.own.catalog.as_ref())
    }

    /// Makes this the current snapshot, and returns the one before.
    pub fn publish(self: &Arc<Self>, place: &ArcSwap<Self>) -> Arc<Self> {
        let before = place.swap(self.clone());
        let serial = |it: &Self| it.common_catalog().map(|it| it.map(|catalog| catalog.serial));
        if serial(&before) != serial(self) {
            CATALOG_REVISION.fetch_add(1, Ordering::Release);
        }
        before
    }

    /// Returns the lists that differ between two snapshots as `scope` sees them, and whether
    /// sessions are to be told.
    pub fn changes_since(&self, before: &Self, scope: &Scope) -> Vec<(Kind, bool)> {
        let (old, new) = (before.catalog_in(scope), self.catalog_in(scope));
        if old.map(|catalog| catalog.serial) == new.map(|catalog| catalog.serial) {
            return Vec::new();
        }
        let entries = |catalog: Option<&Arc<Catalog>>, kind| {
            catalog.and_then(|catalog| catalog.list(kind).cloned()).unwrap_or_default()
        };
        let differs = |kind| entries(old, kind) != entries(new, kind);
        let new_epoch = old.map(|catalog| catalog.epoch) != new.map(|catalog| catalog.epoch);
        let changed = Kind::ANNOUNCED
            .into_iter()
            .filter(|&kind| differs(kind) || (kind == Kind::Resources && differs(Kind::Templates)));
        changed.map(|kind| (kind, new_epoch || kind != Kind::Tools)).collect()
    }
}
