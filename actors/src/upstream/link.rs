//! Owns the task that runs an open transport.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Connection, Plan, Switchboard};

/// An open transport. Dropping it closes the transport in the background.
pub struct Link {
    pub connection: Arc<Connection>,
    stop: CancellationToken,
    carrier: JoinHandle<()>,
}

impl Link {
    /// Starts the task of a transport. `run` drives it until the token is cancelled or the other
    /// side is gone.
    pub(super) fn new<F: Future<Output = ()> + 'static>(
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

    /// Closes the transport, and returns once it is gone. Call it only once.
    pub(super) async fn close(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.carrier).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// A guard that fails the calls that still wait, even when the transport ends by a panic.
struct HangUp(Arc<Switchboard>);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.close("the connection was closed");
    }
}
