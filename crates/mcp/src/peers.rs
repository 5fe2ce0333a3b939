//! Hides whether this node is part of a cluster.

use greenroom_actors::{Backend, Caller};
use greenroom_cluster::{Cluster, NodeId, Rpc, Topic};
use greenroom_net::tunnel::Stream;
use greenroom_storage::{OnOutage, StoreError};

use crate::error::McpError;

/// The bit that is set in an id with a node's tag. The tag is in the 24 bits below it.
const TAGGED: u64 = 1 << 52;
const UNTAGGED_BITS: u32 = 28;

/// The other nodes of the gateway. For a single node there are none, and nothing here does anything.
#[derive(Clone, Copy)]
pub struct Peers(Option<&'static Cluster>);

impl Peers {
    /// The peers of a single node, and of a request or a session that must stay on this one.
    pub const NONE: Self = Self(None);

    /// Makes the peers of a node that is in this cluster, or in none.
    pub fn new(cluster: Option<&'static Cluster>) -> Self {
        Self(cluster)
    }

    /// Returns true if there can be other nodes, even if none is live now.
    pub fn is_cluster(self) -> bool {
        self.0.is_some()
    }

    /// Returns this node's id in the cluster.
    pub fn local_id(self) -> Option<&'static NodeId> {
        self.0.map(|cluster| &cluster.id)
    }

    /// Returns the other live nodes.
    pub fn all(self) -> Vec<NodeId> {
        self.0.map(Cluster::peers).unwrap_or_default()
    }

    /// Returns true if this is another node, and it is live.
    pub fn contains(self, node: &NodeId) -> bool {
        self.0.is_some_and(|cluster| cluster.is_peer(node))
    }

    /// Returns the other node that `matches`, or None if the request is this node's to serve.
    /// `gone` is the error if there is no such node any more.
    pub fn find(
        self,
        matches: impl Fn(&NodeId) -> bool,
        gone: McpError,
    ) -> Result<Option<NodeId>, McpError> {
        if self.local_id().is_none_or(&matches) {
            return Ok(None);
        }
        self.all().into_iter().find(matches).map(Some).ok_or_else(|| self.outage_or(gone))
    }

    /// Returns `gone`, unless Redis is or has just been unavailable. Nobody can tell then whether a node is gone.
    pub fn outage_or(self, gone: McpError) -> McpError {
        if self.is_unsettled() { McpError::Outage } else { gone }
    }

    /// Returns true if a missing node may only have yet to come back from an outage.
    pub fn is_unsettled(self) -> bool {
        self.0.is_some_and(Cluster::is_unsettled)
    }

    /// Returns true while Redis is unavailable.
    pub fn has_outage(self) -> bool {
        self.0.is_some_and(|cluster| cluster.outage().is_some())
    }

    /// Returns true if the config says to refuse requests while Redis is unavailable.
    pub fn refuses_in_outage(self) -> bool {
        self.0.is_some_and(|cluster| cluster.on_outage == OnOutage::Refuse)
    }

    /// Returns true while requests are being refused because Redis is unavailable.
    pub fn is_refusing(self) -> bool {
        self.0.is_some_and(Cluster::is_refusing)
    }

    /// Fails if only Redis could say where the caller's instance of a server is, and it is unavailable.
    pub fn check_reachable(self, backend: &Backend, caller: &Caller) -> Result<(), McpError> {
        self.0
            .map_or(Ok(()), |cluster| cluster.check_reachable(backend, caller))
            .map_err(|_| McpError::Outage)
    }

    /// Sends an event to one node, or with None to all the others. It never waits.
    pub fn publish(self, to: Option<NodeId>, event: &impl Topic) {
        if let Some(cluster) = self.0 {
            cluster.publish(to, event);
        }
    }

    /// Sends an event to all other nodes, and returns once they have acted on it.
    pub async fn publish_acked(self, event: &impl Topic) {
        if let Some(cluster) = self.0 {
            cluster.publish_acked(event).await;
        }
    }

    /// Sends a request to a node, and returns the stream of its reply. None means that the node has not begun on it.
    pub async fn call(self, node: &NodeId, request: &impl Rpc) -> Option<Stream> {
        self.0?.call(node, request).await.ok()
    }

    /// Has all replicated state synced shortly.
    pub fn sync_soon(self) {
        self.0.into_iter().for_each(Cluster::sync_soon);
    }

    /// Tells the other nodes that a slot on this one has been filled or left.
    pub fn slots_changed(self) {
        self.0.into_iter().for_each(Cluster::slots_changed);
    }

    /// Returns the time at which Redis's present state began.
    pub fn redis_began(self) -> Option<u64> {
        self.0?.redis.created_at()
    }

    /// Checks now whether Redis has lost its state, so that `Records::lost_at` is current.
    pub async fn check_for_loss(self) -> Result<(), StoreError> {
        if let Some(cluster) = self.0 {
            cluster.redis.recheck().await?;
        }
        Ok(())
    }

    /// Runs a task that other nodes may need. In a cluster its thread outlasts the workers in a shutdown.
    pub fn spawn<F: Future + 'static>(self, task: impl FnOnce() -> F + Send + 'static) {
        match self.0 {
            Some(cluster) => cluster.run(task),
            None => drop(actix::spawn(task())),
        }
    }

    /// Returns a random id for a stream or a request to a client, which has this node's tag in a cluster.
    /// It is small enough for JavaScript, and unlike any id from before a restart.
    pub fn random_id(self) -> u64 {
        let random = u64::from_be_bytes(greenroom_util::random());
        self.local_id().map_or(random >> 12, |node| {
            TAGGED | tag_of(node) << UNTAGGED_BITS | random >> (64 - UNTAGGED_BITS)
        })
    }
}

/// Returns a node's tag, which is the random end of its id.
pub fn tag_of(node: &str) -> u64 {
    node.rsplit_once('/').and_then(|(_, tag)| u64::from_str_radix(tag, 16).ok()).unwrap_or(0)
}

/// Returns the tag of the node that made an id with [`Peers::random_id`].
pub fn tag_in(number: u64) -> Option<u64> {
    (TAGGED..TAGGED << 1).contains(&number).then(|| (number - TAGGED) >> UNTAGGED_BITS)
}
