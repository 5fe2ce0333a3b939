//! Describes the tunnel that leads to a server which another process runs.

use std::sync::Arc;

use greenroom_net::tunnel::Mux;
use greenroom_protocol::tunnel::Offer;
use tokio_util::sync::CancellationToken;

/// A tunnel to the process that runs a server.
#[derive(Clone)]
pub struct Attachment {
    pub mux: Mux,
    pub offer: Offer,
    /// This token is cancelled once the slot is emptied or filled by another process.
    pub over: CancellationToken,
    /// The cluster node that `mux` leads to, or `None` if it leads straight to `greenroom attach`.
    pub node: Option<Arc<str>>,
    /// A slot's later attachments have higher ranks.
    pub rank: u64,
}

impl Attachment {
    /// Makes an attachment that leads through another node of the cluster.
    pub fn of_node(node: Arc<str>, mux: Mux, offer: Offer) -> Self {
        Self { mux, offer, over: CancellationToken::new(), node: Some(node), rank: 0 }
    }
}
