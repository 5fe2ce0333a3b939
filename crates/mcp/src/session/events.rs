//! Defines what one node tells the others about a client.

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use greenroom_actors::Logs;
use greenroom_cluster::{NodeId, Topic};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use greenroom_storage::Claimant;
use serde::{Deserialize, Serialize};

use super::token::SessionToken;
use crate::peers::Peers;

/// Says what a claim is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimKind {
    Task,
    Elicitation,
}

/// Names a session, with enough for a node that has not met it to take it in.
#[derive(Serialize, Deserialize)]
pub struct SessionRef {
    pub principal: Arc<str>,
    #[serde(rename = "ticket")]
    pub token: SessionToken,
    pub route: Option<Arc<str>>,
}

/// Something that has happened to a client on one node, and that others must know.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SessionEvent {
    /// The sender now has the standalone stream. `resumed` is the stream and the message of the
    /// client's `Last-Event-ID`.
    StreamOpened {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        resumed: Option<(u64, u64)>,
    },
    /// Asks which node has the standalone stream.
    #[serde(rename = "streamWanted")]
    FindStream { nonce: u128 },
    /// The sender has the standalone stream.
    #[serde(rename = "streamHere")]
    StreamLocated { nonce: u128, is_read: bool },
    /// Carries a message for the standalone stream, which the receiver is thought to have.
    #[serde(rename = "pushed")]
    Deliver { nonce: u128, message: Json },
    /// Carries the notice of a changed list, of which several nodes may have one waiting.
    #[serde(rename = "reminded")]
    DeliverOnce { nonce: u128, message: Json },
    /// Carries a server's message from a node that does not know the session, and so could not
    /// check its route.
    #[serde(rename = "offered")]
    DeliverIfRouted { nonce: u128, server: Arc<str>, message: Json },
    /// The client has cancelled a request that the sender does not have.
    Cancel { nonce: u128, id: Json },
    /// The client has set its log level.
    Level {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        logs: Logs,
    },
    /// The sender holds these subscriptions of the session.
    Subscribed {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        uris: Vec<ByteString>,
    },
    /// The client has ended this subscription.
    Unsubscribed { nonce: u128, uri: ByteString },
    /// The client's roots have changed, which its instances on every node must be told.
    RootsChanged {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        params: Object,
    },
    /// These lists have changed, each so long ago.
    ListsChanged(Vec<(ListChange, Duration)>),
    /// A server has given the principal these links.
    Linked { principal: Arc<str>, server: Arc<str>, uris: Vec<ByteString> },
    /// A task or an elicitation has a new owner.
    Claimed {
        #[serde(rename = "what")]
        kind: ClaimKind,
        server: Arc<str>,
        id: ByteString,
        by: Claimant,
        sole: bool,
        /// The owner's session, so that the node with the instance can keep its messages until the
        /// stream opens.
        #[serde(rename = "who")]
        session_ref: Option<SessionRef>,
    },
}

impl Topic for SessionEvent {
    const NAME: &str = "clients";
}

impl SessionEvent {
    /// Sends the event to one node, or with None to all the others. It never waits.
    pub fn publish(self, peers: Peers, to: Option<NodeId>) {
        peers.publish(to, &self);
    }

    /// Sends the event to all other nodes, and returns once they have acted on it.
    pub async fn publish_acked(self, peers: Peers) {
        peers.publish_acked(&self).await;
    }
}

/// Says that a list of one server has changed.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ListChange {
    pub server: Arc<str>,
    pub kind: Kind,
    /// True if open sessions are told. Otherwise they keep the list that they have.
    pub announced: bool,
    /// The owner of the instance, or None if it is everyone's.
    pub principal: Option<Arc<str>>,
    pub session: Option<u128>,
}
