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

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Opens a tunnel, and returns its multiplexer and the future that drives it.
///
/// The future gives `accept` the streams that the gateway opens, and ends with the reason once the
/// tunnel has closed. A failure that may pass is `Unreachable` or `TryLater`.
pub async fn dial<A: FnMut(Stream)>(
    connection: &Connection,
    accept: A,
) -> Result<(Mux, impl Future<Output = String> + use<A>), Failure> {
    let target = connection.target(tunnel::PATH, &[]).map_err(|why| Exit::Usage.because(why))?;
    let connected =
        timeout(CONNECT_TIMEOUT, target.websocket().protocols([tunnel::VERSION]).connect()).await;
    let (_, framed) = match connected {
        Ok(connected) => connected.map_err(|error| to_failure(connection, Some(error))),
        Err(_) => Err(to_failure(connection, None)),
    }?;
    let (mut sink, frames) = framed.split();
    let (socket, messages) = Socket::new(Side::Dialer);
    let mux = socket.mux.clone();
    // `forward` will not do, since it ends by closing the sink, which drops what has not been flushed.
    let write = async move { sink.send_all(&mut std::pin::pin!(messages.map(Ok))).await };
    let writing = FlushOnDrop(Box::pin(write.fuse()));
    let driver = async move {
        let mut writing = writing;
        tokio::select! {
            biased;
            cause = socket.read(frames, accept) => cause,
            Err(error) = &mut writing.0 => format!("the socket broke: {error}"),
        }
    };
    Ok((mux, driver))
}

/// Polls the writing half once more when it is dropped. It is dropped after its socket, so this
/// sends the close frame if there is room for it.
struct FlushOnDrop<F: Future + Unpin>(F);

impl<F: Future + Unpin> Drop for FlushOnDrop<F> {
    fn drop(&mut self) {
        (&mut self.0).now_or_never();
    }
}

/// Explains why the tunnel could not be opened. No error means that it timed out.
fn to_failure(connection: &Connection, error: Option<WsClientError>) -> Failure {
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
