//! Takes a message to a session's standalone stream, on whichever node that is.
//!
//! A node that opens the stream first has every other stop sending, and the last holder hand over
//! what was not read. Only then does it say where the stream is, so nothing overtakes that backlog.

use std::sync::Arc;

use greenroom_cluster::NodeId;
use greenroom_protocol::Json;
use parking_lot::Mutex;

use super::events::{SessionEvent, SessionRef};
use crate::outbox::Outbox;
use crate::peers::Peers;

/// Sends messages to a session's standalone stream, on any node. It holds no reference to the
/// session, which can still expire.
#[derive(Clone)]
pub struct StreamRouter {
    standalone: Arc<Outbox>,
    /// What is known of the stream's location. It is None if the stream can be on no other node.
    shared: Option<Arc<ClusterRoute>>,
}

struct ClusterRoute {
    peers: Peers,
    nonce: u128,
    location: Mutex<StreamLocation>,
    /// Holds messages until the stream's location is known.
    backlog: Arc<Outbox>,
}

#[derive(PartialEq)]
enum StreamLocation {
    Unknown,
    StreamHeader,
    /// This node has the stream. It is not `announced` if it was opened in an outage.
    Here {
        announced: bool,
    },
    At {
        node: NodeId,
        is_read: bool,
    },
}

impl StreamLocation {
    fn is_this_node(&self) -> bool {
        matches!(self, Self::StreamHeader | Self::Here { .. })
    }
}

impl ClusterRoute {
    fn send(&self, node: &NodeId, message: Json) {
        SessionEvent::Deliver { nonce: self.nonce, message }
            .publish(self.peers, Some(node.clone()));
    }

    fn request_location(&self) {
        SessionEvent::FindStream { nonce: self.nonce }.publish(self.peers, None);
    }
}

impl StreamRouter {
    /// Makes the router of the session with this nonce.
    pub(super) fn new(standalone: Arc<Outbox>, peers: Peers, nonce: u128) -> Self {
        let shared = peers.is_cluster().then(|| {
            let (location, backlog) = (
                Mutex::new(StreamLocation::Unknown),
                Outbox::standalone(standalone.owner().clone()),
            );
            Arc::new(ClusterRoute { peers, nonce, location, backlog })
        });
        Self { standalone, shared }
    }

    /// Returns the other nodes that serve this session too.
    pub fn peers(&self) -> Peers {
        self.shared.as_ref().map_or(Peers::NONE, |shared| shared.peers)
    }

    /// Returns true if other nodes may serve this session too.
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Returns true if the stream is on this node, or was last.
    pub fn holds(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.location.lock().is_this_node())
    }

    /// Returns true if the stream is known to be on another node.
    pub fn is_elsewhere(&self) -> bool {
        self.shared
            .as_ref()
            .is_some_and(|it| matches!(*it.location.lock(), StreamLocation::At { .. }))
    }

    /// Returns true if the client has the stream open, as far as this node has heard.
    pub fn is_read(&self) -> bool {
        self.standalone.has_reader() || self.reader().is_some()
    }

    fn reader(&self) -> Option<NodeId> {
        match &*self.shared.as_ref()?.location.lock() {
            StreamLocation::At { node, is_read: true } => Some(node.clone()),
            _ => None,
        }
    }

    /// Asks which other node has the stream open now.
    pub async fn find_reader(&self) -> Option<NodeId> {
        let shared = self.shared.as_ref().filter(|_| !self.holds())?;
        SessionEvent::FindStream { nonce: shared.nonce }.publish_acked(shared.peers).await;
        self.reader().filter(|node| shared.peers.contains(node))
    }

    /// Sends a message to the stream, and returns false if it was dropped.
    pub fn push(&self, message: Json) -> bool {
        let Some(shared) = &self.shared else { return self.standalone.push(message) };
        let mut location = shared.location.lock();
        match &*location {
            StreamLocation::Here { .. } => self.standalone.push(message),
            StreamLocation::StreamHeader => shared.backlog.push(message),
            StreamLocation::At { node, .. } if shared.peers.contains(node) => {
                shared.send(node, message);
                true
            }
            StreamLocation::At { .. } | StreamLocation::Unknown => {
                *location = StreamLocation::Unknown;
                if shared.backlog.size() == 0 {
                    shared.request_location();
                }
                shared.backlog.push(message)
            }
        }
    }

    /// Makes this node the holder. `resumed` is from the client's `Last-Event-ID`.
    pub async fn open(&self, session_ref: SessionRef, resumed: Option<(u64, u64)>) {
        let Some(shared) = &self.shared else { return };
        *shared.location.lock() = StreamLocation::StreamHeader;
        let announced = !shared.peers.is_unsettled();
        SessionEvent::StreamOpened { session_ref, resumed }.publish_acked(shared.peers).await;
        let mut location = shared.location.lock();
        if *location == StreamLocation::StreamHeader {
            *location = StreamLocation::Here { announced };
            shared.backlog.take_back(None).into_iter().for_each(|it| _ = self.standalone.push(it));
            SessionEvent::StreamLocated { nonce: shared.nonce, is_read: true }
                .publish(shared.peers, None);
        }
    }

    /// Ends any stream here, and hands over what follows the message `after`.
    pub fn hand_over(&self, node: &NodeId, after: Option<u64>) {
        let Some(shared) = &self.shared else { return };
        let mut location = shared.location.lock();
        let held = std::mem::replace(&mut *location, StreamLocation::Unknown).is_this_node();
        for message in self.standalone.take_back(after) {
            match held {
                true => shared.send(node, message),
                false => SessionEvent::DeliverOnce { nonce: shared.nonce, message }
                    .publish(shared.peers, Some(node.clone())),
            }
        }
    }

    /// Tells a node that has asked that the stream is here, if it is.
    pub fn report_location(&self, requester: &NodeId) {
        let Some(shared) = &self.shared else { return };
        if matches!(*shared.location.lock(), StreamLocation::Here { .. }) {
            SessionEvent::StreamLocated {
                nonce: shared.nonce,
                is_read: self.standalone.has_reader(),
            }
            .publish(shared.peers, Some(requester.clone()));
        }
    }

    /// Notes that another node has the stream, and sends it the backlog.
    pub fn set_location(&self, node: &NodeId, is_read: bool) {
        let Some(shared) = &self.shared else { return };
        let mut location = shared.location.lock();
        if !location.is_this_node() {
            *location = StreamLocation::At { node: node.clone(), is_read };
            shared.backlog.take_back(None).into_iter().for_each(|it| shared.send(node, it));
        }
    }

    /// Takes a message that another node has sent here. If the sender was wrong, this node asks
    /// afresh, so that two cannot pass a message back and forth.
    pub fn receive(&self, message: Json) {
        let Some(shared) = &self.shared else { return };
        let mut location = shared.location.lock();
        if location.is_this_node() {
            self.standalone.push(message);
        } else {
            *location = StreamLocation::Unknown;
            drop(location);
            self.push(message);
        }
    }

    /// Asks again for the stream's location after an outage. Returns true if it is here, and has
    /// yet to be announced.
    pub fn recover(&self) -> bool {
        let Some(shared) = &self.shared else { return false };
        if shared.backlog.size() > 0 {
            shared.request_location();
        }
        *shared.location.lock() == StreamLocation::Here { announced: false }
            && self.standalone.has_reader()
    }
}
