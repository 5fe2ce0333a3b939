//! Serves the programs beside `greenroom attach --listen`, as the user whose key opened the socket.

use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::dev::Extensions;
use greenroom_access::{Identity, PreAuthenticated};
use greenroom_actors::{Backend, Caller};
use greenroom_net::CallError;
use greenroom_net::tunnel::Mux;
use tokio::time::timeout;

/// How long a call waits for a server that was started together with its caller. It is enough for a
/// quick one.
const START_TIMEOUT: Duration = Duration::from_secs(3);

/// Marks a connection that came to the listener of an `attach`.
#[derive(Clone)]
pub struct TunnelConnection {
    identity: Identity,
    mux: Mux,
}

impl TunnelConnection {
    /// Makes the mark for a connection through the tunnel that this user has opened.
    pub(super) fn new(identity: Identity, mux: Mux) -> Self {
        Self { identity, mux }
    }

    /// Returns the mark of the request's connection, if it has one.
    pub(crate) fn of(request: &HttpRequest) -> Option<&Self> {
        request.conn_data()
    }

    /// Adds the mark to a connection's data. Its requests then count as those of the tunnel's user.
    pub fn insert_into(self, connection: &mut Extensions) {
        PreAuthenticated(self.identity.clone()).insert_into(connection);
        connection.insert(self);
    }

    /// Fails a call that might wait for ever. The caller may be the very server that it asks for,
    /// which then waits for its own start. Only a start that was under way before the call can be
    /// that one.
    pub(crate) async fn avoid_deadlock(
        &self,
        backend: &Backend,
        caller: &Caller,
    ) -> Result<(), CallError> {
        let is_same_tunnel = backend.attachment().is_some_and(|it| it.mux.is(&self.mux));
        if is_same_tunnel && backend.is_starting_for(caller) {
            let starting = "it is still starting, and may itself be the caller";
            let leased = timeout(START_TIMEOUT, backend.lease(caller)).await;
            leased.map_err(|_| CallError::Overloaded(starting))??;
        }
        Ok(())
    }
}
