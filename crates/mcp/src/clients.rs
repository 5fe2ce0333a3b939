//! Holds what the gateway keeps in memory on behalf of clients.

use std::sync::Arc;

use greenroom_util::KeyedSemaphore;

use crate::links::ResourceLinks;
use crate::listeners::Listeners;
use crate::round::SuspendedCalls;
use crate::session::{PendingListChanges, Sessions};

/// The clients' state on this node. All of it is capped, and none of it is needed for a session to
/// stay valid.
#[derive(Default)]
pub struct ClientState {
    pub(super) sessions: Sessions,
    pub(super) listeners: Listeners,
    pub(super) suspended: SuspendedCalls,
    pub(super) links: ResourceLinks,
    pub(super) changes: PendingListChanges,

    /// Counts open `subscriptions/listen` streams, including those still being set up, to enforce
    /// their limit.
    pub(super) listening: KeyedSemaphore<()>,
    /// Counts resource subscriptions, by principal and server.
    pub(super) subscribed: KeyedSemaphore<(Arc<str>, Arc<str>)>,
    /// Counts the clients' notifications that are on their way, by server.
    pub(super) notifying: KeyedSemaphore<Arc<str>>,
}
