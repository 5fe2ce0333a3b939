//! Gives the cluster what it needs of the node that it runs on.

use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_access::{Admission, Authenticator, Quota, SessionKeys};
use greenroom_actors::Backend;
use greenroom_storage::{Records, Store};

/// This node's state that is shared with the other nodes, or served to them.
pub struct LocalNode {
    pub store: &'static Store,
    pub records: Records,
    pub quota: &'static Quota,
    pub admission: &'static Admission,
    pub authenticator: &'static Authenticator,
    pub session_keys: &'static SessionKeys,
    /// The servers of the config in force, sorted by name. A reload replaces them.
    pub backends: ArcSwap<Vec<Backend>>,
}

impl LocalNode {
    /// Returns the server with this name.
    pub fn backend(&self, name: &str) -> Option<Backend> {
        let backends = self.backends.load();
        let position = backends.binary_search_by(|backend| (**backend.name()).cmp(name));
        position.ok().map(|position| backends[position].clone())
    }

    /// Puts the servers of a new config in force.
    pub fn set_backends(&self, backends: Vec<Backend>) {
        self.backends.store(Arc::new(backends));
    }
}
