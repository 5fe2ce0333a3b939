//! Finds the node that a request names.

use greenroom_cluster::NodeId;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::error::AdminError;
use crate::service::AdminService;

/// The query parameter that limits a request to one node.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NodeSelector {
    /// This limits the request to one node. Give its id, or the `host:port` that its id begins with.
    node: Option<String>,
}

impl NodeSelector {
    /// Returns the live node that the request names, or None if it names none.
    pub fn resolve(&self, service: &AdminService) -> Result<Option<NodeId>, AdminError> {
        let Some(wanted) = &self.node else { return Ok(None) };
        let mut nodes = service.members();
        nodes.retain(|id| **id == **wanted || id.rsplit_once('/').is_some_and(|it| it.0 == wanted));
        match (nodes.pop(), service.outage()) {
            (Some(node), _) if nodes.is_empty() => Ok(Some(node)),
            (Some(_), _) => Err(AdminError::AmbiguousNode(wanted.clone())),
            (None, Some(outage)) => Err(AdminError::PeersUnreachable(outage)),
            (None, None) => Err(AdminError::UnknownNode(wanted.clone())),
        }
    }
}
