//! Holds what the gateway keeps in memory on behalf of clients.

use std::sync::Arc;

use greenroom_util::KeyedSemaphore;
use greenroom_util::pool::{FairPool, ShedOrder};

use crate::links::ResourceLinks;
use crate::listeners::Listeners;
use crate::round::SuspendedCalls;
use crate::session::{PendingListChanges, Sessions};

const MAX_LISTENERS: usize = 20_000;

/// The clients' state on this node. All of it is capped, and none of it is needed for a session to
/// stay valid.
pub struct ClientState {
    pub(super) sessions: Sessions,
    pub(super) listeners: Listeners,
    pub(super) suspended: SuspendedCalls,
    pub(super) links: ResourceLinks,
    pub(super) changes: PendingListChanges,

    /// Counts open `subscriptions/listen` streams, including those still being set up, to enforce
    /// their limit.
    pub(super) listening: FairPool,
    /// Counts resource subscriptions, by principal and server.
    pub(super) subscribed: KeyedSemaphore<(Arc<str>, Arc<str>)>,
    /// Counts the clients' notifications that are on their way, by principal and server.
    pub(super) notifying: KeyedSemaphore<(Arc<str>, Arc<str>)>,
}

impl Default for ClientState {
    fn default() -> Self {
        let (sessions, listeners, suspended, links, changes, subscribed, notifying) =
            Default::default();
        let listening =
            FairPool::of_units("too many streams are open", MAX_LISTENERS, ShedOrder::Newest);
        Self { sessions, listeners, suspended, links, changes, listening, subscribed, notifying }
    }
}
