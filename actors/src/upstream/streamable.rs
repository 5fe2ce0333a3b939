//! Opens the Streamable HTTP transport, and ends its session when the link closes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_protocol::spec::Endpoint;
use tokio::time::timeout;

use super::connection::Wire;
use super::remote::{Errand, Remote};
use super::{Connection, Link, Plan, Switchboard};

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens the transport. Nothing is sent until the first request.
pub fn open(plan: &Plan, endpoint: &Endpoint) -> Result<Link, CallError> {
    let (board, queued) = Switchboard::new(plan);
    let remote = Arc::new(Remote::new(plan, endpoint, board.masker.clone())?);
    let connection = Connection::new(board.clone(), Wire::Streamable(remote.clone()));
    Ok(Link::new(plan, connection, |stop| async move {
        stop.run_until_cancelled(remote.pump(queued)).await;
        let open = remote.has_session() && board.ending().is_none();
        board.close("the server was stopped");
        if open {
            let _ =
                timeout(GOODBYE_TIMEOUT, remote.send(Errand::EndSession, Bytes::new(), None, &[]))
                    .await;
        }
    }))
}
