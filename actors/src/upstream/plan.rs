//! Holds what is needed to start one instance of a server.

use std::sync::Arc;

use greenroom_protocol::spec::ServerSpec;
use tokio_util::task::TaskTracker;

use crate::call::Headers;
use crate::server::Server;
use crate::{Scope, ServerInfo};

/// Everything needed to start one instance.
pub struct InstancePlan {
    pub server: Arc<Server>,
    pub spec: Arc<ServerSpec>,
    pub scope: Scope,
    /// This is what an earlier handshake found out, so that the era is not probed again.
    pub remembered: Option<Arc<ServerInfo>>,
    /// The headers of the user whom the instance serves, for the requests that the gateway makes
    /// itself.
    pub credentials: Headers,
    /// The capabilities of the client whom the instance serves, if it serves one session.
    pub client_capabilities: Option<greenroom_protocol::Json>,
    /// The instance's tasks. The tracker is empty and closed once nothing of the instance is left.
    pub tasks: TaskTracker,
}
