//! Queues the messages on their way to one response or stream of one client.
//!
//! Writing never waits. When the reader falls behind by more than the budget, what can be spared is
//! dropped; a request's reply never is. A resumable outbox also keeps what was read lately. All that it
//! holds is accounted to its owner, and is lost if they are shed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderName, HeaderValue};
use futures_util::task::AtomicWaker;
use greenroom_protocol::Json;
use greenroom_protocol::jsonrpc::Outgoing;
use greenroom_protocol::listing::Kind;
use greenroom_util::pool::{Consumer, FairPool, Reservation, UNCOUNTED_BYTES};
use parking_lot::Mutex;

use crate::error::{ErrorStyle, McpError, Reply};

const MAX_CALL_BYTES: usize = 8 << 20;
const MAX_STANDALONE_BYTES: usize = 1 << 20;
/// How much of what was read is kept for a client that resumes. The last message always is.
const MAX_REPLAY_BYTES: usize = 256 << 10;
const MESSAGE_OVERHEAD: usize = 128;

/// A queue of messages with any number of writers, and one reader at a time.
pub struct Outbox {
    state: Mutex<State>,
    writer: AtomicWaker,
    owner: OutboxOwner,
    this: Weak<Self>,
}

/// The principal to whom an outbox's messages are accounted, and the pools that they count in.
#[derive(Clone)]
pub struct OutboxOwner {
    pub unread: &'static FairPool,
    pub replay: &'static FairPool,
    pub principal: Arc<str>,
}

#[derive(Default)]
struct State {
    unread: VecDeque<Outgoing>,
    unread_bytes: usize,
    /// The messages that were read lately. The last of them has the number `read`.
    replay: VecDeque<Json>,
    replay_bytes: usize,
    read: u64,
    resumable: bool,
    /// The number of replies yet to come, or None if the stream has no end of its own.
    awaited: Option<usize>,
    /// True once something other than a reply has been written.
    has_interim: bool,
    /// What the replies would have as the status of their response, if they all agree.
    status: Option<(StatusCode, Option<(HeaderName, HeaderValue)>)>,
    closed: bool,
    readers: u64,
    /// The number of the reader that is attached.
    attached: Option<u64>,
    waker: Option<Waker>,
    unread_reservation: Option<Reservation>,
    replay_reservation: Option<Reservation>,
}

fn cost(message: &Json) -> usize {
    message.text().len() + MESSAGE_OVERHEAD
}

fn is_list_change(message: &Outgoing) -> bool {
    let Outgoing::Joined(message) = message else { return false };
    message.at(&["method"]).and_then(|it| Kind::announced_by(&it.string()?)).is_some()
}

impl State {
    fn add(&mut self, message: Outgoing) {
        self.unread_bytes += message.size() + MESSAGE_OVERHEAD;
        self.unread.push_back(message);
        self.wake();
    }

    fn rewind(&mut self, after: Option<u64>) {
        while after.is_some_and(|after| self.read > after)
            && let Some(message) = self.replay.pop_back()
        {
            self.read -= 1;
            self.replay_bytes -= cost(&message);
            self.unread_bytes += cost(&message);
            self.unread.push_front(message.into());
        }
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn is_over(&self) -> bool {
        self.closed || self.awaited == Some(0)
    }

    fn is_full(&self) -> bool {
        self.unread_bytes
            >= if self.awaited.is_some() { MAX_CALL_BYTES } else { MAX_STANDALONE_BYTES }
    }
}

impl Outbox {
    /// Makes an outbox that ends after this many requests have.
    pub fn for_replies(count: usize, owner: OutboxOwner) -> Arc<Self> {
        Self::new(State { awaited: Some(count), ..State::default() }, owner)
    }

    /// Makes an outbox that has no end of its own.
    pub fn standalone(owner: OutboxOwner) -> Arc<Self> {
        Self::new(State::default(), owner)
    }

    fn new(state: State, owner: OutboxOwner) -> Arc<Self> {
        let (state, writer) = (Mutex::new(state), AtomicWaker::new());
        Arc::new_cyclic(|this| Self { state, writer, owner, this: this.clone() })
    }

    /// Returns the principal to whom it is accounted.
    pub fn owner(&self) -> &OutboxOwner {
        &self.owner
    }

    /// Reserves what the outbox holds. A resumable one outlasts its connection, so all of it counts.
    fn account(&self, state: &mut State) {
        let is_counted = state.resumable || state.unread_bytes > UNCOUNTED_BYTES;
        let unread = if is_counted { state.unread_bytes } else { 0 };
        self.reserve(&mut state.unread_reservation, self.owner.unread, unread, Self::shed_unread);
        let replay = &mut state.replay_reservation;
        self.reserve(replay, self.owner.replay, state.replay_bytes, Self::shed_replay);
    }

    fn reserve(
        &self,
        reservation: &mut Option<Reservation>,
        pool: &FairPool,
        bytes: usize,
        shed: fn(&Self, &'static str),
    ) {
        if bytes == 0 {
            *reservation = None;
            return;
        }
        let new = || {
            let this = self.this.clone();
            let on_shed = move |cause| this.upgrade().iter().for_each(|outbox| shed(outbox, cause));
            pool.reserve(&Consumer::with_callback(self.owner.principal.clone(), on_shed))
        };
        reservation.get_or_insert_with(new).resize(bytes);
    }

    /// Puts an error in place of each unread reply, and drops all else but the news of a changed list.
    fn shed_unread(&self, cause: &'static str) {
        let state = &mut *self.state.lock();
        (state.unread_bytes, state.unread_reservation) = (0, None);
        for message in std::mem::take(&mut state.unread) {
            if let Some(id) = message.response_id() {
                state.add(Reply::new(&id, Err(McpError::Shed(cause)), ErrorStyle::LEGACY).message);
            } else if is_list_change(&message) {
                state.add(message);
            }
        }
        self.account(state);
    }

    fn shed_replay(&self, _: &'static str) {
        let state = &mut *self.state.lock();
        (state.replay, state.replay_bytes, state.replay_reservation) = (VecDeque::new(), 0, None);
    }

    /// Adds a message, and returns false if it was dropped.
    pub fn push(&self, message: Json) -> bool {
        let OutboxOwner { unread: pool, principal, .. } = &self.owner;
        let has_room = self.size() + cost(&message) <= UNCOUNTED_BYTES
            || pool.make_room(principal, cost(&message)).is_ok();
        let mut state = self.state.lock();
        let fits = has_room && !state.is_over() && !state.is_full();
        if fits {
            state.has_interim = true;
            state.add(message.into());
            self.account(&mut state);
        }
        fits
    }

    /// Adds a message that must not be dropped, unless an equal one is still unread.
    pub fn push_once(&self, message: Json) {
        let (mut state, message) = (self.state.lock(), message.into());
        if !state.is_over() && !state.unread.contains(&message) {
            state.add(message);
        }
    }

    /// Ends one request, with no reply if it was cancelled.
    pub fn finish(&self, reply: Option<Reply>) {
        let mut state = self.state.lock();
        state.awaited = state.awaited.map(|awaited| awaited.saturating_sub(1));
        match reply.filter(|_| !state.closed) {
            Some(Reply { message, status, header }) => {
                let agreed = state.status.as_ref().is_none_or(|(earlier, _)| *earlier == status);
                state.status = Some(if agreed { (status, header) } else { (StatusCode::OK, None) });
                state.add(message);
                self.account(&mut state);
            }
            None => state.wake(),
        }
    }

    /// Refuses any further message. What is unread can still be read.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.wake();
        self.writer.wake();
    }

    /// Returns once the outbox is closed. Only one task may wait for this.
    pub async fn closed(&self) {
        poll_fn(|cx| {
            self.writer.register(cx.waker());
            if self.state.lock().closed { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Returns true if the reader is so far behind that messages are being dropped.
    pub fn is_full(&self) -> bool {
        self.state.lock().is_full()
    }

    /// Returns true if nothing more will be written.
    pub fn is_over(&self) -> bool {
        self.state.lock().is_over()
    }

    /// Returns true while a reader is attached.
    pub fn has_reader(&self) -> bool {
        self.state.lock().attached.is_some()
    }

    /// Returns the bytes that it holds, both unread and kept for replay.
    pub fn size(&self) -> usize {
        let state = self.state.lock();
        state.unread_bytes + state.replay_bytes
    }

    /// Ends any reader, and takes out what one that attached `after` would be given.
    pub fn take_back(&self, after: Option<u64>) -> Vec<Json> {
        let mut state = self.state.lock();
        state.rewind(after);
        (state.attached, state.unread_bytes) = (None, 0);
        self.account(&mut state);
        state.wake();
        state.unread.drain(..).map(Outgoing::joined).collect()
    }

    /// Returns a reader, which takes over from any other. With `after`, it goes back to the message
    /// that follows that number, or to the oldest that is kept.
    pub fn attach(self: &Arc<Self>, after: Option<u64>) -> Reader {
        let mut state = self.state.lock();
        state.rewind(after);
        state.readers += 1;
        state.attached = Some(state.readers);
        state.wake();
        Reader { outbox: self.clone(), number: state.readers, request: None }
    }
}

/// The reading end of an outbox. Dropping it closes the outbox, unless that is resumable.
pub struct Reader {
    pub outbox: Arc<Outbox>,
    number: u64,
    /// The request that is abandoned if the reader goes before all its replies have come.
    pub request: Option<Consumer>,
}

/// All the replies of an outbox in which nothing came before them.
pub struct Replies {
    pub replies: VecDeque<Outgoing>,
    pub status: StatusCode,
    pub header: Option<(HeaderName, HeaderValue)>,
}

impl Reader {
    /// Returns the replies once they are all there, or None as soon as something must go before
    /// them.
    pub async fn replies(&self) -> Option<Replies> {
        poll_fn(|cx| {
            let mut state = self.outbox.state.lock();
            if state.has_interim {
                return Poll::Ready(None);
            }
            if !state.is_over() {
                state.waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let (status, header) = state.status.take().unwrap_or((StatusCode::OK, None));
            // From here the response accounts for them.
            (state.unread_bytes, state.unread_reservation) = (0, None);
            Poll::Ready(Some(Replies {
                replies: std::mem::take(&mut state.unread),
                status,
                header,
            }))
        })
        .await
    }

    /// Has the outbox outlast its readers and keep what they read. Returns the number of the last
    /// message read.
    pub fn make_resumable(&self) -> u64 {
        let mut state = self.outbox.state.lock();
        state.resumable = true;
        self.outbox.account(&mut state);
        state.read
    }

    /// Returns true if nothing is left to read, and nothing more will come.
    pub fn is_exhausted(&self) -> bool {
        let state = self.outbox.state.lock();
        state.is_over() && state.unread.is_empty()
    }

    /// Polls for the next message and its number. It gives None at the end, or once another reader
    /// has taken over.
    pub fn poll_next(&self, cx: &mut Context) -> Poll<Option<(u64, Json)>> {
        let mut state = self.outbox.state.lock();
        if state.attached != Some(self.number) {
            return Poll::Ready(None);
        }
        let Some(message) = state.unread.pop_front().map(Outgoing::joined) else {
            state.waker = Some(cx.waker().clone());
            return if state.is_over() { Poll::Ready(None) } else { Poll::Pending };
        };
        state.unread_bytes -= cost(&message);
        state.read += 1;
        if state.resumable {
            while state.replay_bytes > MAX_REPLAY_BYTES
                && let Some(oldest) = state.replay.pop_front()
            {
                state.replay_bytes -= cost(&oldest);
            }
            state.replay_bytes += cost(&message);
            state.replay.push_back(message.clone());
        }
        self.outbox.account(&mut state);
        let (number, is_kept) = (state.read, state.resumable);
        drop(state);
        if is_kept {
            self.outbox.owner.replay.trim();
        }
        Poll::Ready(Some((number, message)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.outbox.state.lock();
        let was_attached = state.attached.take_if(|attached| *attached == self.number).is_some();
        if was_attached && !state.resumable {
            self.request.iter().filter(|_| !state.is_over()).for_each(Consumer::abandon);
            drop(state);
            self.outbox.close();
        }
    }
}

#[cfg(test)]
mod tests {
    use greenroom_protocol::{Object, jsonrpc};
    use proptest::prelude::*;

    use super::*;
    use crate::http::respond::parse_event_id;

    impl OutboxOwner {
        pub fn unlimited(principal: &str) -> Self {
            let pool = &*Box::leak(Box::new(FairPool::of_bytes("full", usize::MAX)));
            Self { unread: pool, replay: pool, principal: principal.into() }
        }
    }

    fn drain(reader: &Reader) -> Vec<(u64, Json)> {
        let mut cx = Context::from_waker(Waker::noop());
        let next = || if let Poll::Ready(next) = reader.poll_next(&mut cx) { next } else { None };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn each_reply_that_is_shed_becomes_an_error_with_its_own_id() {
        let owner = OutboxOwner::unlimited("alice");
        let outbox = Outbox::for_replies(3, owner.clone());
        let reader = outbox.attach(None);
        let finish = |id: Json, bytes| {
            let result = Json::of(&"x".repeat(bytes));
            outbox.finish(Some(Reply::new(&id, Ok(Ok(result)), ErrorStyle::LEGACY)));
        };
        outbox.push(jsonrpc::notification("notifications/progress", &Object::default()));
        finish(Json::of(&7), 100_000);
        finish(Json::of("eight"), 10);
        owner.unread.shed_principals(|_| true, "it is full");
        finish(Json::of(&9), 10);

        let read = drain(&reader).into_iter().map(|(_, message)| {
            (message.at(&["id"]).unwrap().text().to_owned(), message.mentions("it is full"))
        });
        let expected = [("7", true), (r#""eight""#, true), ("9", false)];
        assert_eq!(Vec::from_iter(read), expected.map(|(id, shed)| (id.to_owned(), shed)));
        assert_eq!(owner.unread.used(), 0);
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn any_event_id_replays_what_came_after_it_or_nothing(
            sent in 0..6u64,
            ids in prop::collection::vec("1-[0-7]|1-1844674407370955161[4-6]|[-+ 01é]{0,5}", 1..4),
        ) {
            let outbox = Outbox::standalone(OutboxOwner::unlimited("alice"));
            let first = outbox.attach(None);
            first.make_resumable();
            let all: Vec<_> = (1..=sent).map(|number| (number, Json::of(&number))).collect();
            all.iter().for_each(|(_, message)| _ = outbox.push(message.clone()));
            prop_assert_eq!(&drain(&first), &all);
            for id in ids {
                let after = parse_event_id(&id).map(|(_, after)| after);
                let missed = all.iter().filter(|(number, _)| *number > after.unwrap_or(sent));
                prop_assert_eq!(drain(&outbox.attach(after)), missed.cloned().collect::<Vec<_>>());
            }
        }
    }
}
