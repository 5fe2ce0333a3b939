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
    /// The state is `healthy`, `degraded` if some key or model is failing, or `failing`.
    pub state: String,
    /// This counts the calls that have failed in a row.
    pub failures: u32,
    pub last_error: Option<String>,
    pub models: Vec<String>,
    /// These are the keys and models that are failing or resting.
    #[serde(default)]
    pub problems: Vec<ProviderProblem>,
}

/// A key, a model, or a key for one model, that calls avoid.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderProblem {
    /// The key's place in `apiKey`, from 1. It is null if the problem is the model's with every key.
    pub key: Option<usize>,
    /// The model's full name. It is null if the problem is the key's with every model.
    pub model: Option<String>,
    /// The state is `failing`, or `resting` after a rate limit.
    pub state: String,
    /// This counts the calls that have failed in a row.
    pub failures: u32,
    /// This is what is left of the rest.
    pub rest_seconds: Option<u64>,
    pub last_error: String,
}

impl ProviderReport {
    /// Returns false for every state but `healthy`, including those of a later release.
    pub fn is_healthy(&self) -> bool {
        self.state == "healthy"
    }

    /// Returns true unless some key and model of the provider works.
    pub fn is_failing(&self) -> bool {
        !self.is_healthy() && self.state != "degraded"
    }
}
