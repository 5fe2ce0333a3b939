//! What the gateway holds in memory on behalf of clients. All of it is capped, and none of it is
//! needed for a session to stay valid.

use std::sync::Arc;

use greenroom_util::KeyedSemaphore;

use super::links::Links;
use super::modern::{Listeners, Parked};
use super::nodes::lists::Changes;
use super::search::Embeddings;
use super::session::Sessions;

#[derive(Default)]
pub struct Clients {
    pub(super) sessions: Sessions,
    pub(super) listeners: Listeners,
    pub(super) parked: Parked,
    pub(super) links: Links,
    pub(super) changes: Changes,
    pub(super) embeddings: Embeddings,
    /// Listeners, with those that have yet to be acknowledged.
    pub(super) listening: KeyedSemaphore<()>,
    /// Subscriptions, by principal and server.
    pub(super) subscribed: KeyedSemaphore<(Arc<str>, Arc<str>)>,
    /// Clients' notifications on their way, by server.
    pub(super) notifying: KeyedSemaphore<Arc<str>>,
}
