//! Holds what all parts of the service share. Everything that it refers to is data, and the behaviour is above it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_access::{Accounting, Admission, Authenticator, Quota, Sealer};
use greenroom_oauth_client::OAuthService;
use greenroom_storage::{Claims, EndedSessions, Records, Store};
use greenroom_telemetry::Telemetry;
use greenroom_util::KeyedSemaphore;

use crate::approval::{self, Approvals};
use crate::clients::ClientState;
use crate::outbox::OutboxOwner;
use crate::peers::Peers;
use crate::route::{RouteTable, Server};
use crate::search::Embeddings;

/// The dependencies and the state that all requests share.
pub struct ServiceState {
    /// The servers and routes of the config in force.
    pub table: ArcSwap<RouteTable>,
    pub store: &'static Store,
    pub records: Records,
    pub peers: Peers,
    pub authenticator: &'static Authenticator,
    pub admission: &'static Admission,
    pub quota: &'static Quota,
    pub telemetry: &'static Telemetry,
    /// Seals session ids and request states.
    pub sealer: &'static Sealer,
    pub oauth: &'static OAuthService,
    pub approvals: Approvals,
    pub embeddings: Embeddings,
    pub ended_sessions: EndedSessions,
    /// The owners of tasks and elicitations.
    pub claims: Claims,
    pub clients: ClientState,
    /// Counts the open tunnels of each principal, to enforce their limit.
    pub tunnels: KeyedSemaphore<Arc<str>>,
}

impl ServiceState {
    /// Returns the services that admit, charge and record a call.
    pub fn accounting(&self) -> Accounting {
        Accounting { admission: self.admission, quota: self.quota, telemetry: self.telemetry }
    }

    /// Returns the owner for an outbox of this principal.
    pub fn outbox_owner(&self, principal: &Arc<str>) -> OutboxOwner {
        let Admission { reply_bytes: unread, resume_bytes: replay, .. } = self.admission;
        OutboxOwner { unread, replay, principal: principal.clone() }
    }

    /// Returns once a reload, or somebody's move to another group, has made `allowed` false.
    pub async fn until_denied(&self, allowed: impl Fn(&RouteTable) -> bool) {
        self.authenticator.until_denied(|_| allowed(&self.table.load())).await;
    }

    /// Waits briefly for those of these servers whose pins are about to be read or made.
    pub async fn wait_for_approvals(&self, servers: &[Server]) {
        approval::wait_until_loaded(
            &self.approvals,
            servers.iter().filter_map(Server::approval_target),
        )
        .await;
    }

    /// Frees what a session holds, here and upstream.
    pub fn release_session(&self, nonce: u128) {
        self.clients.sessions.remove(nonce);
        for server in self.table.load().servers.iter() {
            server.backend.release(move |scope| scope.session() == Some(nonce));
        }
    }
}
