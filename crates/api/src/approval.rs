//! Defines the replies about a server's changes that await approval.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::server::ServerReport;

/// The changes of a server that are withheld on any node, as differences from what was approved.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Review {
    /// The state of the server's pins is `unknown`, `unpinned`, `pinned` or `lost`.
    pub state: String,
    /// This identifies exactly these changes, so that an approval can be limited to them.
    pub digest: String,
    pub changes: Vec<Change>,
}

/// A change to one tool, or to the server's instructions. Invisible characters are spelt out, as in `\u{200b}`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Change {
    /// This is the server's own name for the tool, or null for the server's instructions.
    pub tool: Option<String>,
    /// The kind of change is `new`, `changed`, or `unverified` when the pins are lost.
    pub change: String,
    /// Each line starts with `+`, `-` or a space, or is `…` for unchanged lines that are left out.
    pub lines: Vec<String>,
}

/// The reply to an approval: the server as it is now, and the changes that were approved.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Approved {
    #[serde(flatten)]
    pub server: ServerReport,
    pub approved: Review,
}
