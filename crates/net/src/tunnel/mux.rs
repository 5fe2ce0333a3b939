//! Multiplexes streams of messages over one link.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::{Frame, MAX_FRAGMENT_BYTES, StreamHeader, WINDOW, cost};
use greenroom_util::pool::Reservation;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc};
use tokio_util::sync::CancellationToken;

use super::StreamError;
use crate::queue;

/// The number of streams that each side may have open.
const MAX_STREAMS: usize = 16_384;
/// This is how much may wait for the link. Senders take turns at it, so a short message is never
/// far behind.
const SEND_BUFFER: usize = 128 << 10;
/// The most bytes that may be queued. Only frames that need no room can reach it, and only if the
/// far side has stopped reading.
const MAX_BACKLOG: usize = 16 << 20;

/// One of the two ends of a link. Its value is the parity of the streams that it opens.
#[derive(Clone, Copy)]
pub enum Side {
    Dialer = 1,
    Listener = 0,
}

/// A breach of the protocol by the far side, after which the link must close.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the far side broke the protocol: {0}")]
pub struct Violation(&'static str);

/// A handle to the streams of one link.
#[derive(Clone)]
pub struct Mux(Arc<Inner>);

struct Inner {
    table: Mutex<Table>,
    out: queue::Sender<(Bytes, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
    disconnected: CancellationToken,
    /// The last stream that the far side may have heard of. It is set once nothing more is written.
    last_delivered: SetOnce<u64>,
}

struct Table {
    streams: HashMap<u64, StreamState>,
    /// The number of open streams of each parity.
    open: [usize; 2],
    last_ours: u64,
    last_theirs: u64,
}

struct StreamState {
    /// The unread fragments, which `window` bounds.
    fragments: mpsc::UnboundedSender<(Bytes, bool)>,
    /// This is how much more the far side may send.
    window: usize,
    credit: Arc<Semaphore>,
    _ended: tokio_util::sync::DropGuard,
}

/// The source of the frames to write to the link. Dropping it disconnects every stream.
pub struct FrameWriter {
    mux: Mux,
    frames: queue::Receiver<(Bytes, Option<OwnedSemaphorePermit>)>,
}

impl FrameWriter {
    /// Returns the next frame, or `None` once the link is disconnected. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Bytes> {
        let next = self.mux.0.disconnected.run_until_cancelled(self.frames.recv()).await;
        next.flatten().map(|(frame, _room)| frame)
    }

    /// Ends a link that knows that no frame of a later stream than this has reached the far side.
    pub fn end_after(self, stream: u64) {
        let _ = self.mux.0.last_delivered.set(stream);
    }
}

impl Drop for FrameWriter {
    fn drop(&mut self) {
        let _ = self.mux.0.last_delivered.set(u64::MAX);
        self.mux.disconnect();
    }
}

impl Table {
    fn add(&mut self, mux: &Mux, id: u64) -> Option<Stream> {
        let open = &mut self.open[(id % 2) as usize];
        if *open == MAX_STREAMS || mux.is_disconnected() {
            return None;
        }
        *open += 1;
        let (fragments, unread) = mpsc::unbounded_channel();
        let (credit, ended) = (Arc::new(Semaphore::new(WINDOW)), CancellationToken::new());
        let _ended = ended.clone().drop_guard();
        self.streams
            .insert(id, StreamState { fragments, window: WINDOW, credit: credit.clone(), _ended });
        Some(Stream::new(mux.clone(), id, credit, ended, unread))
    }

    fn remove(&mut self, id: u64) -> bool {
        let was_open = self.streams.remove(&id).is_some();
        self.open[(id % 2) as usize] -= usize::from(was_open);
        was_open
    }
}

impl Mux {
    /// Makes a multiplexer, and returns it with the source of its outgoing frames.
    pub fn new(side: Side) -> (Self, FrameWriter) {
        let (out, frames) = queue::bounded(MAX_BACKLOG);
        let table =
            Table { streams: HashMap::new(), open: [0; 2], last_ours: side as u64, last_theirs: 0 };
        let mux = Self(Arc::new(Inner {
            table: Mutex::new(table),
            out,
            room: Arc::new(Semaphore::new(SEND_BUFFER)),
            disconnected: CancellationToken::new(),
            last_delivered: SetOnce::new(),
        }));
        (mux.clone(), FrameWriter { mux, frames })
    }

    /// Opens a stream, and sends its first message. After an error, the far side has not had the
    /// whole header.
    pub async fn open(&self, header: &StreamHeader) -> Result<Stream, StreamError> {
        let stream = {
            let mut table = self.0.table.lock();
            table.last_ours += 2;
            let id = table.last_ours;
            // Still under the lock, since streams must be opened in the order of their numbers.
            table.add(self, id).inspect(|_| self.0.out.force_send((Frame::Open.encode(id), None)))
        };
        let refusal = || {
            if self.is_disconnected() {
                StreamError::Disconnected
            } else {
                StreamError::TooManyStreams
            }
        };
        let mut stream = stream.ok_or_else(refusal)?;
        stream.tx.send(header).await?;
        Ok(stream)
    }

    /// Takes a frame from the link, and returns the stream that it opens, if any.
    pub fn feed(&self, frame: Bytes) -> Result<Option<Stream>, Violation> {
        let (id, frame) = Frame::decode(frame).ok_or(Violation("a frame is malformed"))?;
        let table = &mut *self.0.table.lock();
        match (frame, table.streams.get_mut(&id)) {
            (Frame::Open, _) if id <= table.last_theirs || id % 2 == table.last_ours % 2 => {
                return Err(Violation("a stream's number is not new"));
            }
            (Frame::Open, _) => {
                table.last_theirs = id;
                return table.add(self, id).map(Some).ok_or(Violation("too many streams"));
            }
            (_, None) => {}
            (Frame::Fragment { bytes, last }, Some(stream)) => {
                let left = stream.window.checked_sub(cost(&bytes));
                stream.window = left.ok_or(Violation("a stream overran its window"))?;
                let _ = stream.fragments.send((bytes, last));
            }
            (Frame::Credit(amount), Some(stream)) => {
                if stream.credit.available_permits() + amount as usize > WINDOW {
                    return Err(Violation("a stream has more credit than its window"));
                }
                stream.credit.add_permits(amount as usize);
            }
            (Frame::Close, Some(_)) => _ = table.remove(id),
        }
        Ok(None)
    }

    /// Fails every stream, now and later.
    pub fn disconnect(&self) {
        self.0.disconnected.cancel();
        self.0.table.lock().streams.clear();
    }

    /// Returns true if any stream is open.
    pub fn has_streams(&self) -> bool {
        !self.0.table.lock().streams.is_empty()
    }

    /// Returns true if the link is gone.
    pub fn is_disconnected(&self) -> bool {
        self.0.disconnected.is_cancelled()
    }

    /// Waits until the link is gone.
    pub async fn disconnected(&self) {
        self.0.disconnected.cancelled().await;
    }

    /// Returns true if both handles lead to the same link.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    async fn never_delivered(&self, id: u64) -> bool {
        self.is_disconnected() && id > *self.0.last_delivered.wait().await
    }

    async fn write(&self, id: u64, bytes: Bytes, last: bool) {
        let room = self.0.room.clone().acquire_many_owned(cost(&bytes) as u32).await.ok();
        self.push(id, &Frame::Fragment { bytes, last }, room);
    }

    fn grant(&self, id: u64, amount: usize) {
        let open = self.0.table.lock().streams.get_mut(&id).map(|stream| stream.window += amount);
        if open.is_some() {
            self.push(id, &Frame::Credit(amount as u32), None);
        }
    }

    fn close(&self, id: u64) {
        // Under the lock, so that the far side frees the stream's number before it hears of the next.
        let mut table = self.0.table.lock();
        let overflowed = table.remove(id) && !self.0.out.send((Frame::Close.encode(id), None), 0);
        drop(table);
        if overflowed {
            self.disconnect();
        }
    }

    fn push(&self, id: u64, frame: &Frame, room: Option<OwnedSemaphorePermit>) {
        if !self.0.out.send((frame.encode(id), room), 0) {
            self.disconnect();
        }
    }
}

/// One stream of messages. It closes when both of its halves have been dropped, and the far side
/// can still read what was sent before.
pub struct Stream {
    pub tx: Sender,
    pub rx: Receiver,
}

/// The sending half of a stream.
pub struct Sender {
    handle: Arc<StreamHandle>,
    credit: Arc<Semaphore>,
    ended: CancellationToken,
}

/// The receiving half of a stream.
pub struct Receiver {
    handle: Arc<StreamHandle>,
    fragments: mpsc::UnboundedReceiver<(Bytes, bool)>,
    partial: BytesMut,
    /// The amount that was read and has not yet been given back as credit.
    owed: usize,
    /// If this is set, each message is reserved as it arrives, and waits while there is no room.
    pub reservation: Option<Arc<Reservation>>,
}

struct StreamHandle {
    mux: Mux,
    id: u64,
}

impl StreamHandle {
    fn cause(&self) -> StreamError {
        if self.mux.is_disconnected() { StreamError::Disconnected } else { StreamError::Closed }
    }
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        self.mux.close(self.id);
    }
}

impl Stream {
    fn new(
        mux: Mux,
        id: u64,
        credit: Arc<Semaphore>,
        ended: CancellationToken,
        fragments: mpsc::UnboundedReceiver<(Bytes, bool)>,
    ) -> Self {
        let handle = Arc::new(StreamHandle { mux, id });
        Self {
            tx: Sender { handle: handle.clone(), credit, ended },
            rx: Receiver {
                handle,
                fragments,
                partial: BytesMut::new(),
                owed: 0,
                reservation: None,
            },
        }
    }

    /// Returns whether the link is gone, and the far side provably never heard of this stream of
    /// ours.
    pub async fn never_arrived(&self) -> bool {
        self.tx.handle.mux.never_delivered(self.tx.handle.id).await
    }
}

impl Sender {
    /// Sends a message, and waits while the reader is a window behind. If this is cancelled, send
    /// nothing more.
    pub async fn send_bytes(&mut self, mut message: Bytes) -> Result<(), StreamError> {
        let send = async {
            loop {
                let fragment = message.split_to(message.len().min(MAX_FRAGMENT_BYTES));
                if let Ok(credit) = self.credit.acquire_many(cost(&fragment) as u32).await {
                    credit.forget();
                }
                self.handle.mux.write(self.handle.id, fragment, message.is_empty()).await;
                if message.is_empty() {
                    return;
                }
            }
        };
        self.ended.run_until_cancelled(send).await.ok_or_else(|| self.handle.cause())
    }

    /// Sends a message as JSON.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), StreamError> {
        self.send_bytes(Json::of(message).into_bytes()).await
    }

    /// Returns a future that ends once the far side has closed the stream, or the link is gone.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }
}

impl Receiver {
    /// Receives a message of up to `limit` bytes. It is safe to cancel. After an error, read
    /// nothing more.
    pub async fn recv_bytes(&mut self, limit: usize) -> Result<Bytes, StreamError> {
        loop {
            if let Some(reservation) =
                self.reservation.as_ref().filter(|_| !self.partial.is_empty())
            {
                reservation.track(self.partial.len()).await;
            }
            let (fragment, last) =
                self.fragments.recv().await.ok_or_else(|| self.handle.cause())?;
            self.owed += cost(&fragment);
            if self.owed >= WINDOW / 4 {
                self.handle.mux.grant(self.handle.id, std::mem::take(&mut self.owed));
            }
            if self.partial.len() + fragment.len() > limit {
                return Err(StreamError::TooLarge(limit));
            }
            if last && self.partial.is_empty() {
                return Ok(fragment);
            }
            self.partial.extend_from_slice(&fragment);
            if last {
                return Ok(std::mem::take(&mut self.partial).freeze());
            }
        }
    }

    /// Receives a message of up to `limit` bytes, and parses it as JSON.
    pub async fn recv<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, StreamError> {
        serde_json::from_slice(&self.recv_bytes(limit).await?).map_err(|_| StreamError::Malformed)
    }
}
