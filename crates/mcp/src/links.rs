//! Remembers which server gave a user each link to a resource that is in no list.

use std::sync::Arc;

use quick_cache::sync::Cache;

const MAX_LINKS: usize = 50_000;
const MAX_URI_BYTES: usize = 2048;

/// Maps a principal and a URI to a server. The least used links are forgotten first.
pub struct ResourceLinks(Cache<(Arc<str>, String), Arc<str>>);

impl Default for ResourceLinks {
    fn default() -> Self {
        Self(Cache::new(MAX_LINKS))
    }
}

impl ResourceLinks {
    /// Returns the server that gave the principal this link.
    pub fn server(&self, principal: &Arc<str>, uri: &str) -> Option<Arc<str>> {
        self.0.get(&(principal.clone(), uri.to_owned()))
    }

    /// Notes that a server has given the principal this link, unless it is very long.
    pub fn remember(&self, principal: &Arc<str>, uri: &str, server: &Arc<str>) {
        if uri.len() <= MAX_URI_BYTES {
            self.0.insert((principal.clone(), uri.to_owned()), server.clone());
        }
    }
}
