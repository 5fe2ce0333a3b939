//! How a server's catalogs, its users' among them, stand against its pins.

use std::collections::BTreeSet;
use std::sync::Arc;

use greenroom_protocol::spec::ServerSpec;
use greenroom_storage::StoreError;
use serde::{Deserialize, Serialize};

use super::pins::{self, Offer};
use super::{Gate, Standing};
use crate::Server;
use crate::service::McpService;

/// Each node's latest, for an admin who asks another.
pub const SHELF: &str = "surveys";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub withheld: Vec<Offer>,
    /// The digests of the approved versions that some catalog has.
    pub in_use: BTreeSet<String>,
}

/// A survey, and what it was made of.
pub struct Kept {
    serials: Vec<u64>,
    standing: Arc<Standing>,
    spec: Arc<ServerSpec>,
    survey: Arc<Survey>,
}

pub fn key(node: &str, server: &str) -> String {
    format!("{node}/{server}")
}

/// How many changes this node withholds. None for a server that needs no approval.
pub fn withheld(server: &Server) -> Option<usize> {
    Some(Survey::here(server, server.gate.as_ref()?).withheld.len())
}

impl Survey {
    pub fn here(server: &Server, gate: &Gate) -> Arc<Self> {
        let (catalogs, standing) = (server.backend.catalogs(), gate.standing.load_full());
        let serials: Vec<u64> = catalogs.iter().map(|catalog| catalog.serial).collect();
        if let Some(kept) = &*gate.survey.lock()
            && kept.serials == serials
            && Arc::ptr_eq(&kept.standing, &standing)
            && Arc::ptr_eq(&kept.spec, &server.spec)
        {
            return kept.survey.clone();
        }
        let (mut withheld, mut in_use) = (BTreeSet::new(), BTreeSet::new());
        for catalog in &catalogs {
            pins::each_offer(catalog, |tool, json| match standing.pins.find(tool, json) {
                Some(version) => _ = in_use.insert(version.digest.clone()),
                // Nobody need judge a tool that the config offers to nobody.
                None if tool.is_some_and(|tool| !server.spec.curation.allows(tool)) => {}
                None => _ = withheld.insert(Offer::new(tool, json)),
            });
        }
        let survey = Arc::new(Self { withheld: withheld.into_iter().collect(), in_use }.tidied());
        let spec = server.spec.clone();
        *gate.survey.lock() = Some(Kept { serials, standing, spec, survey: survey.clone() });
        survey
    }

    /// A user's catalog may be on one node alone.
    pub async fn everywhere(
        gateway: &McpService,
        server: &Server,
        gate: &Gate,
    ) -> Result<Self, StoreError> {
        let mut all = Self::clone(&Self::here(server, gate));
        let standing = gate.standing.load_full();
        for node in gateway.cluster.map(|cluster| cluster.peers()).unwrap_or_default() {
            let theirs = gateway.records.get::<Self>(SHELF, &key(&node, &server.spec.name)).await?;
            let Self { mut withheld, in_use } = theirs.unwrap_or_default();
            // It may have been made before the last approval.
            withheld.retain(|it| standing.pins.find(it.tool.as_deref(), &it.json).is_none());
            all.withheld.extend(withheld);
            all.in_use.extend(in_use);
        }
        Ok(all.tidied())
    }

    fn tidied(mut self) -> Self {
        self.withheld.sort();
        self.withheld.dedup_by(|a, b| a.digest == b.digest);
        self
    }
}
