//! Where an instance of a server runs, when there are several processes that could run it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::server::Server;
use crate::{Attachment, Scope, ServerSpec};

/// Ends once the place has gone to another node.
pub type Loss = LocalBoxFuture<'static, ()>;

pub enum Place {
    Here {
        lost: Loss,
    },
    There(Attachment),
    /// The nodes cannot agree on it just now.
    Unknown,
}

/// Is asked before each start.
pub type Placement =
    Box<dyn Fn(Arc<ServerSpec>, Scope) -> LocalBoxFuture<'static, Place> + Send + Sync>;

impl Place {
    /// For what every node may have a copy of.
    pub fn anywhere() -> Self {
        Self::Here { lost: std::future::pending().boxed_local() }
    }
}

impl Server {
    pub async fn locate(&self, spec: &Arc<ServerSpec>, scope: &Scope) -> Place {
        match (self.attachment(), &self.services.around.placement) {
            (Some(attachment), _) => Place::There(attachment),
            (None, Some(placement)) => placement(spec.clone(), scope.clone()).await,
            (None, None) => Place::anywhere(),
        }
    }
}
