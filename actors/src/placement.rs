//! Says where an instance of a server runs, when several processes could run it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use greenroom_protocol::spec::ServerSpec;

use crate::{Attachment, Scope};

/// A future that ends once another node has taken the instance over.
pub type OwnershipLost = LocalBoxFuture<'static, ()>;

/// The place where an instance is to run.
pub enum Placement {
    /// This process runs it, until `lost` ends.
    Here { lost: OwnershipLost },
    /// Another process runs it, and this tunnel leads there.
    There(Attachment),
    /// The nodes cannot agree on it just now.
    Unknown,
}

/// A callback that is asked before each start where the instance is to run.
pub type PlacementResolver =
    Box<dyn Fn(Arc<ServerSpec>, Scope) -> LocalBoxFuture<'static, Placement> + Send + Sync>;

impl Placement {
    /// Returns the placement of an instance that every node may have a copy of.
    pub fn anywhere() -> Self {
        Self::Here { lost: std::future::pending().boxed_local() }
    }
}
