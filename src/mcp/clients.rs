//! What the gateway holds in memory on behalf of clients. All of it is capped, and none of it is
//! needed for a session to stay valid.

use std::sync::Arc;
use std::time::Duration;

use super::links::Links;
use super::modern::{Listeners, Parked};
use super::nodes::lists::Changes;
use super::places::Places;
use super::search::Embeddings;
use super::session::Sessions;
use crate::gateway::Gateway;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Clients {
    pub(super) sessions: Sessions,
    pub(super) listeners: Listeners,
    pub(super) parked: Parked,
    pub(super) links: Links,
    pub(super) changes: Changes,
    pub(super) embeddings: Embeddings,
    /// Listeners, with those that have yet to be acknowledged.
    pub(super) listening: Places<()>,
    /// Subscriptions, by principal and server.
    pub(super) subscribed: Places<(Arc<str>, Arc<str>)>,
    /// Clients' notifications on their way, by server.
    pub(super) notifying: Places<Arc<str>>,
}

impl Clients {
    pub fn release_session(&self, gateway: &Gateway, nonce: u128) {
        self.sessions.release(gateway, nonce);
    }
}

pub async fn sweep_sessions(gateway: &Gateway) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        gateway.clients.sessions.sweep();
    }
}
