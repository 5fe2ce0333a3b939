//! Defines the replies that cover every node of a cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::error::ErrorCode;

/// An overview of every node of a gateway.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReport {
    /// The nodes are sorted by id.
    pub nodes: Vec<NodeSummary>,
    /// This is the id of the node that answered, or null for a gateway without Redis.
    pub node: Option<String>,
    /// True if the nodes that answered have more than one `configHash`.
    pub configs_differ: bool,
    /// This says why Redis is unavailable. During an outage a node knows only of itself.
    pub outage: Option<String>,
    /// This is when a node last found that Redis had lost its data, in milliseconds since 1970.
    pub state_lost_at: Option<u64>,
}

/// One node in the overview. If the node did not answer, only its id is known.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSummary {
    pub id: String,
    pub reachable: bool,
    pub version: Option<String>,
    /// The hash leaves out the node's own addresses and folders. Secrets change it, but cannot be read from it.
    pub config_hash: Option<String>,
    /// This maps each server's name to its state.
    pub servers: BTreeMap<String, String>,
    /// These are the singletons that run on this node, and the slots that are attached to it.
    pub holds: Vec<String>,
    /// This is when the node started, in milliseconds since 1970.
    pub started_at: Option<u64>,
    /// True while the node is shutting down.
    pub draining: bool,
    /// This says why the node rejected its last reload.
    pub reload_error: Option<String>,
    /// This is when the node found that Redis had lost its data, in milliseconds since 1970.
    pub state_lost_at: Option<u64>,
}

/// The reply to a start, stop, restart or reload.
///
/// The report is that of the first node on which the action failed, or else that of the first node.
/// The other fields are present only in a cluster.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rollout<Report> {
    #[serde(flatten)]
    pub report: Report,
    /// This lists each node's result, in the order in which the nodes were asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeResult>,
    /// This says why the action has not taken effect on every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// This names the kind of `error`, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
}

/// The result of an action on one node. It also has the fields of that node's own reply.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeResult {
    pub id: String,
    pub ok: bool,
    /// The outcome is `done`, `failed`, `unreachable` if the node may or may not have acted, or
    /// `skipped` if a restart or a reload had failed on an earlier node.
    pub outcome: String,
    #[serde(flatten)]
    #[schema(ignore)]
    pub reply: Map<String, Value>,
}
