//! Stops reading a client that is far behind with its replies.
//!
//! actix-http waits for room before it writes a body, but not a head. So pipelined requests whose
//! replies have no body, as a preflight's, would pile those up without end, and need no key.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Reading stops when more bytes than this wait to be written. A stream or a WebSocket, whose client must
/// still be read, has far fewer waiting.
const MAX_UNSENT: usize = 1 << 20;

/// A connection that is not read while its writes are far behind. One task must do both.
pub struct WriteBackpressure<T> {
    io: T,
    is_behind: bool,
}

impl<T> WriteBackpressure<T> {
    /// Wraps a connection.
    pub fn new(io: T) -> Self {
        Self { io, is_behind: false }
    }

    fn track<R>(&mut self, cx: &Context, offered: usize, written: Poll<R>) -> Poll<R> {
        let is_behind = written.is_pending() && offered > MAX_UNSENT;
        if std::mem::replace(&mut self.is_behind, is_behind) && !is_behind {
            cx.waker().wake_by_ref();
        }
        written
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for WriteBackpressure<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.is_behind { Poll::Pending } else { Pin::new(&mut self.io).poll_read(cx, buffer) }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for WriteBackpressure<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.track(cx, bytes.len(), written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.track(cx, slices.iter().map(|slice| slice.len()).sum(), written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
