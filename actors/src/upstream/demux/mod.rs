//! Routes each message from one instance of a server to the call or the client that it is for.
//!
//! Each call ends once: by its reply, by being abandoned, or when the demultiplexer closes.

mod calls;
mod inbound;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytestring::ByteString;
use greenroom_net::{CallError, queue};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
pub use self::calls::{CallOwner, Pending};
pub use self::inbound::parse_call_id;
use super::InstancePlan;
use super::masking::Masker;
use crate::server::Server;
use crate::{Scope, Sink};

/// This is how much may wait to be written to a server that is not reading.
const OUTBOX_BYTES: usize = 64 << 20;

/// The reason why an instance takes no more calls.
#[derive(Clone, Debug, PartialEq)]
pub enum EndReason {
    /// The server is well, but no longer knows our session.
    Expired,
    /// The remote instance that it led to has gone, or another node now runs it.
    Moved,
    Died(String),
}

/// The demultiplexer that matches one instance's messages to the calls that wait for them.
pub struct Demux {
    pub server: Arc<Server>,
    pub scope: Scope,
    /// Every message from the server passes through this before it is read.
    pub(super) masker: Arc<Masker>,
    state: Mutex<State>,
    /// The messages to be written: all of them for a pipe, and over HTTP those that no caller waits
    /// for.
    outbox: queue::Sender<Json>,
    end_reason: OnceLock<EndReason>,
    ended: CancellationToken,
    /// True if the server has sent something since the health check last looked.
    pub saw_activity: AtomicBool,
    /// Notifying this asks for a health check now.
    pub probe_now: Notify,
    announcement: Notify,
    /// The number of the server's input requests that await an answer.
    pub open_input_requests: watch::Sender<usize>,
}

#[derive(Default)]
struct State {
    calls: Calls,
    closed: bool,
    /// The tasks that wait for answers to input requests, by the server's id for each, with the call
    /// that each is for.
    input_requests: HashMap<Json, (AbortHandle, Option<u64>)>,
    watchers: HashMap<u64, (ByteString, Sink)>,
    announced: Vec<Kind>,
}

/// The channel on which a call's reply arrives.
pub type Reply = oneshot::Receiver<Result<Outcome, CallError>>;

impl Demux {
    /// Makes a demultiplexer, and returns it with the queue of messages to write.
    pub fn new(plan: &InstancePlan) -> (Arc<Self>, queue::Receiver<Json>) {
        let (outbox, queued) = queue::bounded(OUTBOX_BYTES);
        let demux = Self {
            server: plan.server.clone(),
            scope: plan.scope.clone(),
            masker: Arc::new(Masker::new(plan)),
            state: Mutex::default(),
            outbox,
            end_reason: OnceLock::new(),
            ended: CancellationToken::new(),
            saw_activity: AtomicBool::new(false),
            probe_now: Notify::new(),
            announcement: Notify::new(),
            open_input_requests: watch::Sender::new(0),
        };
        (Arc::new(demux), queued)
    }

    /// Queues a message. Returns false if the server is too far behind to take it.
    pub fn send(&self, message: Json) -> bool {
        let size = message.text().len();
        self.outbox.send(message, size)
    }

    /// Registers a call that awaits a reply. It fails if the connection has closed.
    pub fn expect(&self, id: u64, call: Pending) -> Result<(), CallError> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(CallError::NotRun);
        }
        state.calls.pending.insert(id, call);
        Ok(())
    }

    /// Ends a call that the server is known not to be working on.
    pub fn forget(&self, id: u64) {
        self.state.lock().calls.pending.remove(&id);
    }

    /// Ends a call without its reply, and if `tell`, tells the server.
    pub fn abandon(&self, id: u64, tell: bool) {
        let linger = self.server.spec.load().timeouts.call;
        if self.state.lock().calls.abandon(id, Instant::now(), linger) && tell {
            let params = Object::default().with("requestId", Json::of(&id));
            self.send(jsonrpc::notification("notifications/cancelled", &params));
        }
    }

    /// Returns when the server last showed progress on this call.
    pub fn last_active(&self, id: u64) -> Option<Instant> {
        self.state.lock().calls.pending.get(&id).map(|call| call.active)
    }

    /// Returns true if the server has sent something for this call.
    pub fn has_output_for(&self, id: u64) -> bool {
        self.state.lock().calls.pending.get(&id).is_some_and(|call| call.has_output)
    }

    /// Passes the progress of a call to `sink` even after its answer, until [`Self::forget_task`].
    pub fn follow_task(&self, id: u64, sink: Sink) {
        self.state.lock().calls.follow_task(id, sink);
    }

    /// Stops passing on a task's progress.
    pub fn forget_task(&self, id: u64) {
        self.state.lock().calls.tasks.remove(&id);
    }

    /// Returns true if a client's call from before `moment` may still be running.
    pub fn busy_since(&self, moment: Instant) -> bool {
        let timeout = self.server.spec.load().timeouts.call;
        self.state.lock().calls.busy_since(moment, Instant::now(), timeout)
    }

    /// Passes a legacy server's updates of `uri` to `sink`, until [`Self::unwatch`].
    pub fn watch(&self, id: u64, uri: ByteString, sink: Sink) {
        self.state.lock().watchers.insert(id, (uri, sink));
    }

    /// Removes a watcher. Returns true if it was the last one of its URI.
    pub fn unwatch(&self, id: u64) -> bool {
        let watchers = &mut self.state.lock().watchers;
        watchers.remove(&id).is_some_and(|(gone, _)| watchers.values().all(|(uri, _)| *uri != gone))
    }

    /// Records that the server has announced a change to this list.
    pub fn announce(&self, kind: Kind) {
        let announced = &mut self.state.lock().announced;
        if !announced.contains(&kind) {
            announced.push(kind);
        }
        self.announcement.notify_one();
    }

    /// Returns the lists that the server has called changed since this was last asked.
    pub fn take_announced(&self) -> Vec<Kind> {
        std::mem::take(&mut self.state.lock().announced)
    }

    /// Waits until the server announces a change to a list.
    pub async fn announcement(&self) {
        self.announcement.notified().await;
    }

    /// Takes no more calls. Those under way may still be answered.
    pub fn mark_dead(&self, end_reason: EndReason) {
        let _ = self.end_reason.set(end_reason);
        self.ended.cancel();
    }

    /// Takes no more calls, and fails those under way.
    pub fn close(&self, cause: &str) {
        self.mark_dead(EndReason::Died(cause.to_owned()));
        let state =
            std::mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        for call in state.calls.pending.into_values() {
            let _ = call.reply.send(Err(CallError::Lost(cause.to_owned())));
        }
        state.input_requests.values().for_each(|(waiter, _)| waiter.abort());
    }

    /// Returns why the instance takes no more calls, if it has ended.
    pub fn end_reason(&self) -> Option<&EndReason> {
        self.end_reason.get()
    }

    /// Waits until the instance takes no more calls.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    fn note_activity(&self) {
        self.saw_activity.store(true, Ordering::Relaxed);
    }
}
