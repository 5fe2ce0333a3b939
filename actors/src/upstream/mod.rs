//! The upstream edge: one module per transport, and the translation into each server's era.
//!
//! A transport opens a [`Link`]. Its [`Connection`] is plain `Send` data that any thread can call
//! through, and its [`switchboard`] sorts what the server says.

mod connection;
mod handshake;
pub mod health;
pub mod lists;
mod masking;
mod pace;
mod peer;
mod relay;
mod remote;
mod sse;
mod stdio;
mod streamable;
mod switchboard;
mod watch;

use std::sync::Arc;

use greenroom_protocol::spec::ServerSpec;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::connection::Connection;
pub use self::handshake::{StartError, connect};
pub use self::peer::Peer;
pub use self::switchboard::{Ending, Switchboard};
use crate::call::Headers;
use crate::server::Server;
use crate::{Scope, ServerInfo};

/// Everything needed to start one instance.
pub struct Plan {
    pub server: Arc<Server>,
    pub spec: Arc<ServerSpec>,
    pub scope: Scope,
    /// What an earlier handshake found out, so that the era is not probed again.
    pub remembered: Option<Arc<ServerInfo>>,
    /// Those of the user whom the instance serves, for the requests that the gateway makes itself.
    pub credentials: Headers,
    /// Those of the client whom the instance serves, if it serves one session.
    pub client_capabilities: Option<greenroom_protocol::Json>,
    /// Is empty and closed once nothing of the instance is left.
    pub tasks: TaskTracker,
}

/// An open transport. Dropping it closes the transport in the background.
pub struct Link {
    pub connection: Arc<Connection>,
    stop: CancellationToken,
    carrier: JoinHandle<()>,
}

impl Link {
    /// `carry` runs the transport until the token is cancelled or the other side is gone.
    fn new<F: Future<Output = ()> + 'static>(
        plan: &Plan,
        connection: Arc<Connection>,
        carry: impl FnOnce(CancellationToken) -> F,
    ) -> Self {
        let stop = CancellationToken::new();
        let (carrying, hang_up) = (carry(stop.clone()), HangUp(connection.board.clone()));
        let carrier = plan.tasks.spawn_local(async move {
            let _hang_up = hang_up;
            carrying.await;
        });
        Self { connection, stop, carrier }
    }

    /// Returns once the transport is gone. Call it once.
    async fn close(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.carrier).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Fails the calls that still wait, even when the transport ends by a panic.
struct HangUp(Arc<Switchboard>);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.close("the connection was closed");
    }
}
