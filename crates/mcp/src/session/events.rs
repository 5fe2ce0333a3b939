//! TODO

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

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimKind {
    Task,
    Elicitation,
}

/// Enough for a node that has not met the session to take it in.
#[derive(Serialize, Deserialize)]
pub struct SessionRef {
    pub principal: Arc<str>,
    #[serde(rename = "ticket")]
    pub token: SessionToken,
    pub route: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SessionEvent {
    /// `resumed` is the stream and the message of the client's `Last-Event-ID`.
    StreamOpened {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        resumed: Option<(u64, u64)>,
    },
    #[serde(rename = "streamWanted")]
    FindStream {
        nonce: u128,
    },
    #[serde(rename = "streamHere")]
    StreamLocated {
        nonce: u128,
        is_read: bool,
    },
    /// For the standing stream, which the hearer is thought to hold.
    #[serde(rename = "pushed")]
    Deliver {
        nonce: u128,
        message: Json,
    },
    /// The same for a changed list, of which several nodes may have a notice waiting.
    #[serde(rename = "reminded")]
    DeliverOnce {
        nonce: u128,
        message: Json,
    },
    /// The same from a server, by a node that does not know the session.
    #[serde(rename = "offered")]
    DeliverIfRouted {
        nonce: u128,
        server: Arc<str>,
        message: Json,
    },
    Cancel {
        nonce: u128,
        id: Json,
    },
    Level {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        logs: Logs,
    },
    /// The sender holds them.
    Subscribed {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        uris: Vec<ByteString>,
    },
    Unsubscribed {
        nonce: u128,
        uri: ByteString,
    },
    RootsChanged {
        #[serde(rename = "who")]
        session_ref: SessionRef,
        params: Object,
    },
    /// Each with how long ago it was.
    ListsChanged(Vec<(ListChange, Duration)>),
    Linked {
        principal: Arc<str>,
        server: Arc<str>,
        uris: Vec<ByteString>,
    },
    Claimed {
        #[serde(rename = "what")]
        kind: ClaimKind,
        server: Arc<str>,
        id: ByteString,
        by: Claimant,
        sole: bool,
        /// So that the node with the instance can keep its news until the stream opens.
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

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ListChange {
    pub server: Arc<str>,
    pub kind: Kind,
    /// If not, open sessions keep the list that they have.
    pub announced: bool,
    /// Whose instance it is, unless it is everyone's.
    pub principal: Option<Arc<str>>,
    pub session: Option<u128>,
}
