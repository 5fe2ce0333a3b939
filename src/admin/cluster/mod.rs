//! One view of all nodes. A handler turns its request into an [`Ask`], which any node can answer.

mod ask;
mod round;
pub(super) mod survey;

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

pub use self::ask::{Answer, Ask, Order, serve};
pub use self::round::{Acted, Action};
use super::{Admin, AdminError};
use crate::cluster::{NodeId, node_name};
use crate::gateway::Gateway;

/// Nodes answer a read from memory.
const READ_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OnNode {
    /// Only this node: its id, or the `host:port` that its id begins with.
    pub node: Option<String>,
}

fn own_id(gateway: &Gateway) -> NodeId {
    gateway.cluster.map_or_else(|| node_name(gateway.address.port()).into(), |it| it.id.clone())
}

/// This one first.
fn members(gateway: &Gateway) -> Vec<NodeId> {
    let peers = gateway.cluster.into_iter().flat_map(|cluster| cluster.peers());
    std::iter::once(own_id(gateway)).chain(peers).collect()
}

fn outage(gateway: &Gateway) -> Option<String> {
    gateway.cluster?.outage().map(|outage| outage.to_string())
}

/// Asks side by side, so under one deadline.
async fn ask_each(
    gateway: &'static Gateway,
    nodes: Vec<NodeId>,
    ask: &Ask,
) -> Vec<(NodeId, Result<Answer, AdminError>)> {
    let answers = nodes.into_iter().map(async |node| {
        let answer = ask.put_to(gateway, &node, READ_PATIENCE).await;
        (node, answer)
    });
    join_all(answers).await
}

impl Answer {
    fn into_response(self) -> HttpResponse {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        HttpResponse::build(status).json(self.body)
    }
}

impl Admin {
    /// The node that the request names.
    fn chosen(&self, OnNode { node }: &OnNode) -> Result<Option<NodeId>, AdminError> {
        let Some(wanted) = node else { return Ok(None) };
        let mut nodes = members(self.gateway);
        nodes.retain(|id| **id == **wanted || id.rsplit_once('/').is_some_and(|it| it.0 == wanted));
        match (nodes.pop(), outage(self.gateway)) {
            (Some(node), _) if nodes.is_empty() => Ok(Some(node)),
            (Some(_), _) => Err(AdminError::SeveralNodes(wanted.clone())),
            (None, Some(outage)) => Err(AdminError::CutOff(outage)),
            (None, None) => Err(AdminError::NoNode(wanted.clone())),
        }
    }

    /// From the chosen node, or else this one. In a cluster the reply says which.
    pub(super) async fn read(&self, on: &OnNode, ask: Ask) -> Result<HttpResponse, AdminError> {
        let node = self.chosen(on)?.unwrap_or_else(|| own_id(self.gateway));
        let mut answer = ask.put_to(self.gateway, &node, READ_PATIENCE).await?;
        if self.gateway.cluster.is_some() && !matches!(ask, Ask::Config) {
            answer.body.insert("node".into(), json!(node));
        }
        Ok(answer.into_response())
    }

    /// Joins the lists that the nodes give under `key`. `arrange` sees only a list of several nodes.
    pub(super) async fn merge(
        &self,
        on: &OnNode,
        ask: Ask,
        key: &str,
        arrange: impl FnOnce(&mut Vec<Value>),
    ) -> Result<HttpResponse, AdminError> {
        if self.gateway.cluster.is_none() {
            return self.read(on, ask).await;
        }
        let nodes = self.chosen(on)?.map_or_else(|| members(self.gateway), |node| vec![node]);
        let (mut all, mut heard) = (Vec::new(), Vec::new());
        for (node, answer) in ask_each(self.gateway, nodes, &ask).await {
            let Ok(Some(Value::Array(list))) = answer.map(|mut it| it.body.remove(key)) else {
                continue;
            };
            all.extend(list.into_iter().filter(Value::is_object).map(|mut entry| {
                entry["node"] = json!(node);
                entry
            }));
            heard.push(node);
        }
        if heard.len() > 1 {
            arrange(&mut all);
        }
        Ok(HttpResponse::Ok().json(json!({key: all, "nodes": heard})))
    }
}
