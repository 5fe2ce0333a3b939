//! Where an instance of a server runs, when there are several processes that could run it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use greenroom_protocol::spec::ServerSpec;

use crate::{Attachment, Scope};

/// Ends once the place has gone to another node.
pub type OwnershipLost = LocalBoxFuture<'static, ()>;

pub enum Placement {
    Here {
        lost: OwnershipLost,
    },
    There(Attachment),
    /// The nodes cannot agree on it just now.
    Unknown,
}

/// Is asked before each start.
pub type PlacementResolver =
    Box<dyn Fn(Arc<ServerSpec>, Scope) -> LocalBoxFuture<'static, Placement> + Send + Sync>;

impl Placement {
    /// For what every node may have a copy of.
    pub fn anywhere() -> Self {
        Self::Here { lost: std::future::pending().boxed_local() }
    }
}
