//! What the nodes of a cluster do for each other's clients.
//!
//! A request whose state is on another node is [`carry`]ed there. Everything else is a [`Word`].

pub(super) mod carry;
pub(super) mod lists;
mod words;

use greenroom_cluster::{Cluster, NodeId};
use greenroom_protocol::jsonrpc::Message;
use greenroom_protocol::{Json, Object};

pub use self::carry::run_chore;
pub use self::words::{Who, Word, follow_cluster, hear};
use super::error::McpError;
use super::legacy::Parsed;
use super::session::Session;
use super::visit::Visit;
use super::{modern, road};

/// The other node that should serve a request. An error if it is the only one that could, and cannot.
pub(super) async fn keeper_of(
    cluster: &Cluster,
    visit: &Visit,
    session: Option<&Session>,
    method: &str,
    params: &Object,
) -> Result<Option<NodeId>, McpError> {
    if let Some(node) = modern::parked_at(visit, method, params) {
        return carry::find(cluster, |each| *each == node, McpError::NodeGone);
    }
    let node = match method {
        "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
            road::node_of_task(visit, params).await
        }
        // Held beside the stream, a subscription lasts as long as that does.
        "resources/subscribe" => match session {
            Some(session) => session.courier.find_reader().await,
            None => None,
        },
        _ => None,
    };
    Ok(node.filter(|node| cluster.is_peer(node)))
}

pub(super) fn may_be_kept_elsewhere(method: &str, params: &Object) -> bool {
    method.starts_with("tasks/")
        || method == "resources/subscribe"
        || params.get("requestState").is_some()
}

/// Takes answers to the nodes that asked, and cancellations to those that may have the call.
pub(super) async fn spread(
    cluster: &'static Cluster,
    session: &Session,
    messages: &[Parsed],
) -> Result<(), McpError> {
    let mut spread = Ok(());
    for message in messages.iter().flatten() {
        match message {
            Message::Response { id, outcome: Some(outcome) } => {
                spread = spread.and(carry::answer(cluster, session.nonce, id, outcome).await);
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let id = params.get("requestId").filter(|id| Json::is_identifier(id));
                if let Some(id) = id.filter(|id| !session.has_call(id)) {
                    Word::Cancel { nonce: session.nonce, id: id.clone() }.announce(cluster).await;
                }
            }
            _ => {}
        }
    }
    // The other messages of a batch are served whatever became of its answers.
    if messages.len() == 1 { spread } else { Ok(()) }
}
