//! Defines the replies about model providers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Every provider of one node.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProviderList {
    pub providers: Vec<ProviderReport>,
}

/// A model provider, and the health of one node's calls to it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderReport {
    pub name: String,
    pub r#type: String,
    /// The state is `healthy` or `failing`.
    pub state: String,
    /// This counts the calls that have failed in a row.
    pub failures: u32,
    pub last_error: Option<String>,
    pub models: Vec<String>,
}

impl ProviderReport {
    /// Returns true for every state but `healthy`, including those of a later release.
    pub fn is_failing(&self) -> bool {
        self.state != "healthy"
    }
}
