//! Opens the Streamable HTTP transport, and ends its session when the link closes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_protocol::spec::Endpoint;
use tokio::time::timeout;

use super::connection::TransportHandle;
use super::remote::{Remote, RequestKind};
use super::{Connection, Demux, InstancePlan, Link};

const END_SESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens the transport. Nothing is sent until the first request.
pub fn open(plan: &InstancePlan, endpoint: &Endpoint) -> Result<Link, CallError> {
    let (demux, queued) = Demux::new(plan);
    let remote = Arc::new(Remote::new(plan, endpoint, demux.masker.clone())?);
    let connection = Connection::new(demux.clone(), TransportHandle::Streamable(remote.clone()));
    Ok(Link::new(plan, connection, |stop| async move {
        stop.run_until_cancelled(remote.post_queued(queued)).await;
        let open = remote.has_session() && demux.end_reason().is_none();
        demux.close("the server was stopped");
        if open {
            let _ = timeout(
                END_SESSION_TIMEOUT,
                remote.send(RequestKind::EndSession, Bytes::new(), None, &[]),
            )
            .await;
        }
    }))
}
