//! Holds what this crate needs of one config.

use std::sync::Arc;

use greenroom_access::Directory;
use greenroom_actors::Backend;
use greenroom_protocol::spec::ServerSpec;

use crate::grant::{GrantKey, GrantOwner};

/// The users and servers of one config. A reload replaces it as a whole.
pub struct Snapshot {
    /// Everyone whom the config lets in.
    pub directory: Arc<Directory>,
    /// The enabled servers, sorted by name.
    pub servers: Vec<(Arc<ServerSpec>, Backend)>,
    /// The name of every server in the config, disabled ones included.
    pub server_names: Vec<String>,
    /// True if no config file has been read. The built-in config says nothing of who or what was removed.
    pub is_built_in: bool,
    /// The text of `caFile`.
    pub extra_roots: Option<String>,
}

impl Snapshot {
    /// Makes the snapshot for the time before the first config, which has no servers.
    pub fn empty(directory: Arc<Directory>) -> Self {
        let (servers, server_names) = Default::default();
        Self { directory, servers, server_names, is_built_in: true, extra_roots: None }
    }

    /// Returns the owner of the grants under this key, if their server is enabled.
    pub fn grant_owner(&self, (server, owner): &GrantKey) -> Option<GrantOwner> {
        Some(GrantOwner { spec: self.server(server)?.0.clone(), owner: owner.clone() })
    }

    /// Returns the enabled server with this name.
    pub fn server(&self, name: &str) -> Option<&(Arc<ServerSpec>, Backend)> {
        let position = self.servers.binary_search_by(|(spec, _)| spec.name.as_str().cmp(name));
        position.ok().map(|position| &self.servers[position])
    }
}
