//! What the gateway holds in memory on behalf of clients. All of it is capped, and none of it is
//! needed for a session to stay valid.

use std::sync::Arc;

use greenroom_util::KeyedSemaphore;

use crate::links::ResourceLinks;
use crate::listeners::Listeners;
use crate::round::SuspendedCalls;
use crate::session::{PendingListChanges, Sessions};

#[derive(Default)]
pub struct ClientState {
    pub(super) sessions: Sessions,
    pub(super) listeners: Listeners,
    pub(super) suspended: SuspendedCalls,
    pub(super) links: ResourceLinks,
    pub(super) changes: PendingListChanges,

    /// Listeners, with those that have yet to be acknowledged.
    pub(super) listening: KeyedSemaphore<()>,
    /// Subscriptions, by principal and server.
    pub(super) subscribed: KeyedSemaphore<(Arc<str>, Arc<str>)>,
    /// Clients' notifications on their way, by server.
    pub(super) notifying: KeyedSemaphore<Arc<str>>,
}
