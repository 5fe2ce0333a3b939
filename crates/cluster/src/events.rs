//! Publishes events to the other nodes. Events are lost in an outage, so nothing that must outlast one
//! may rest on them alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use greenroom_net::queue;
use greenroom_protocol::Json;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::envelope::{EVERYONE, Payload};
use super::{Cluster, NodeId, tagged};

const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long acknowledgements are waited for. A node that takes longer is frozen, and will read the
/// event when it wakes.
const ACK_TIMEOUT: Duration = Duration::from_millis(500);

/// A kind of event that a node publishes to the others.
pub trait Topic: Serialize + DeserializeOwned {
    /// The event's name on the wire. Nodes of different releases must agree on it.
    const NAME: &str;
}

type Handler = Box<dyn Fn(&NodeId, &Json) + Send + Sync>;

type Outgoing = (Option<NodeId>, Payload);

/// Holds the handlers of events, the queue of those to send, and the acknowledgements that are awaited.
pub(super) struct EventBus {
    outgoing: queue::Sender<Outgoing>,
    unsent: Mutex<Option<queue::Receiver<Outgoing>>>,
    handlers: RwLock<Vec<(&'static str, Handler)>>,
    acks: Mutex<HashMap<u64, Arc<Semaphore>>>,
}

impl Default for EventBus {
    fn default() -> Self {
        let (outgoing, unsent) = queue::bounded(MAX_QUEUED_BYTES);
        Self {
            outgoing,
            unsent: Mutex::new(Some(unsent)),
            handlers: RwLock::default(),
            acks: Mutex::default(),
        }
    }
}

impl EventBus {
    /// Counts one node's acknowledgement of an event.
    pub fn note_ack(&self, ack_id: u64) {
        if let Some(count) = self.acks.lock().get(&ack_id) {
            count.add_permits(1);
        }
    }

    /// Queues a payload for one node, or with None for all. Payloads are sent in order, in the
    /// background.
    pub fn send(&self, to: Option<NodeId>, payload: Payload) {
        let size = if let Payload::Event { event, .. } = &payload { event.text().len() } else { 0 };
        self.outgoing.send((to, payload), size);
    }
}

struct AckGuard<'a>(&'a EventBus, u64);

impl Drop for AckGuard<'_> {
    fn drop(&mut self) {
        self.0.acks.lock().remove(&self.1);
    }
}

impl Cluster {
    /// Registers a handler for the other nodes' events of this topic. It runs on the thread that holds
    /// the connection to Redis, in the order in which each node published, so it must not block.
    pub fn subscribe<T: Topic>(&self, handler: impl Fn(&NodeId, T) + Send + Sync + 'static) {
        let decode = move |from: &NodeId, event: &Json| {
            event.decode().into_iter().for_each(|it| handler(from, it))
        };
        self.events.handlers.write().push((T::NAME, Box::new(decode)));
    }

    /// Tells one node, or with None all the others. It never waits, and may be called on any thread.
    pub fn publish<T: Topic>(&self, to: Option<NodeId>, event: &T) {
        self.events
            .send(to, Payload::Event { event: tagged::encode(T::NAME, event), ack_id: None });
    }

    /// Tells all the other nodes, and returns once they have acted on it, so that a client's next
    /// request finds it done.
    pub async fn publish_acked<T: Topic>(&self, event: &T) {
        let (ack_id, count) = (fastrand::u64(..), Arc::new(Semaphore::new(0)));
        self.events.acks.lock().insert(ack_id, count.clone());
        let _guard = AckGuard(&self.events, ack_id);
        let payload =
            Payload::Event { event: tagged::encode(T::NAME, event), ack_id: Some(ack_id) };
        if let Ok(receivers) = self.send(EVERYONE, payload, &[]).await {
            let others = receivers.saturating_sub(1) as u32;
            let _ = timeout(ACK_TIMEOUT, count.acquire_many(others)).await;
        }
    }

    /// Sends the queued payloads, for as long as the node runs.
    pub(super) async fn send_events(&self) {
        let Some(mut unsent) = self.events.unsent.lock().take() else { return };
        while let Some((to, payload)) = unsent.recv().await {
            let _ = self.send(to.as_deref().unwrap_or(EVERYONE), payload, &[]).await;
        }
    }

    /// Passes an event to its topic's handlers, and acknowledges it if that was asked for.
    pub(super) fn receive_event(&self, from: NodeId, event: &Json, ack_id: Option<u64>) {
        if let Some((name, message)) = tagged::decode(event) {
            let handlers = self.events.handlers.read();
            handlers
                .iter()
                .filter(|(topic, _)| *topic == name)
                .for_each(|(_, handle)| handle(&from, &message));
        }
        if let Some(ack_id) = ack_id {
            self.events.send(Some(from), Payload::Ack(ack_id));
        }
    }
}
