//! Builds the admin API's replies from the state of this node's services.

pub mod activity;
pub mod metrics;
pub mod node;
mod sandbox;
pub mod servers;
pub mod usage_range;
pub mod usage_today;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::AdminError;

/// Converts a service's own type into the type of `greenroom_api` that has the same JSON.
pub fn convert<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, AdminError> {
    serde_json::to_value(value).and_then(serde_json::from_value).map_err(AdminError::internal)
}
