//! What one node tells all the others. News is lost in an outage, so nothing may rest on it alone
//! that must outlast one.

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

const QUEUED_BYTES: usize = 16 << 20;
/// A node that takes longer is frozen, and will read the news when it wakes.
const RECEIPT_TIMEOUT: Duration = Duration::from_millis(500);

/// A kind of event that a node publishes to the others.
pub trait Topic: Serialize + DeserializeOwned {
    /// The event's name on the wire. Nodes of different releases must agree on it.
    const NAME: &str;
}

type Handler = Box<dyn Fn(&NodeId, &Json) + Send + Sync>;

type Letter = (Option<NodeId>, Payload);

pub(super) struct EventBus {
    outgoing: queue::Sender<Letter>,
    unsent: Mutex<Option<queue::Receiver<Letter>>>,
    handlers: RwLock<Vec<(&'static str, Handler)>>,
    receipts: Mutex<HashMap<u64, Arc<Semaphore>>>,
}

impl Default for EventBus {
    fn default() -> Self {
        let (outgoing, unsent) = queue::bounded(QUEUED_BYTES);
        Self {
            outgoing,
            unsent: Mutex::new(Some(unsent)),
            handlers: RwLock::default(),
            receipts: Mutex::default(),
        }
    }
}

impl EventBus {
    pub fn note_receipt(&self, receipt: u64) {
        if let Some(count) = self.receipts.lock().get(&receipt) {
            count.add_permits(1);
        }
    }

    /// Posts in the background, in order. With no node, to all.
    pub fn send(&self, to: Option<NodeId>, payload: Payload) {
        let size = if let Payload::News { news, .. } = &payload { news.text().len() } else { 0 };
        self.outgoing.send((to, payload), size);
    }
}

struct Awaited<'a>(&'a EventBus, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.receipts.lock().remove(&self.1);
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
        self.events.send(to, Payload::News { news: tagged::encode(T::NAME, event), receipt: None });
    }

    /// Returns once every other node has acted on it, so that a client's next request finds it done.
    pub async fn publish_acked<T: Topic>(&self, event: &T) {
        let (receipt, count) = (fastrand::u64(..), Arc::new(Semaphore::new(0)));
        self.events.receipts.lock().insert(receipt, count.clone());
        let _awaited = Awaited(&self.events, receipt);
        let payload =
            Payload::News { news: tagged::encode(T::NAME, event), receipt: Some(receipt) };
        if let Ok(hearers) = self.send(EVERYONE, payload, &[]).await {
            let others = hearers.saturating_sub(1) as u32;
            let _ = timeout(RECEIPT_TIMEOUT, count.acquire_many(others)).await;
        }
    }

    pub(super) async fn send_events(&self) {
        let Some(mut unsent) = self.events.unsent.lock().take() else { return };
        while let Some((to, payload)) = unsent.recv().await {
            let _ = self.send(to.as_deref().unwrap_or(EVERYONE), payload, &[]).await;
        }
    }

    pub(super) fn receive_event(&self, from: NodeId, news: &Json, receipt: Option<u64>) {
        if let Some((name, event)) = tagged::decode(news) {
            let handlers = self.events.handlers.read();
            handlers
                .iter()
                .filter(|(topic, _)| *topic == name)
                .for_each(|(_, handle)| handle(&from, &event));
        }
        if let Some(receipt) = receipt {
            self.events.send(Some(from), Payload::Receipt(receipt));
        }
    }
}
