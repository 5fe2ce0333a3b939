//! Takes a message to a session's standing stream, on whichever node that is.
//!
//! A node that opens the stream first has every other stop sending, and the last holder hand over
//! what was not read. Only then does it say where the stream is, so nothing overtakes that backlog.

use std::sync::Arc;

use greenroom_cluster::{Cluster, NodeId};
use greenroom_protocol::Json;
use parking_lot::Mutex;

use crate::nodes::{Who, Word};
use crate::outbox::Outbox;

/// It does not keep its session from falling idle.
#[derive(Clone)]
pub struct Courier {
    standing: Arc<Outbox>,
    /// None if the stream can be nowhere else.
    shared: Option<Arc<Shared>>,
}

struct Shared {
    cluster: &'static Cluster,
    nonce: u128,
    holder: Mutex<Holder>,
    /// Until the holder is known.
    waiting: Arc<Outbox>,
}

#[derive(PartialEq)]
enum Holder {
    Unknown,
    Opening,
    /// It is not `announced` if the stream was opened in an outage.
    Here {
        announced: bool,
    },
    At {
        node: NodeId,
        is_read: bool,
    },
}

impl Holder {
    fn is_this_node(&self) -> bool {
        matches!(self, Self::Opening | Self::Here { .. })
    }
}

impl Shared {
    fn send(&self, node: &NodeId, message: Json) {
        Word::Pushed { nonce: self.nonce, message }.tell(self.cluster, Some(node.clone()));
    }

    fn ask(&self) {
        Word::StreamWanted { nonce: self.nonce }.tell(self.cluster, None);
    }
}

impl Courier {
    pub(super) fn new(
        standing: Arc<Outbox>,
        cluster: Option<&'static Cluster>,
        nonce: u128,
    ) -> Self {
        let shared = cluster.map(|cluster| {
            let (holder, waiting) = (Mutex::new(Holder::Unknown), Outbox::standing());
            Arc::new(Shared { cluster, nonce, holder, waiting })
        });
        Self { standing, shared }
    }

    /// The cluster, if its other nodes serve this session too.
    pub fn cluster(&self) -> Option<&'static Cluster> {
        self.shared.as_ref().map(|shared| shared.cluster)
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Whether the stream is on this node, or was last.
    pub fn holds(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.holder.lock().is_this_node())
    }

    pub fn is_elsewhere(&self) -> bool {
        self.shared.as_ref().is_some_and(|it| matches!(*it.holder.lock(), Holder::At { .. }))
    }

    /// As far as this node has heard.
    pub fn is_read(&self) -> bool {
        self.standing.has_reader() || self.reader().is_some()
    }

    fn reader(&self) -> Option<NodeId> {
        match &*self.shared.as_ref()?.holder.lock() {
            Holder::At { node, is_read: true } => Some(node.clone()),
            _ => None,
        }
    }

    /// Asks which other node has the stream open now.
    pub async fn find_reader(&self) -> Option<NodeId> {
        let shared = self.shared.as_ref().filter(|_| !self.holds())?;
        Word::StreamWanted { nonce: shared.nonce }.announce(shared.cluster).await;
        self.reader().filter(|node| shared.cluster.is_peer(node))
    }

    /// False if the message was dropped.
    pub fn push(&self, message: Json) -> bool {
        let Some(shared) = &self.shared else { return self.standing.push(message) };
        let mut holder = shared.holder.lock();
        match &*holder {
            Holder::Here { .. } => self.standing.push(message),
            Holder::Opening => shared.waiting.push(message),
            Holder::At { node, .. } if shared.cluster.is_peer(node) => {
                shared.send(node, message);
                true
            }
            Holder::At { .. } | Holder::Unknown => {
                *holder = Holder::Unknown;
                if shared.waiting.size() == 0 {
                    shared.ask();
                }
                shared.waiting.push(message)
            }
        }
    }

    /// Makes this node the holder. `resumed` is from the client's `Last-Event-ID`.
    pub async fn open(&self, who: Who, resumed: Option<(u64, u64)>) {
        let Some(shared) = &self.shared else { return };
        *shared.holder.lock() = Holder::Opening;
        let announced = !shared.cluster.is_unsettled();
        Word::StreamOpened { who, resumed }.announce(shared.cluster).await;
        let mut holder = shared.holder.lock();
        if *holder == Holder::Opening {
            *holder = Holder::Here { announced };
            shared.waiting.take_back(None).into_iter().for_each(|it| _ = self.standing.push(it));
            Word::StreamHere { nonce: shared.nonce, is_read: true }.tell(shared.cluster, None);
        }
    }

    /// Ends any stream here, and hands over what follows the message `after`.
    pub fn yield_to(&self, node: &NodeId, after: Option<u64>) {
        let Some(shared) = &self.shared else { return };
        let mut holder = shared.holder.lock();
        let held = std::mem::replace(&mut *holder, Holder::Unknown).is_this_node();
        for message in self.standing.take_back(after) {
            match held {
                true => shared.send(node, message),
                false => Word::Reminded { nonce: shared.nonce, message }
                    .tell(shared.cluster, Some(node.clone())),
            }
        }
    }

    pub fn own_up(&self, asker: &NodeId) {
        let Some(shared) = &self.shared else { return };
        if matches!(*shared.holder.lock(), Holder::Here { .. }) {
            Word::StreamHere { nonce: shared.nonce, is_read: self.standing.has_reader() }
                .tell(shared.cluster, Some(asker.clone()));
        }
    }

    pub fn learn(&self, node: &NodeId, is_read: bool) {
        let Some(shared) = &self.shared else { return };
        let mut holder = shared.holder.lock();
        if !holder.is_this_node() {
            *holder = Holder::At { node: node.clone(), is_read };
            shared.waiting.take_back(None).into_iter().for_each(|it| shared.send(node, it));
        }
    }

    /// If the sender was wrong, this node asks afresh, so that two cannot pass a message back and forth.
    pub fn receive(&self, message: Json) {
        let Some(shared) = &self.shared else { return };
        let mut holder = shared.holder.lock();
        if holder.is_this_node() {
            self.standing.push(message);
        } else {
            *holder = Holder::Unknown;
            drop(holder);
            self.push(message);
        }
    }

    /// After an outage. True if the stream has yet to be announced.
    pub fn recover(&self) -> bool {
        let Some(shared) = &self.shared else { return false };
        if shared.waiting.size() > 0 {
            shared.ask();
        }
        *shared.holder.lock() == Holder::Here { announced: false } && self.standing.has_reader()
    }
}
