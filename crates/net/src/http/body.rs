//! Reads the messages in a response's body, whether it is one JSON value or a stream of events.
//!
//! The first byte decides which, since servers mislabel both. Limits count decoded bytes.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_http::Payload;
use actix_http::encoding::Decoder;
use awc::http::header::CONTENT_LENGTH;
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt};
use greenroom_util::offload;
use greenroom_util::pool::Reservation;
use sse_core::{SseDecoder, SseEvent};

use crate::CallError;

const UNNAMED: &str = "message";
const MAX_LEFT_OVER: usize = 8 * 1024;
/// The most memory that is reserved on the strength of a `Content-Length` alone.
const MAX_RESERVED: usize = 16 << 20;
const MAX_BLOCK: usize = 128 << 10;
/// The thread's other tasks get their turn after this many bytes.
const READ_BURST: usize = 128 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// An HTTP response whose body has not been read yet.
pub type Response = awc::ClientResponse<Decoder<Payload>>;

/// One item of an MCP response's body.
pub enum BodyItem {
    Message(Bytes),
    /// The path at which a server of the 2024-11-05 transport takes messages.
    Endpoint(String),
}

/// A reader of a response's body, as JSON or as server-sent events.
pub struct BodyReader {
    response: Response,
    limit: usize,
    unread: Bytes,
    events: Option<Box<SseDecoder>>,
    left_over: Vec<u8>,
    ended: bool,
    last_read: Instant,
    name: Cow<'static, str>,
    reservation: Option<Arc<Reservation>>,
    /// The bytes that have come since the last event.
    arrived: usize,
    /// The length that a body of JSON has declared.
    expected: usize,
    /// This is how long the server asked us to wait before reconnecting.
    pub retry: Option<Duration>,
}

impl BodyReader {
    /// Makes a reader that accepts up to `limit` bytes in each event, or in the whole body.
    pub fn new(response: Response, limit: usize) -> Self {
        Self {
            response,
            limit,
            unread: Bytes::new(),
            events: None,
            left_over: Vec::new(),
            ended: false,
            last_read: Instant::now(),
            name: UNNAMED.into(),
            reservation: None,
            arrived: 0,
            expected: 0,
            retry: None,
        }
    }

    /// Reserves each message as it arrives, and stops reading while there is no room. The reservation
    /// covers a message until the next one is asked for.
    pub fn reserving(self, reservation: Option<&Arc<Reservation>>) -> Self {
        Self { reservation: reservation.cloned(), ..self }
    }

    /// Returns the id from which the stream can be resumed.
    pub fn last_event_id(&self) -> Option<Arc<str>> {
        self.events.as_ref()?.last_event_id().cloned()
    }

    /// Returns the name of the event that was last given out, if it had one.
    pub fn event_name(&self) -> Option<&str> {
        Some(&*self.name).filter(|name| *name != UNNAMED)
    }

    /// Returns how long it is since any byte came, a comment's included.
    pub fn silent_for(&self) -> Duration {
        self.last_read.elapsed()
    }

    /// Returns the start of what has come since the last event.
    pub fn left_over(&self) -> &[u8] {
        &self.left_over
    }

    /// Reads the whole body, whatever it is.
    pub async fn whole(mut self) -> Result<Bytes, CallError> {
        self.rest(Bytes::new()).await
    }

    /// Takes the body for a stream of events, whatever its first byte.
    pub fn expect_events(&mut self) {
        self.events = Some(self.decoder());
    }

    fn decoder(&self) -> Box<SseDecoder> {
        Box::new(SseDecoder::with_limit(NonZeroUsize::new(self.limit).unwrap_or(NonZeroUsize::MIN)))
    }

    /// Returns the next of MCP's messages. Events with other names, such as a server's pings, are
    /// passed over.
    pub async fn next(&mut self) -> Result<Option<BodyItem>, CallError> {
        while let Some(data) = self.next_data().await? {
            match self.event_name() {
                None => return Ok(Some(BodyItem::Message(data))),
                Some("endpoint") => {
                    return Ok(Some(BodyItem::Endpoint(String::from_utf8_lossy(&data).into())));
                }
                Some(_) => {}
            }
        }
        Ok(None)
    }

    /// Returns the data of the next event of any name, or the body if that is JSON. Safe to cancel
    /// between events.
    pub async fn next_data(&mut self) -> Result<Option<Bytes>, CallError> {
        loop {
            self.reserve_arrived().await;
            if let Some(data) = self.next_event()? {
                self.arrived = self.unread.len();
                return Ok(Some(data));
            }
            let Some(chunk) = self.chunk().await? else { return Ok(None) };
            if self.events.is_none() {
                match chunk.iter().find(|byte| byte.is_ascii_graphic()) {
                    None => continue,
                    Some(b'{' | b'[') => return Ok(Some(self.rest(chunk).await?)),
                    Some(_) => self.events = Some(self.decoder()),
                }
            }
            self.unread = chunk;
        }
    }

    fn next_event(&mut self) -> Result<Option<Bytes>, CallError> {
        let Some(events) = &mut self.events else { return Ok(None) };
        let mut rest = self.unread.clone();
        while let Some(event) = events.next(&mut self.unread) {
            self.left_over.clear();
            rest = self.unread.clone();
            match event.map_err(|_| CallError::TooLarge(self.limit))? {
                SseEvent::Retry(millis) => self.retry = Some(Duration::from_millis(millis.into())),
                SseEvent::Message(event) if event.data.trim().is_empty() => {}
                SseEvent::Message(event) => {
                    self.name = event.event;
                    return Ok(Some(event.data.into()));
                }
            }
        }
        self.left_over.extend(rest.iter().take(MAX_LEFT_OVER - self.left_over.len()));
        Ok(None)
    }

    async fn reserve_arrived(&self) {
        if let Some(reservation) = &self.reservation {
            reservation.track(self.arrived.max(self.expected)).await;
        }
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, CallError> {
        if self.ended {
            return Ok(None);
        }
        self.reserve_arrived().await;
        let next = self.response.next().await.transpose();
        (self.ended, self.last_read) = (!matches!(next, Ok(Some(_))), Instant::now());
        let next =
            next.map_err(|_| CallError::Lost("the connection broke during the reply".into()))?;
        self.arrived += next.as_ref().map_or(0, Bytes::len);
        // Some servers end the stream without the blank line that ends its last event.
        Ok(next.or_else(|| self.events.is_some().then(|| Bytes::from_static(b"\n\n"))))
    }

    /// Reads the rest of a body. What it declares is reserved at once. More than that is kept in blocks,
    /// since a buffer that doubles would take far more memory than has been reserved.
    async fn rest(&mut self, first: Bytes) -> Result<Bytes, CallError> {
        let declared = self.declared_length().min(self.limit).min(MAX_RESERVED);
        self.expected = declared;
        let (mut blocks, mut block) = (Vec::new(), BytesMut::new());
        let (mut size, mut last) = (first.len(), first);
        while size <= self.limit {
            let next = self.chunk().await?;
            if next.is_none() && size == last.len() {
                return Ok(last);
            }
            if block.capacity() - block.len() < last.len() {
                let room = if size == last.len() { declared } else { size.min(MAX_BLOCK) };
                let full =
                    std::mem::replace(&mut block, BytesMut::with_capacity(room.max(last.len())));
                blocks.extend((!full.is_empty()).then_some(full));
            }
            block.extend_from_slice(&last);
            if size / READ_BURST > (size - last.len()) / READ_BURST {
                tokio::task::yield_now().await;
            }
            match next {
                Some(next) => (size, last) = (size + next.len(), next),
                None if blocks.is_empty() => return Ok(block.freeze()),
                None => {
                    blocks.push(block);
                    return Ok(offload(size, move || blocks.concat()).await.into());
                }
            }
        }
        Err(CallError::TooLarge(self.limit))
    }

    fn declared_length(&self) -> usize {
        let length = self.response.headers().get(CONTENT_LENGTH);
        length.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0)
    }

    /// Reads to the end in the background, for a moment: only then is the connection used again.
    pub fn release(mut self) {
        if self.ended || matches!(self.response.next().now_or_never(), Some(None)) {
            return;
        }
        actix_rt::spawn(tokio::time::timeout(DRAIN_TIMEOUT, async move {
            self.response.take(8).count().await
        }));
    }
}

/// Returns the whole body of a response to a request of ours, if its status is a success.
pub async fn successful_body(response: Response, limit: usize) -> Result<Bytes, CallError> {
    if !response.status().is_success() {
        return Err(CallError::Status(response.status().as_u16()));
    }
    BodyReader::new(response, limit).whole().await
}
