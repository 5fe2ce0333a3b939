//! Carries a query to a node, and its reply back.

use std::time::Duration;

use futures_util::future::join_all;
use greenroom_cluster::NodeId;
use greenroom_net::tunnel::Stream;

use super::execute::execute;
use super::query::{NodeQuery, NodeReply};
use crate::error::AdminError;
use crate::service::AdminService;

/// The timeout of a read is short, since nodes answer from memory.
pub const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Sends the query to a node, or executes it if that is this node. An error means that no reply came.
pub async fn send(
    service: &AdminService,
    node: &NodeId,
    query: &NodeQuery,
    timeout: Duration,
) -> Result<NodeReply, AdminError> {
    let Some(cluster) = service.cluster().filter(|cluster| cluster.id != *node) else {
        return Ok(execute(service, query.clone()).await);
    };
    let exchange = async {
        let mut stream = cluster.call(node, query).await?;
        stream.rx.recv(MAX_REPLY_BYTES).await
    };
    let reply = tokio::time::timeout(timeout, exchange).await.ok().and_then(Result::ok);
    reply.ok_or_else(|| AdminError::NodeUnreachable(node.clone()))
}

/// Sends a read to the nodes concurrently, so that one timeout covers them all.
pub async fn send_to_each(
    service: &AdminService,
    nodes: Vec<NodeId>,
    query: &NodeQuery,
) -> Vec<(NodeId, Result<NodeReply, AdminError>)> {
    let replies = nodes.into_iter().map(async |node| {
        let reply = send(service, &node, query, READ_TIMEOUT).await;
        (node, reply)
    });
    join_all(replies).await
}

/// Answers another node's query. A command is carried out to its end, even if that node goes away.
pub async fn serve(service: &AdminService, query: NodeQuery, mut stream: Stream) {
    let _ = stream.tx.send(&execute(service, query).await).await;
}
