//! Defines the replies about one node of the gateway and its config.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::capacity::ResourceUsage;

/// A description of a running node, and of the health of its config and its store.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub version: String,
    /// This is when the node started, in milliseconds since 1970.
    pub started_at: u64,
    /// This is the base URL at which clients find the gateway.
    pub url: String,
    /// The path is null for the built-in config.
    pub config_path: Option<String>,
    pub data_dir: String,
    /// This is the user that stdio servers run as.
    pub uid: u32,
    /// This holds `PATH` and `HOME`, as stdio servers get them.
    pub env: BTreeMap<String, Option<String>>,
    /// True while the node is shutting down.
    pub draining: bool,
    /// This is null for a gateway without Redis.
    pub redis: Option<RedisStatus>,
    /// This is null if the config has not been reloaded since the start.
    pub reload: Option<LastReload>,
    /// This says why the data directory cannot be written.
    pub store_error: Option<String>,
    /// This is the use of each resource that users share.
    #[serde(default)]
    pub capacity: Vec<ResourceUsage>,
    /// This is the id of the node. It is present only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// The health of a node's connection to Redis.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisStatus {
    /// This says why Redis is unavailable, and is null while it is available.
    pub error: Option<String>,
    /// This is when Redis was found to have lost its data, in milliseconds since 1970.
    pub state_lost_at: Option<u64>,
}

/// The last attempt to reload the config.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LastReload {
    /// This is when it was made, in milliseconds since 1970.
    pub at: u64,
    /// This says why the config was rejected.
    pub error: Option<String>,
}

/// A summary of what a reload has changed. The first four lists hold names of servers.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reloaded {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub restarted: Vec<String>,
    /// These servers were changed without a restart.
    pub updated: Vec<String>,
    /// These config keys have changed, but take effect only when the gateway is started again.
    pub needs_restart: Vec<String>,
    pub warnings: Vec<String>,
}
