//! Opens the tunnel's WebSocket to a gateway.

use std::time::Duration;

use awc::error::WsClientError;
use futures_util::{FutureExt, SinkExt, StreamExt};
use greenroom_net::CallError;
use greenroom_net::tunnel::socket::Socket;
use greenroom_net::tunnel::{Mux, Side, Stream};
use greenroom_protocol::tunnel;
use tokio::time::timeout;

use super::connection::Connection;
use super::failure::{Exit, Failure};

const PATIENCE: Duration = Duration::from_secs(20);

/// The future carries the tunnel, gives `accept` the streams that the gateway opens, and ends with
/// the reason once the tunnel has. A failure that may pass is `Unreachable` or `TryLater`.
pub async fn dial<A: FnMut(Stream)>(
    connection: &Connection,
    accept: A,
) -> Result<(Mux, impl Future<Output = String> + use<A>), Failure> {
    let target = connection.target(tunnel::PATH, &[]).map_err(|why| Exit::Usage.because(why))?;
    let connected =
        timeout(PATIENCE, target.websocket().protocols([tunnel::VERSION]).connect()).await;
    let (_, framed) = match connected {
        Ok(connected) => connected.map_err(|error| explain(connection, Some(error))),
        Err(_) => Err(explain(connection, None)),
    }?;
    let (mut sink, frames) = framed.split();
    let (socket, messages) = Socket::new(Side::Dialer);
    let mux = socket.mux.clone();
    // Not `forward`, which ends by closing the sink: that drops what has not been flushed.
    let write = async move { sink.send_all(&mut std::pin::pin!(messages.map(Ok))).await };
    let writing = Writing(Box::pin(write.fuse()));
    let carrying = async move {
        let mut writing = writing;
        tokio::select! {
            biased;
            cause = socket.read(frames, accept) => cause,
            Err(error) = &mut writing.0 => format!("the socket broke: {error}"),
        }
    };
    Ok((mux, carrying))
}

/// Dropped after its socket, it sends the goodbye if there is room for it.
struct Writing<F: Future + Unpin>(F);

impl<F: Future + Unpin> Drop for Writing<F> {
    fn drop(&mut self) {
        (&mut self.0).now_or_never();
    }
}

/// With no error, it took too long.
fn explain(connection: &Connection, error: Option<WsClientError>) -> Failure {
    let (exit, cause) = match error {
        None => (Exit::Unreachable, CallError::TimedOut.to_string()),
        Some(WsClientError::SendRequest(error)) => {
            (Exit::Unreachable, CallError::from(error).to_string())
        }
        Some(WsClientError::InvalidResponseStatus(status)) => match status.as_u16() {
            401 => (Exit::Denied, connection.key_advice()),
            403 => (Exit::Denied, "it, or a proxy before it, answered HTTP 403".into()),
            406 => {
                (Exit::Failed, "it speaks another version of the tunnel; use its release".into())
            }
            426 => (
                Exit::Failed,
                "a proxy before it must pass on the Upgrade and Connection headers".into(),
            ),
            408 | 429 | 500.. => (Exit::TryLater, format!("it answered HTTP {status}")),
            _ => (Exit::Failed, format!("it answered HTTP {status}, so it has no tunnel there")),
        },
        Some(other) => (Exit::Unreachable, other.to_string()),
    };
    exit.because(format!("the gateway at {}: {cause}", connection.origin()))
}
