//! Accounts a client's connection to whoever sends requests on it.
//!
//! A connection starts among its listener's unidentified ones, of which the oldest is closed when there
//! are too many. It moves to a principal with the first request that shows who they are, and again
//! whenever another principal uses it, as happens behind a proxy.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use actix_web::HttpRequest;
use futures_util::future::{AbortHandle, LocalBoxFuture};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use greenroom_util::pool::{ANONYMOUS, Consumer, FairPool, Overloaded, Reservation};

use crate::admission::Admission;
use crate::authenticator::Authenticator;
use crate::identity::Identity;

/// This is the most that actix-http buffers of what it has read from one connection.
const READ_BUFFER_BYTES: usize = 256 << 10;

/// The state of one connection, which its transport shares with the handlers of its requests.
pub struct ClientConnection {
    admission: &'static Admission,
    abort: AbortHandle,
    /// The connection's own unit. One through a tunnel has none, since its stream holds that.
    place: RefCell<Option<Reservation>>,
    is_identified: Cell<bool>,
    /// The reservation for a read buffer that has grown large. It never shrinks again.
    buffer: RefCell<Option<Reservation>>,
    must_close: Cell<bool>,
    current: RefCell<Option<CurrentRequest>>,
    /// The bytes that have been read since a handler last took a request or some of its body.
    pub unhandled_bytes: Cell<usize>,
    /// The requests whose heads have been read, and whose handlers have yet to start.
    pub waiting_requests: Cell<usize>,
    /// The number of [`ActiveRequest`]s.
    active_requests: Cell<usize>,
    paused_reader: Cell<Option<Waker>>,
}

/// Marks a request as being served, until this is dropped.
pub struct ActiveRequest(pub Rc<ClientConnection>);

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.0.active_requests.update(|count| count - 1);
    }
}

/// The request that is being answered, once its caller is known.
struct CurrentRequest {
    consumer: Consumer,
    identity: Identity,
    authenticator: &'static Authenticator,
    /// A future that ends when the request is shed or its key is revoked. It is made only if needed.
    interrupted: Option<LocalBoxFuture<'static, ()>>,
}

impl ClientConnection {
    /// Begins to account a connection, which `abort` closes. `unidentified` is its listener's pool.
    pub fn open(
        admission: &'static Admission,
        unidentified: Option<&FairPool>,
        abort: AbortHandle,
    ) -> Rc<Self> {
        let (place, is_identified, buffer, must_close, current) = Default::default();
        let (unhandled_bytes, waiting_requests, active_requests, paused_reader) =
            Default::default();
        let connection = Self {
            admission,
            abort,
            place,
            is_identified,
            buffer,
            must_close,
            current,
            unhandled_bytes,
            waiting_requests,
            active_requests,
            paused_reader,
        };
        if let Some(pool) = unidentified {
            let place = pool.reserve(&connection.consumer(ANONYMOUS.into()));
            place.resize(1);
            pool.trim();
            connection.place.replace(Some(place));
        }
        Rc::new(connection)
    }

    /// Returns the connection of a request, unless it came from another node or from a test.
    pub fn of(request: &HttpRequest) -> Option<&Rc<Self>> {
        request.conn_data()
    }

    /// Accounts a request and its connection to their caller, and returns the consumer under which the
    /// request reserves everything else. It fails if the caller holds most of the connections, and there
    /// is no room for more.
    pub fn enter(
        request: &HttpRequest,
        authenticator: &'static Authenticator,
        identity: &Identity,
    ) -> Result<Consumer, Overloaded> {
        let consumer = Consumer::new(identity.principal.id().clone());
        if let Some(connection) = Self::of(request) {
            connection.account_to(consumer.principal())?;
            let (consumer, identity) = (consumer.clone(), identity.clone());
            let current = CurrentRequest { consumer, identity, authenticator, interrupted: None };
            connection.current.replace(Some(current));
        }
        Ok(consumer)
    }

    /// Accounts the connection to a principal. If there is no room, it closes after this reply.
    pub fn account_to(&self, principal: &Arc<str>) -> Result<(), Overloaded> {
        let mut place = self.place.borrow_mut();
        let Some(held) = &*place else { return Ok(()) };
        if self.is_identified.get() && held.consumer().principal() == principal {
            return Ok(());
        }
        let consumer = self.consumer(principal.clone());
        let reservation = self.admission.connections.reserve(&consumer);
        if self.is_identified.replace(true) {
            // It only changes hands, which takes no more room.
            reservation.resize(1);
        } else if let Err(full) = reservation.try_resize(1) {
            self.is_identified.set(false);
            self.must_close.set(true);
            return Err(full);
        }
        // A principal's only connection is let in past the limit, but not kept.
        if self.admission.connections.is_over_limit() {
            self.must_close.set(true);
        }
        *place = Some(reservation);
        if let Some(buffer) = &mut *self.buffer.borrow_mut() {
            *buffer = self.admission.request_bytes.reserve(&consumer);
            buffer.resize(READ_BUFFER_BYTES);
        }
        Ok(())
    }

    /// Returns true if the connection must close after the reply that is being made.
    pub fn must_close(&self) -> bool {
        self.must_close.get()
    }

    /// Notes that the handler of the next request starts.
    pub fn begin_request(self: &Rc<Self>) -> ActiveRequest {
        self.current.take();
        self.waiting_requests.set(self.waiting_requests.get().saturating_sub(1));
        self.active_requests.update(|count| count + 1);
        self.resume_reading();
        ActiveRequest(self.clone())
    }

    /// Returns true while a handler runs, or a large or streamed reply is being sent.
    pub fn is_serving(&self) -> bool {
        self.active_requests.get() > 0
    }

    /// Returns a request's body as a stream that keeps the connection being read.
    pub fn read_payload<S: Stream + Unpin>(
        request: &HttpRequest,
        mut payload: S,
    ) -> impl Stream<Item = S::Item> + Unpin + use<S> {
        let connection = Self::of(request).cloned();
        stream::poll_fn(move |cx| {
            let next = payload.poll_next_unpin(cx);
            if let Some(connection) = &connection {
                // No request can wait behind a body that has yet to arrive.
                if next.is_pending() {
                    connection.waiting_requests.set(0);
                }
                connection.resume_reading();
            }
            next
        })
    }

    /// Has the transport woken once a handler takes a request or some of its body.
    pub fn pause_reading(&self, cx: &Context) {
        self.paused_reader.set(Some(cx.waker().clone()));
    }

    fn resume_reading(&self) {
        self.unhandled_bytes.set(0);
        if let Some(reader) = self.paused_reader.take() {
            reader.wake();
        }
    }

    /// Accounts the connection's read buffer at its full size, and returns false if there is no room.
    pub fn reserve_buffer(&self) -> bool {
        let mut buffer = self.buffer.borrow_mut();
        if let (None, Some(place)) = (&*buffer, &*self.place.borrow()) {
            let reservation = self.admission.request_bytes.reserve(place.consumer());
            if reservation.try_resize(READ_BUFFER_BYTES).is_err() {
                return false;
            }
            *buffer = Some(reservation);
            self.must_close.set(true);
        }
        true
    }

    /// Returns an empty reservation for the reply that is being sent, if its caller is known.
    pub fn reserve_reply(&self) -> Option<Reservation> {
        let current = self.current.borrow();
        Some(self.admission.reply_bytes.reserve(&current.as_ref()?.consumer))
    }

    /// Returns a future that ends once the key of the current request is no longer valid.
    pub fn revoked(&self) -> impl Future<Output = ()> + use<> {
        let current = self.current.borrow();
        let caller = current.as_ref().map(|it| (it.authenticator, it.identity.clone()));
        async move {
            let Some((authenticator, identity)) = caller else {
                return std::future::pending().await;
            };
            authenticator.until_denied(|directory| identity.renewed(directory).is_some()).await;
        }
    }

    /// Polls for the current request being shed, or its key revoked. While a client is not reading, no
    /// handler runs that could notice either, so the transport must.
    pub fn poll_interrupted(&self, cx: &mut Context) -> Poll<()> {
        let revoked = self.revoked();
        let mut current = self.current.borrow_mut();
        let Some(CurrentRequest { consumer, interrupted, .. }) = &mut *current else {
            return Poll::Pending;
        };
        let watch = || {
            let consumer = consumer.clone();
            let either = async move {
                tokio::select! {
                    _ = consumer.until_shed() => {}
                    () = revoked => {}
                }
            };
            either.fuse().boxed_local()
        };
        interrupted.get_or_insert_with(watch).poll_unpin(cx)
    }

    fn consumer(&self, principal: Arc<str>) -> Consumer {
        let abort = self.abort.clone();
        Consumer::with_callback(principal, move |_| abort.abort())
    }
}
