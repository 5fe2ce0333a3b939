//! Owns the task that runs an open transport.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Connection, Demux, InstancePlan};

/// An open transport. Dropping it closes the transport in the background.
pub struct Link {
    pub connection: Arc<Connection>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Link {
    /// Starts the task of a transport. `run` drives it until the token is cancelled or the other
    /// side is gone.
    pub(super) fn new<F: Future<Output = ()> + 'static>(
        plan: &InstancePlan,
        connection: Arc<Connection>,
        run: impl FnOnce(CancellationToken) -> F,
    ) -> Self {
        let stop = CancellationToken::new();
        let (running, guard) = (run(stop.clone()), CloseOnDrop(connection.demux.clone()));
        let task = plan.tasks.spawn_local(async move {
            let _guard = guard;
            running.await;
        });
        Self { connection, stop, task }
    }

    /// Closes the transport, and returns once it is gone. Call it only once.
    pub(super) async fn close(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// A guard that fails the calls that still wait, even when the transport ends by a panic.
struct CloseOnDrop(Arc<Demux>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close("the connection was closed");
    }
}
