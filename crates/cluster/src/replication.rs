//! Replicates what Redis holds and each node keeps a copy of, so that no request has to ask: ended
//! sessions, catalogs, and the secrets that sealed sessions before a migration.
//!
//! Each sync goes both ways, so it also mends an outage or a loss.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use greenroom_actors::{Backend, CATALOG_TABLE};
use greenroom_config as config;
use greenroom_protocol::Json;
use greenroom_storage::{Records, SESSION_LIFETIME_SECONDS, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::{Cluster, LocalNode, Topic};

const CATALOGS: &str = "catalogs";
const SEALS: &str = "seals";
const CATALOG_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
/// A migrated secret is kept for as long as a session that it sealed can last.
const SEAL_TTL: Duration = Duration::from_secs(SESSION_LIFETIME_SECONDS);

/// State of a service that Redis holds and each node keeps a copy of.
pub trait Replicated: Send + Sync {
    /// Merges this node's copy with Redis's, in both directions. Returns how many items were new to Redis.
    fn sync(&self) -> LocalBoxFuture<'_, Result<usize, StoreError>>;
}

/// Says that Redis has been given something that each node keeps a copy of.
#[derive(Serialize, Deserialize)]
pub struct Stored;

impl Topic for Stored {
    const NAME: &str = "stored";
}

/// Carries the new catalog of a server.
#[derive(Serialize, Deserialize)]
struct CatalogChanged {
    server: String,
    sealed: String,
}

impl Topic for CatalogChanged {
    const NAME: &str = "catalog";
}

/// Returns a name for the data directory with this secret, which does not give the secret away.
pub fn source_of(secret: &str) -> String {
    hex::encode(&config::digest(&format!("greenroom source {secret}"))[..8])
}

impl Cluster {
    /// Has this state synced at each connection to Redis, after a loss, and on [`Self::sync_soon`].
    pub fn replicate(&self, state: &'static dyn Replicated) {
        self.replicated.write().push(state);
    }

    /// Has all replicated state synced shortly.
    pub fn sync_soon(&self) {
        self.sync.sync_soon();
    }

    /// Has this node follow what the others give Redis.
    pub(crate) fn subscribe_to_replication(&'static self, local: &'static LocalNode) {
        self.subscribe(|_, Stored| self.sync_soon());
        self.subscribe(|_, CatalogChanged { server, sealed }| {
            local.backend(&server).iter().for_each(|backend| self.adopt_catalog(backend, &sealed));
        });
    }

    /// Lets every node open what a data directory's secret has sealed. Returns false if they could
    /// already.
    pub async fn offer_seal(&self, records: &Records, secret: &str) -> Result<bool, StoreError> {
        let sealed = self.sealer.seal(&[SEALS], &secret);
        records.swap(SEALS, &source_of(secret), None, Some(&sealed), Some(SEAL_TTL)).await
    }

    /// Returns the secrets of the data directories that have been migrated.
    pub async fn read_seals(&self, records: &Records) -> Result<Vec<String>, StoreError> {
        let sealed: Vec<(String, String)> = records.scan(SEALS).await?;
        Ok(sealed.iter().filter_map(|(_, it)| self.sealer.open(&[SEALS], it.as_bytes())).collect())
    }

    /// Returns the saved catalog of a server. It is sealed, since it tells models what to do.
    fn sealed_catalog(&self, store: &Store, server: &str) -> Result<Option<String>, StoreError> {
        let catalog: Option<Json> = store.table(CATALOG_TABLE).get(server)?;
        Ok(catalog.map(|catalog| self.sealer.seal(&[CATALOGS, server], &catalog)))
    }

    /// Gives Redis the data directory's catalog of a server, unless it has one.
    pub async fn offer_catalog(
        &self,
        store: &Store,
        records: &Records,
        server: &str,
    ) -> Result<bool, StoreError> {
        let Some(sealed) = self.sealed_catalog(store, server)? else { return Ok(false) };
        records.swap(CATALOGS, server, None, Some(&sealed), Some(CATALOG_TTL)).await
    }

    /// Gives Redis and the other nodes the new catalog that this node has read from a server.
    pub fn share_catalog(&'static self, local: &'static LocalNode, server: String) {
        self.workers.spawn(async move {
            let Ok(Some(sealed)) = self.sealed_catalog(local.store, &server) else { return };
            if local.records.put(CATALOGS, &server, &sealed, Some(CATALOG_TTL)).await.is_ok() {
                self.publish(None, &CatalogChanged { server, sealed });
            }
        });
    }

    fn adopt_catalog(&self, backend: &Backend, sealed: &str) {
        if let Some(catalog) = self.sealer.open(&[CATALOGS, backend.name()], sealed.as_bytes()) {
            backend.adopt_catalog(catalog);
        }
    }

    /// Merges all replicated state with Redis's, and tells the other nodes if Redis was given anything.
    pub(super) async fn sync_replicas(&self, local: &LocalNode) -> Result<(), StoreError> {
        let records = &local.records;
        let (mut given, replicated) = (0, self.replicated.read().clone());
        // The ended sessions are among these, and must be known before the secrets that open sessions.
        for state in replicated {
            given += state.sync().await?;
        }

        let seals = self.read_seals(records).await?;
        for secret in local.session_keys.add_migrated(seals) {
            given += usize::from(self.offer_seal(records, &secret).await?);
        }

        for backend in local.backends.load_full().iter() {
            let name = backend.name();
            match records.get::<String>(CATALOGS, name).await? {
                Some(sealed) => self.adopt_catalog(backend, &sealed),
                None => given += usize::from(self.offer_catalog(local.store, records, name).await?),
            }
        }
        if given > 0 {
            self.publish(None, &Stored);
        }
        Ok(())
    }
}
