//! Withholds what a server offers unless an admin has approved it, or it was in the first catalog.
//!
//! The [`pins`] are in the gateway's records, and each node holds them in an [`ApprovalState`],
//! which the routes ask. [`reconcile`] keeps that current, and [`review`] is the admin's side.

mod canonical;
mod diff;
mod pending;
mod pins;
mod reconcile;
mod review;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use greenroom_actors::{Backend, Entry};
use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::{Records, Store};
use greenroom_telemetry::Telemetry;

pub use self::pending::withheld;
use self::pins::{Definition, Pins};
pub use self::reconcile::{Monitor, wait_until_loaded};
pub use self::review::{Approved, approve, review};
use crate::peers::Peers;

/// Counts the changes to any server's pins, so that no list that was made under the old ones is used again.
#[derive(Clone, Default)]
pub struct Revision(Arc<AtomicU64>);

impl Revision {
    /// Returns the number of changes so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}

type ChangeListener = Box<dyn Fn(&Arc<str>) + Send + Sync>;

/// What the approval of every server needs.
pub struct Approvals {
    pub revision: Revision,
    store: &'static Store,
    records: Records,
    peers: Peers,
    telemetry: &'static Telemetry,
    listener: OnceLock<ChangeListener>,
}

impl Approvals {
    /// Makes the approvals, whose pins are kept in `records`.
    pub fn new(
        store: &'static Store,
        records: Records,
        peers: Peers,
        telemetry: &'static Telemetry,
    ) -> Self {
        Self {
            revision: Revision::default(),
            store,
            records,
            peers,
            telemetry,
            listener: OnceLock::new(),
        }
    }

    /// Sets the function that is given a server's name when other tools of it are approved or withheld.
    pub fn on_change(&self, listener: impl Fn(&Arc<str>) + Send + Sync + 'static) {
        let _ = self.listener.set(Box::new(listener));
    }

    fn notify(&self, server: &Arc<str>) {
        if let Some(listener) = self.listener.get() {
            listener(server);
        }
    }
}

/// A server that has `approval: required`.
#[derive(Clone, Copy)]
pub struct ApprovalTarget<'a> {
    pub spec: &'a Arc<ServerSpec>,
    pub backend: &'a Backend,
    pub approval: &'a ApprovalState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum PinState {
    /// The store has yet to answer.
    #[default]
    Unknown,
    /// The first catalog will be pinned.
    Unpinned,
    Pinned,
    /// The pins are missing but there may have been some, so only an admin makes new ones.
    Lost,
}

impl PinState {
    fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Unpinned => "unpinned",
            Self::Pinned => "pinned",
            Self::Lost => "lost",
        }
    }
}

/// What this node last read of a server's pins.
#[derive(Default, PartialEq)]
struct LoadedPins {
    state: PinState,
    /// These are empty unless the state is `Pinned`.
    pins: Pins,
}

/// Holds one server's pins on this node. It lasts as long as the server has `approval: required`.
#[derive(Default)]
pub struct ApprovalState {
    loaded: ArcSwap<LoadedPins>,
    /// True if the store may have newer pins.
    is_stale: AtomicBool,
    /// This is held from reading the store to applying what it said, so that old pins never replace
    /// new ones.
    sync_lock: tokio::sync::Mutex<()>,
    pending: parking_lot::Mutex<Option<pending::CachedChanges>>,
}

impl ApprovalState {
    /// Returns true if this very definition of the tool is approved.
    pub fn admits(&self, tool: &Entry) -> bool {
        self.loaded.load().pins.find(Some(&tool.key[..]), tool.definition.text()).is_some()
    }

    /// Returns true if these instructions are approved.
    pub fn admits_instructions(&self, text: &str) -> bool {
        self.loaded.load().pins.find(None, &pins::quoted(text)).is_some()
    }

    /// Has the pins read again, because another node has approved something.
    pub fn mark_stale(&self) {
        self.is_stale.store(true, Ordering::SeqCst);
    }

    fn state(&self) -> PinState {
        self.loaded.load().state
    }

    /// Puts other pins in force, and returns true if that is a change.
    fn replace(&self, loaded: LoadedPins, revision: &Revision) -> bool {
        let changes = **self.loaded.load() != loaded;
        if changes {
            self.loaded.store(Arc::new(loaded));
            revision.0.fetch_add(1, Ordering::Release);
        }
        changes
    }
}

impl LoadedPins {
    /// Returns the word for why a definition is withheld.
    fn reason(&self, definition: &Definition) -> &'static str {
        match self.pins.versions(definition.tool.as_deref()) {
            _ if self.state == PinState::Lost => "unverified",
            [] => "new",
            _ => "changed",
        }
    }
}
