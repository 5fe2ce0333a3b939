//! Serves the programs beside `greenroom attach --listen`, as the user whose key opened the socket.

use std::time::Duration;

use actix_web::HttpRequest;
use greenroom_actors::tunnel::{Mux, Stream};
use greenroom_actors::{Backend, CallError, Caller};
use tokio::time::timeout;

use super::Dialer;
use crate::access::{Denial, Pass};
use crate::gateway::{Live, serve_stream};
use crate::mcp;

/// Enough for a quick server that was started together with its caller.
const START_PATIENCE: Duration = Duration::from_secs(3);

/// Marks a connection that came to the listener of an `attach`.
#[derive(Clone)]
pub struct Guest {
    pass: Pass,
    mux: Mux,
}

impl Dialer {
    pub(super) async fn host(&self, stream: Stream) {
        let guest = Guest { pass: self.pass.clone(), mux: self.mux.clone() };
        serve_stream(self.gateway, stream, mcp::routes, move |data| _ = data.insert(guest.clone()))
            .await;
    }
}

impl Guest {
    pub fn of(request: &HttpRequest) -> Option<&Self> {
        request.conn_data()
    }

    /// Whatever key the request itself shows plays no part.
    pub fn pass(&self, live: &Live) -> Result<Pass, Denial> {
        self.pass.under(&live.access).ok_or(Denial::UnknownKey)
    }

    /// The guest may be the very server that it asks for, which then waits for its own start. Only
    /// a start that was under way before the call can be that one.
    pub async fn avoid_deadlock(
        &self,
        backend: &Backend,
        caller: &Caller,
    ) -> Result<(), CallError> {
        let beside = backend.attachment().is_some_and(|it| it.mux.is(&self.mux));
        if beside && backend.is_starting_for(caller) {
            let starting = "it is still starting, and may itself be the caller";
            let leased = timeout(START_PATIENCE, backend.lease(caller)).await;
            leased.map_err(|_| CallError::Overloaded(starting))??;
        }
        Ok(())
    }
}
