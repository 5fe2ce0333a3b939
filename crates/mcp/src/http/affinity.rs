//! Decides which messages from a client concern another node of a cluster.

use greenroom_cluster::NodeId;
use greenroom_protocol::jsonrpc::Message;
use greenroom_protocol::{Json, Object};

use crate::error::McpError;
use crate::http_context::HttpContext;
use crate::legacy::ParsedMessage;
use crate::peers::Peers;
use crate::session::{Session, SessionEvent};
use crate::{dispatch, forward, request_state};

/// Returns the other node that should serve a request. It fails if that is the only node that
/// could, and it is gone.
pub(super) async fn owner_of(
    http: &HttpContext,
    session: Option<&Session>,
    method: &str,
    params: &Object,
) -> Result<Option<NodeId>, McpError> {
    let peers = http.forwarding_peers();
    if let Some(node) = request_state::suspended_at(http, method, params) {
        return peers.find(|each| *each == node, McpError::NodeGone);
    }
    let node = match method {
        "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
            dispatch::node_of_task(http, params).await
        }
        // The node with the standalone stream holds a subscription, so that both last equally long.
        "resources/subscribe" => match session {
            Some(session) => session.router.find_reader().await,
            None => None,
        },
        _ => None,
    };
    Ok(node.filter(|node| peers.contains(node)))
}

/// Returns false, cheaply, for a request that any node can serve.
pub(super) fn may_belong_elsewhere(method: &str, params: &Object) -> bool {
    method.starts_with("tasks/")
        || method == "resources/subscribe"
        || params.get("requestState").is_some()
}

/// Takes answers to the nodes that asked, and cancellations to those that may have the call.
pub(super) async fn broadcast(
    peers: Peers,
    session: &Session,
    messages: &[ParsedMessage],
) -> Result<(), McpError> {
    let mut broadcast = Ok(());
    for message in messages.iter().flatten() {
        match message {
            Message::Response { id, outcome: Some(outcome) } => {
                broadcast = broadcast.and(forward::answer(peers, session.nonce, id, outcome).await);
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let id = params.get("requestId").filter(|id| Json::is_identifier(id));
                if let Some(id) = id.filter(|id| !session.has_call(id)) {
                    SessionEvent::Cancel { nonce: session.nonce, id: id.clone() }
                        .publish_acked(peers)
                        .await;
                }
            }
            _ => {}
        }
    }
    // The other messages of a batch are served whatever became of its answers.
    if messages.len() == 1 { broadcast } else { Ok(()) }
}
