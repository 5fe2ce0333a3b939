//! Collects every node's summary into an overview of the cluster.

use std::collections::BTreeSet;

use greenroom_api::{ClusterReport, NodeSummary};

use super::query::{NodeQuery, NodeReply};
use super::transport::send_to_each;
use crate::service::AdminService;

/// Asks each node for its summary. A node that gives none is listed as not reachable.
pub async fn overview(service: &AdminService) -> ClusterReport {
    let replies = send_to_each(service, service.members(), &NodeQuery::Summary).await;
    let nodes = replies.into_iter().map(|(id, reply)| NodeSummary {
        id: id.to_string(),
        ..reply.ok().and_then(decode).unwrap_or_default()
    });
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by(|a, b| a.id.cmp(&b.id));
    let hashes: BTreeSet<_> = nodes.iter().filter_map(|node| node.config_hash.as_ref()).collect();
    ClusterReport {
        configs_differ: hashes.len() > 1,
        state_lost_at: nodes.iter().filter_map(|node| node.state_lost_at).max(),
        nodes,
        node: service.cluster().map(|cluster| cluster.id.to_string()),
        outage: service.outage(),
    }
}

fn decode(reply: NodeReply) -> Option<NodeSummary> {
    serde_json::from_value(reply.body.into()).ok().filter(|_| reply.status == 200)
}
