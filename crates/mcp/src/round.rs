//! Holds the calls of modern clients between one request and the next.

use std::collections::HashMap;
use std::sync::Arc;

use greenroom_protocol::{Json, Object};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::call_details::McpCallGuard;
use crate::error::ErrorStyle;
use crate::notification_filter::NotificationFilter;
use crate::outbox::Outbox;

/// One request of a call. A call that asks for input has several, and moves from each to the next.
pub struct Round {
    pub id: Json,
    pub outbox: Arc<Outbox>,
    pub filter: NotificationFilter,
    pub streams: bool,
    pub style: ErrorStyle,
    pub guard: McpCallGuard,
}

/// The request that resumes a call, with its `inputResponses`.
pub type Resumption = (Round, Object);

/// The calls on this node that wait for their clients to return with input. Each holds a place in
/// its server's `maxInFlight`, which bounds them.
#[derive(Default)]
pub struct SuspendedCalls(Mutex<HashMap<u128, oneshot::Sender<Resumption>>>);

impl SuspendedCalls {
    /// Suspends a call under a new number, and returns the receiver of the request that resumes it.
    pub fn suspend(&self) -> (u128, oneshot::Receiver<Resumption>) {
        let (number, (sender, receiver)) =
            (u128::from_be_bytes(greenroom_util::random()), oneshot::channel());
        self.0.lock().insert(number, sender);
        (number, receiver)
    }

    /// Removes a suspended call, and returns the sender that resumes it.
    pub fn remove(&self, number: u128) -> Option<oneshot::Sender<Resumption>> {
        self.0.lock().remove(&number)
    }
}
