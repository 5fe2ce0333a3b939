//! Opens the HTTP+SSE transport of 2024-11-05. Everything from the server comes on one stream,
//! whose first event says where to post.

use std::sync::Arc;

use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Piece};
use greenroom_protocol::spec::Endpoint;

use super::connection::Wire;
use super::http_exchange::read_stream;
use super::remote::{Errand, Remote};
use super::{Connection, Link, Plan, Switchboard};

/// An event past the limit cannot be traced to its call, and ends the stream. With this much to
/// spare, a reply that is merely too large fails alone.
const HEADROOM: usize = 16 << 20;

/// Opens the server's stream, and reads from it where to post.
pub async fn open(plan: &Plan, endpoint: &Endpoint) -> Result<Link, CallError> {
    let (board, queued) = Switchboard::new(plan);
    let remote = Arc::new(Remote::new(plan, endpoint, board.masker.clone())?);
    let response = remote.send(Errand::GetStream, Bytes::new(), None, &[]).await?;
    if !response.status().is_success() {
        return Err(CallError::Status(response.status().as_u16()));
    }
    let mut incoming =
        BodyReader::new(response, plan.spec.sizes.result.max(plan.spec.sizes.list) + HEADROOM);
    let Some(Piece::Endpoint(path)) = incoming.next().await? else {
        return Err(CallError::Garbled("its stream does not start with an endpoint event"));
    };
    let target = remote.target.load().join(path.trim());
    let target = target.ok_or(CallError::Garbled("its endpoint is on another origin"))?;
    remote.target.store(Arc::new(target.into()));

    let connection = Connection::new(board.clone(), Wire::Sse(remote.clone()));
    Ok(Link::new(plan, connection, |stop| async move {
        tokio::select! {
            () = stop.cancelled() => {}
            () = remote.pump(queued) => {}
            end = read_stream(&mut incoming, &board) => match end {
                Ok(()) => board.close("the server closed its stream"),
                Err(error) => board.close(&error.to_string()),
            },
        }
    }))
}
