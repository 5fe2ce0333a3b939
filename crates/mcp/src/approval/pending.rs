//! Compares a server's catalogs, including those of its users, with its pins.

use std::collections::BTreeSet;
use std::sync::Arc;

use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::StoreError;
use serde::{Deserialize, Serialize};

use super::pins::{self, Definition};
use super::{ApprovalTarget, Approvals, LoadedPins};

/// The table with each node's latest pending changes, for an admin who asks another node.
pub const TABLE: &str = "surveys";

/// Lists what a server's catalogs have that is not approved, and which approved versions they still
/// have.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingChanges {
    pub withheld: Vec<Definition>,
    /// The digests of the approved versions that some catalog has.
    pub in_use: BTreeSet<String>,
}

/// The pending changes as last computed, with the inputs that they are good for.
pub struct CachedChanges {
    serials: Vec<u64>,
    loaded: Arc<LoadedPins>,
    spec: Arc<ServerSpec>,
    pending: Arc<PendingChanges>,
}

/// Returns the key under which a node stores a server's pending changes.
pub fn key(node: &str, server: &str) -> String {
    format!("{node}/{server}")
}

/// Returns how many changes this node withholds.
pub fn withheld(server: ApprovalTarget) -> usize {
    PendingChanges::local(server).withheld.len()
}

impl PendingChanges {
    /// Returns the pending changes in this node's catalogs.
    pub fn local(server: ApprovalTarget<'_>) -> Arc<Self> {
        let (catalogs, loaded) = (server.backend.catalogs(), server.approval.loaded.load_full());
        let serials: Vec<u64> = catalogs.iter().map(|catalog| catalog.serial).collect();
        if let Some(cached) = &*server.approval.pending.lock()
            && cached.serials == serials
            && Arc::ptr_eq(&cached.loaded, &loaded)
            && Arc::ptr_eq(&cached.spec, server.spec)
        {
            return cached.pending.clone();
        }
        let (mut withheld, mut in_use) = (BTreeSet::new(), BTreeSet::new());
        for catalog in &catalogs {
            pins::each_definition(catalog, |tool, json| match loaded.pins.find(tool, json) {
                Some(version) => _ = in_use.insert(version.digest.clone()),
                // Nobody need judge a tool that the config offers to nobody.
                None if tool.is_some_and(|tool| !server.spec.curation.allows(tool)) => {}
                None => _ = withheld.insert(Definition::new(tool, json)),
            });
        }
        let pending =
            Arc::new(Self { withheld: withheld.into_iter().collect(), in_use }.normalized());
        let spec = server.spec.clone();
        *server.approval.pending.lock() =
            Some(CachedChanges { serials, loaded, spec, pending: pending.clone() });
        pending
    }

    /// Returns the pending changes of all nodes, since a user's catalog may be on one node alone.
    pub async fn cluster_wide(
        approvals: &Approvals,
        server: ApprovalTarget<'_>,
    ) -> Result<Self, StoreError> {
        let mut all = Self::clone(&Self::local(server));
        let loaded = server.approval.loaded.load_full();
        for node in approvals.peers.all() {
            let theirs =
                approvals.records.get::<Self>(TABLE, &key(&node, &server.spec.name)).await?;
            let Self { mut withheld, in_use } = theirs.unwrap_or_default();
            // The other node's list may be from before the last approval.
            withheld.retain(|it| loaded.pins.find(it.tool.as_deref(), &it.json).is_none());
            all.withheld.extend(withheld);
            all.in_use.extend(in_use);
        }
        Ok(all.normalized())
    }

    fn normalized(mut self) -> Self {
        self.withheld.sort();
        self.withheld.dedup_by(|a, b| a.digest == b.digest);
        self
    }
}
