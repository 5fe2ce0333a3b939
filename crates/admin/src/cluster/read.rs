//! Reads a report from one node, or merges the lists of all nodes.

use actix_web::HttpResponse;
use serde_json::{Value, json};

use super::query::NodeQuery;
use super::select::NodeSelector;
use super::transport::{READ_TIMEOUT, send, send_to_each};
use crate::error::AdminError;
use crate::service::AdminService;

/// Reads from the selected node, or else from this one. In a cluster the reply names the node.
pub async fn read(
    service: &AdminService,
    selector: &NodeSelector,
    query: NodeQuery,
) -> Result<HttpResponse, AdminError> {
    let node = selector.resolve(service)?.unwrap_or_else(|| service.node_id());
    let mut reply = send(service, &node, &query, READ_TIMEOUT).await?;
    if service.cluster().is_some() && !matches!(query, NodeQuery::Config) {
        reply.body.insert("node".into(), json!(node));
    }
    Ok(reply.into_response())
}

/// Joins the lists that the nodes give under `key`. `arrange` is called only if several nodes answered.
pub async fn read_merged(
    service: &AdminService,
    selector: &NodeSelector,
    query: NodeQuery,
    key: &str,
    arrange: impl FnOnce(&mut Vec<Value>),
) -> Result<HttpResponse, AdminError> {
    if service.cluster().is_none() {
        return read(service, selector, query).await;
    }
    let nodes = selector.resolve(service)?.map_or_else(|| service.members(), |node| vec![node]);
    let (mut all, mut answered) = (Vec::new(), Vec::new());
    for (node, reply) in send_to_each(service, nodes, &query).await {
        let Ok(Some(Value::Array(list))) = reply.map(|mut it| it.body.remove(key)) else {
            continue;
        };
        all.extend(list.into_iter().filter(Value::is_object).map(|mut entry| {
            entry["node"] = json!(node);
            entry
        }));
        answered.push(node);
    }
    if answered.len() > 1 {
        arrange(&mut all);
    }
    Ok(HttpResponse::Ok().json(json!({key: all, "nodes": answered})))
}
