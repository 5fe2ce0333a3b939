//! Queues the events of a call for the adapter that passes them on.

use std::sync::Arc;

use greenroom_actors::{Event, Sink};
use greenroom_net::queue;

/// How far a server's events may run ahead of the task that passes them on.
const MAX_EVENT_BYTES: usize = 8 << 20;

/// Gathers a call's events, each with the position of its server: a call may go to several.
pub struct Inbox(Arc<queue::Sender<(Option<usize>, Event)>>);

/// The receiving end of an [`Inbox`]. An event of the gateway's own has no server.
pub type EventReceiver = queue::Receiver<(Option<usize>, Event)>;

impl Inbox {
    /// Makes an inbox, and the receiver of its events.
    pub fn new() -> (Self, EventReceiver) {
        let (sender, receiver) = queue::bounded(MAX_EVENT_BYTES);
        (Self(sender.into()), receiver)
    }

    /// Returns the sink for the events of the server at this position.
    pub fn sink(&self, server: usize) -> Sink {
        let sender = self.0.clone();
        Arc::new(move |event: Event| {
            let size = event.size();
            sender.send((Some(server), event), size);
        })
    }

    /// Queues an event of the gateway's own.
    pub fn send(&self, event: Event) {
        let size = event.size();
        self.0.send((None, event), size);
    }
}
