//! Describes the tunnel that leads to a server which another process runs.

use std::sync::Arc;

use greenroom_net::tunnel::Mux;
use greenroom_protocol::tunnel::Offer;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Attachment {
    pub mux: Mux,
    pub offer: Offer,
    /// Cancelled once the slot is empty, or another's.
    pub over: CancellationToken,
    /// The node of the cluster that `mux` leads to. None: it leads straight to `attach`.
    pub node: Option<Arc<str>>,
    /// A slot's later attachments have higher ranks.
    pub rank: u64,
}

impl Attachment {
    pub fn of_node(node: Arc<str>, mux: Mux, offer: Offer) -> Self {
        Self { mux, offer, over: CancellationToken::new(), node: Some(node), rank: 0 }
    }
}
