//! Opens the HTTP+SSE transport of 2024-11-05. Everything from the server comes on one stream,
//! whose first event says where to post.

use std::sync::Arc;

use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyItem, BodyReader};
use greenroom_protocol::spec::Endpoint;

use super::connection::TransportHandle;
use super::http_exchange::read_stream;
use super::remote::{Remote, RequestKind};
use super::{Connection, Demux, InstancePlan, Link};

/// An event past the limit cannot be traced to its call, and ends the stream. With this much to
/// spare, a reply that is merely too large fails alone.
const HEADROOM: usize = 16 << 20;

/// Opens the server's stream, and reads from it where to post.
pub async fn open(plan: &InstancePlan, endpoint: &Endpoint) -> Result<Link, CallError> {
    let (demux, queued) = Demux::new(plan);
    let remote = Arc::new(Remote::new(plan, endpoint, demux.masker.clone())?);
    let response = remote.send(RequestKind::GetStream, Bytes::new(), None, &[]).await?;
    if !response.status().is_success() {
        return Err(CallError::Status(response.status().as_u16()));
    }
    let mut body_reader =
        BodyReader::new(response, plan.spec.sizes.result.max(plan.spec.sizes.list) + HEADROOM);
    let Some(BodyItem::Endpoint(path)) = body_reader.next().await? else {
        return Err(CallError::InvalidResponse("its stream does not start with an endpoint event"));
    };
    let target = remote.target.load().join(path.trim());
    let target = target.ok_or(CallError::InvalidResponse("its endpoint is on another origin"))?;
    remote.target.store(Arc::new(target.into()));

    let connection = Connection::new(demux.clone(), TransportHandle::Sse(remote.clone()));
    Ok(Link::new(plan, connection, |stop| async move {
        tokio::select! {
            () = stop.cancelled() => {}
            () = remote.post_queued(queued) => {}
            end = read_stream(&mut body_reader, &demux) => match end {
                Ok(()) => demux.close("the server closed its stream"),
                Err(error) => demux.close(&error.to_string()),
            },
        }
    }))
}
