//! Every node at a glance.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::web::Json;
use greenroom_actors::State;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Answer, Ask, ask_each, members, outage};
use crate::admin::node::VERSION;
use crate::admin::{Admin, AdminError, servers};
use crate::gateway::Gateway;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// By id.
    nodes: Vec<Node>,
    /// The one that answered. Null for a gateway without Redis.
    node: Option<String>,
    /// Whether the nodes that answered have more than one `configHash`.
    configs_differ: bool,
    /// Why Redis is unavailable. Meanwhile a node knows only of itself.
    outage: Option<String>,
    /// When a node last found that Redis had lost its data, in milliseconds since 1970.
    state_lost_at: Option<u64>,
}

/// Of a node that did not answer, only the id is known.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Node {
    id: String,
    reachable: bool,
    version: Option<String>,
    /// Leaves out the node's own addresses and folders. Secrets count, and cannot be read from it.
    config_hash: Option<String>,
    /// The state of each.
    servers: BTreeMap<String, String>,
    /// The singletons that run on this node, and the slots that are attached to it.
    holds: Vec<String>,
    /// Milliseconds since 1970.
    started_at: Option<u64>,
    draining: bool,
    /// Why its last reload was rejected.
    reload_error: Option<String>,
    state_lost_at: Option<u64>,
}

pub(super) async fn summary(gateway: &'static Gateway) -> Node {
    let states = servers::states(gateway).await;
    let (live, mut holds) = (gateway.live.load(), Vec::new());
    for server in &live.servers {
        let (name, status) = (&server.spec.name, server.backend.status());
        let is_here = match server.backend.attachment() {
            Some(attachment) => attachment.node.is_none(),
            None => server.spec.singleton && status.state == State::Ready && status.node.is_none(),
        };
        if is_here {
            holds.push(name.clone());
        }
    }
    Node {
        id: super::own_id(gateway).to_string(),
        reachable: true,
        version: Some(VERSION.into()),
        config_hash: Some(live.config.hash()),
        servers: states,
        holds,
        started_at: Some(gateway.telemetry.started_at),
        draining: gateway.drain.is_draining(),
        reload_error: gateway.telemetry.health().reload.and_then(|reload| reload.error),
        state_lost_at: gateway.cluster.and_then(|cluster| cluster.redis.lost_at()),
    }
}

fn decode<T: DeserializeOwned>(answer: Result<Answer, AdminError>) -> Option<T> {
    serde_json::from_value(answer.ok().filter(|it| it.status == 200)?.body.into()).ok()
}

/// Every node of this gateway. One that has not answered within two seconds is not `reachable`.
#[utoipa::path(get, path = "/admin/api/cluster", responses((status = OK, body = Cluster)))]
pub(in crate::admin) async fn cluster(Admin { gateway, .. }: Admin) -> Json<Cluster> {
    let answers = ask_each(gateway, members(gateway), &Ask::Summary).await.into_iter();
    let mut nodes: Vec<Node> = answers
        .map(|(id, answer)| Node { id: id.to_string(), ..decode(answer).unwrap_or_default() })
        .collect();
    nodes.sort_by(|a, b| a.id.cmp(&b.id));
    let hashes: BTreeSet<_> = nodes.iter().filter_map(|node| node.config_hash.as_ref()).collect();
    Json(Cluster {
        configs_differ: hashes.len() > 1,
        state_lost_at: nodes.iter().filter_map(|node| node.state_lost_at).max(),
        nodes,
        node: gateway.cluster.map(|cluster| cluster.id.to_string()),
        outage: outage(gateway),
    })
}
