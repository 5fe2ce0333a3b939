//! Whether every node of a cluster would end the same logins.
//!
//! While a config is rolled out, a node cannot tell a user who was removed from one whom only the
//! others have yet, and a revocation cannot be undone.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Grantee;
use crate::config::{self, Config};
use crate::gateway::Gateway;

/// A node that has gone keeps its say for this long, since it may only be restarting.
const ABSENCE: Duration = Duration::from_secs(120);
/// After this node has reached Redis, the others may still be on their way back to it.
const GATHERING: Duration = Duration::from_secs(2);

/// A digest of all in a config that decides which logins are kept.
pub fn terms(config: &Config) -> String {
    let users: BTreeSet<_> = config.users.iter().map(|user| &user.name).collect();
    let denied: BTreeSet<_> = config.oidc.iter().flat_map(|it| &it.deny_subjects).collect();
    let names: BTreeSet<_> = config.server_names.iter().collect();
    let bindings = config.servers.iter().filter_map(|spec| {
        let issuer = spec.oauth.as_ref()?.issuer.clone();
        Some((Grantee { spec: spec.clone().into(), owner: None }.binding(), issuer, &spec.name))
    });
    let bindings: BTreeSet<_> = bindings.collect();
    hex::encode(&config::digest(&json!([users, denied, names, bindings]).to_string())[..8])
}

#[derive(Default)]
pub struct Accord {
    /// By a node's name, the terms that it last had, and when.
    heard: HashMap<String, (String, Instant)>,
}

impl Accord {
    /// Always true of a single node.
    pub fn is_reached(&mut self, gateway: &Gateway, own: &str) -> bool {
        let Some(cluster) = gateway.cluster else { return true };
        let now = cluster.login_terms();
        self.heard.retain(|_, (_, at)| at.elapsed() < ABSENCE);
        self.heard.extend(now.iter().cloned().map(|(node, it)| (node, (it, Instant::now()))));
        let connected = cluster.standing().borrow().connected;
        connected.is_some_and(|since| since.elapsed() >= GATHERING)
            && now.iter().all(|(_, terms)| terms == own)
            && self.heard.values().all(|(terms, _)| terms == own)
    }
}
