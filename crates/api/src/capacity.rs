//! Defines how much of each limited resource is in use, and by whom.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The use of one resource that the users of a node share.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ResourceUsage {
    /// This is `connections`, `requests`, `requestBytes`, `replyBytes`, `resumeBytes`,
    /// `sessions`, `listeners` or `maxInFlight`.
    pub resource: String,
    /// This is the server whose `maxInFlight` it is, and null for the others.
    pub server: Option<String>,
    pub used: usize,
    pub limit: usize,
    /// This is how often something was taken from a user to make room, since the start.
    pub shed: u64,
    /// These are the three users who hold most, the heaviest first.
    pub heaviest: Vec<Holding>,
}

/// What one user holds of a resource.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Holding {
    pub user: String,
    pub held: usize,
}
