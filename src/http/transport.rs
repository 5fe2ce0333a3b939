//! Paces a client's connection, so that it takes little memory and cannot keep a worker to itself.
//!
//! actix-http needs this in three ways. It parses every pipelined request that it has read, each into
//! several KiB. It spins once 16 of them and 128 KiB more are waiting. And it waits for room before it
//! writes a body but not a head, so replies with no body would pile up without end.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix_http::Extensions;
use actix_web::web::{Buf, Bytes};
use greenroom_access::ClientConnection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, interval_at};

use super::heads::HeadScanner;

/// Reading stops when more bytes than this wait to be written. A stream or a WebSocket, whose client must
/// still be read, has fewer waiting.
const MAX_UNSENT: usize = 128 << 10;
/// Reading stops at the end of the head that makes this many requests wait for their handlers.
const MAX_WAITING_REQUESTS: usize = 2;
/// More than this is read ahead of the handlers only if the buffer can be accounted for.
const MAX_UNHANDLED: usize = 32 << 10;
/// The worker's other connections get their turn after this many bytes.
const READ_BURST: usize = 16 << 10;
const WRITE_BURST: usize = 256 << 10;
/// How often a connection that is not being read is checked for a client that has left.
const HANG_UP_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A client's connection as the HTTP parser sees it. One task must both read and write it.
pub struct PacedTransport<T> {
    io: T,
    has_hung_up: fn(&T) -> bool,
    hang_up_checks: Option<Interval>,
    connection: Rc<ClientConnection>,
    heads: HeadScanner,
    /// What has been read beyond the head at which reading stopped.
    held_back: Bytes,
    is_behind: bool,
    /// True if nothing has been served or written since the parser was last found with nothing to do.
    was_idle: bool,
    read_in_burst: usize,
    written_in_burst: usize,
}

impl<T> PacedTransport<T> {
    /// Wraps the bytes of a connection. `has_hung_up` tells whether its client has left, without reading.
    pub fn new(io: T, has_hung_up: fn(&T) -> bool, connection: Rc<ClientConnection>) -> Self {
        Self {
            io,
            has_hung_up,
            hang_up_checks: None,
            connection,
            heads: HeadScanner::default(),
            held_back: Bytes::new(),
            is_behind: false,
            was_idle: false,
            read_in_burst: 0,
            written_in_burst: 0,
        }
    }

    /// Lets the handlers find the connection in their requests.
    pub fn insert_into(&self, data: &mut Extensions) {
        data.insert(self.connection.clone());
    }

    fn may_read(&self) -> bool {
        let connection = &self.connection;
        connection.waiting_requests.get() < MAX_WAITING_REQUESTS
            && (connection.unhandled_bytes.get() < MAX_UNHANDLED || connection.reserve_buffer())
    }

    /// Returns ready once the client of a connection that is not being read has left.
    fn poll_hung_up(&mut self, cx: &mut Context) -> Poll<()> {
        let checks = self.hang_up_checks.get_or_insert_with(|| {
            interval_at(Instant::now() + HANG_UP_CHECK_INTERVAL, HANG_UP_CHECK_INTERVAL)
        });
        loop {
            ready!(checks.poll_tick(cx));
            if (self.has_hung_up)(&self.io) {
                return Poll::Ready(());
            }
        }
    }

    /// Forgets the waiting requests if the parser shows that it has none, because they were only text in a
    /// body. It flushes after each turn, and serves what waits at once, so two idle turns in a row show that.
    fn correct_waiting_requests(&mut self, cx: &Context) {
        let connection = &self.connection;
        let is_idle = connection.waiting_requests.get() > 0 && !connection.is_serving();
        if std::mem::replace(&mut self.was_idle, is_idle) && is_idle {
            connection.waiting_requests.set(0);
        }
        if is_idle {
            cx.waker().wake_by_ref();
        }
    }

    /// Returns how many of these bytes the parser may have now.
    fn admit(&mut self, bytes: &[u8]) -> usize {
        let (waiting, mut admitted) = (&self.connection.waiting_requests, 0);
        while waiting.get() < MAX_WAITING_REQUESTS {
            let Some(length) = self.heads.scan(&bytes[admitted..]) else { return bytes.len() };
            admitted += length;
            waiting.update(|count| count + 1);
        }
        admitted
    }

    fn write_with(
        &mut self,
        cx: &mut Context,
        offered: usize,
        write: impl FnOnce(&mut T, &mut Context) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.was_idle = false;
        ready!(end_burst(cx, &mut self.written_in_burst, WRITE_BURST));
        let written = write(&mut self.io, cx);
        let is_behind = written.is_pending() && offered > MAX_UNSENT;
        if std::mem::replace(&mut self.is_behind, is_behind) && !is_behind {
            cx.waker().wake_by_ref();
        }
        if let Poll::Ready(Ok(length)) = written {
            self.written_in_burst += length;
        }
        self.unless_interrupted(cx, written)
    }

    /// Breaks off a reply that waits for its client, once its request is shed or its key is revoked.
    fn unless_interrupted<R>(
        &self,
        cx: &mut Context,
        result: Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        if result.is_pending() && self.connection.poll_interrupted(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        result
    }
}

/// Yields to the worker's other tasks if `count` has reached `max`.
fn end_burst(cx: &Context, count: &mut usize, max: usize) -> Poll<()> {
    if *count < max {
        return Poll::Ready(());
    }
    *count = 0;
    cx.waker().wake_by_ref();
    Poll::Pending
}

impl<T: AsyncRead + Unpin> AsyncRead for PacedTransport<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.is_behind {
            return Poll::Pending;
        }
        ready!(end_burst(cx, &mut this.read_in_burst, READ_BURST));
        if !this.may_read() {
            this.connection.pause_reading(cx);
            return this.poll_hung_up(cx).map(Ok);
        }
        this.hang_up_checks = None;
        let start = buffer.filled().len();
        let was_held_back = !this.held_back.is_empty();
        if was_held_back {
            buffer.put_slice(&this.held_back[..this.held_back.len().min(buffer.remaining())]);
        } else {
            ready!(Pin::new(&mut this.io).poll_read(cx, buffer))?;
        }
        let read = &buffer.filled()[start..];
        let admitted = this.admit(read);
        if was_held_back {
            this.held_back.advance(admitted);
        } else if admitted < read.len() {
            this.held_back = Bytes::copy_from_slice(&read[admitted..]);
        }
        buffer.set_filled(start + admitted);
        this.read_in_burst += admitted;
        this.connection.unhandled_bytes.update(|bytes| bytes + admitted);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for PacedTransport<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().write_with(cx, bytes.len(), |io, cx| Pin::new(io).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let offered = slices.iter().map(|slice| slice.len()).sum();
        let write = |io: &mut T, cx: &mut Context| Pin::new(io).poll_write_vectored(cx, slices);
        self.get_mut().write_with(cx, offered, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.correct_waiting_requests(cx);
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        self.unless_interrupted(cx, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
