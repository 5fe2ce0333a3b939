//! Uses a stream as a connection, which carries bytes in both directions until either end hangs up.

use std::time::Duration;

use bytes::Bytes;
use greenroom_protocol::tunnel::MAX_FRAGMENT_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use super::Stream;

/// Closing a socket that has unread bytes resets it, which may cost its peer the last reply.
const LINGER: Duration = Duration::from_secs(1);

impl Stream {
    /// Joins the stream to a connection. What one end wrote before it hung up still reaches the
    /// other, even if that is in the middle of writing.
    pub async fn splice(self, connection: impl AsyncRead + AsyncWrite) {
        let Self { mut tx, mut rx } = self;
        let (mut reader, mut writer) = tokio::io::split(connection);
        let outward = async {
            let mut buffer = vec![0; MAX_FRAGMENT_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await {
                let _ = tx.send_bytes(Bytes::copy_from_slice(&buffer[..length])).await;
            }
        };
        let inward = async {
            while let Ok(bytes) = rx.recv_bytes(MAX_FRAGMENT_BYTES).await {
                let _ = writer.write_all(&bytes).await;
            }
            let _ = writer.shutdown().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            () = outward => {}
            () = inward => {}
        }
    }

    /// Passes each message to the other stream, both ways, until one ends and all that it sent has gone on.
    pub async fn join(self, other: Self, limit: usize) {
        let pass = async |mut from: super::Receiver, mut to: super::Sender| {
            while let Ok(message) = from.recv_bytes(limit).await {
                let _ = to.send_bytes(message).await;
            }
        };
        tokio::select! {
            () = pass(self.rx, other.tx) => {}
            () = pass(other.rx, self.tx) => {}
        }
    }

    /// Turns the stream into a connection for an HTTP client or server. Dropping that closes the
    /// stream.
    pub fn into_pipe(self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(2 * MAX_FRAGMENT_BYTES);
        actix::spawn(self.splice(ours));
        theirs
    }
}
