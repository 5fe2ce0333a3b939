//! What Redis holds and each node keeps a copy of, so that no request has to ask: ended sessions,
//! catalogs, and the secrets that sealed sessions before a migration.
//!
//! Each exchange goes both ways, so it also mends an outage or a loss.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_actors::{Backend, CATALOG_SHELF};
use greenroom_protocol::Json;
use greenroom_storage::{Ended, EndedSessions, Records, Store, StoreError};

use super::{Cluster, News};
use crate::gateway::Gateway;
use crate::{clock, config};

const ENDED: &str = "ended-sessions";
const CATALOGS: &str = "catalogs";
const SEALS: &str = "seals";
const CATALOG_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// That of a session.
const SEAL_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);

async fn put_ended(records: &Records, ended: &Ended) -> Result<(), StoreError> {
    let life = Duration::from_secs(ended.expires.saturating_sub(clock::now()) + 1);
    records.put(ENDED, &format!("{:x}", ended.nonce), ended, Some(life)).await
}

/// Returns those that were news here, and how many were news to Redis.
pub async fn exchange_ended(
    records: &Records,
    own: &EndedSessions,
) -> Result<(Vec<u128>, usize), StoreError> {
    let shared: Vec<(String, Ended)> = records.scan(ENDED).await?;
    let mut learned = Vec::new();
    for (_, ended) in shared.iter().filter(|(_, it)| !own.contains(it.nonce)) {
        // It holds in memory, and a full disk is reported elsewhere.
        let _ = own.add(ended.clone(), clock::now());
        learned.push(ended.nonce);
    }
    for (key, _) in shared.iter().filter(|(_, it)| !own.contains(it.nonce)) {
        records.remove(ENDED, key).await?;
    }
    let shared: HashSet<u128> = shared.iter().map(|(_, ended)| ended.nonce).collect();
    let mut lacking = own.all(clock::now());
    lacking.retain(|ended| !shared.contains(&ended.nonce));
    let writes = stream::iter(&lacking).map(|ended| put_ended(records, ended));
    writes.buffer_unordered(64).try_collect::<()>().await?;
    Ok((learned, lacking.len()))
}

/// Names a data directory by its secret, which it does not give away.
pub fn source_of(secret: &str) -> String {
    hex::encode(&config::digest(&format!("greenroom source {secret}"))[..8])
}

impl Cluster {
    /// Lets every node open what a data directory's secret has sealed. False if they could already.
    pub async fn offer_seal(&self, records: &Records, secret: &str) -> Result<bool, StoreError> {
        let sealed = self.sealer.seal(&[SEALS], &secret);
        records.swap(SEALS, &source_of(secret), None, Some(&sealed), Some(SEAL_LIFE)).await
    }

    /// The secrets of the data directories that have been migrated.
    pub async fn read_seals(&self, records: &Records) -> Result<Vec<String>, StoreError> {
        let sealed: Vec<(String, String)> = records.scan(SEALS).await?;
        Ok(sealed.iter().filter_map(|(_, it)| self.sealer.open(&[SEALS], it.as_bytes())).collect())
    }

    /// A catalog is sealed, since it tells models what to do.
    fn sealed_catalog(&self, store: &Store, server: &str) -> Result<Option<String>, StoreError> {
        let catalog: Option<Json> = store.shelf(CATALOG_SHELF).get(server)?;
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
        records.swap(CATALOGS, server, None, Some(&sealed), Some(CATALOG_LIFE)).await
    }

    /// This node has read a new catalog of the server.
    pub fn share_catalog(&'static self, gateway: &'static Gateway, server: String) {
        self.errands.spawn(async move {
            let Ok(Some(sealed)) = self.sealed_catalog(&gateway.store, &server) else { return };
            if gateway.records.put(CATALOGS, &server, &sealed, Some(CATALOG_LIFE)).await.is_ok() {
                self.tell(None, &News::Catalog { server, sealed });
            }
        });
    }

    fn adopt_catalog(&self, backend: &Backend, sealed: &str) {
        if let Some(catalog) = self.sealer.open(&[CATALOGS, backend.name()], sealed.as_bytes()) {
            backend.adopt_catalog(catalog);
        }
    }

    pub(super) async fn exchange_copies(&self, gateway: &Gateway) -> Result<(), StoreError> {
        let records = &gateway.records;
        let (learned, mut given) = exchange_ended(records, &gateway.ended_sessions).await?;
        learned.into_iter().for_each(|nonce| gateway.clients.release_session(gateway, nonce));

        let seals = self.read_seals(records).await?;
        for secret in gateway.learn_secrets(seals) {
            given += usize::from(self.offer_seal(records, &secret).await?);
        }

        for server in &gateway.live.load_full().servers {
            let name = &server.spec.name;
            match records.get::<String>(CATALOGS, name).await? {
                Some(sealed) => self.adopt_catalog(&server.backend, &sealed),
                None => {
                    given += usize::from(self.offer_catalog(&gateway.store, records, name).await?)
                }
            }
        }
        if given > 0 {
            self.tell(None, &News::Stored);
        }
        Ok(())
    }

    /// After a failure, the next exchange writes it.
    pub async fn store_ended(
        &self,
        gateway: &Gateway,
        ended: &Ended,
        forgotten: &[u128],
    ) -> Result<(), StoreError> {
        let stored = async {
            put_ended(&gateway.records, ended).await?;
            for nonce in forgotten {
                gateway.records.remove(ENDED, &format!("{nonce:x}")).await?;
            }
            Ok(())
        };
        stored.await.inspect_err(|_| self.upkeep.exchange_soon())
    }
}

pub(super) fn hear_ended(gateway: &Gateway, ended: Ended) {
    let nonce = ended.nonce;
    // It holds in memory, and a full disk is reported elsewhere.
    let _ = gateway.ended_sessions.add(ended, clock::now());
    gateway.clients.release_session(gateway, nonce);
}

pub(super) fn hear_catalog(gateway: &Gateway, server: &str, sealed: &str) {
    if let Some((cluster, server)) = gateway.cluster.zip(gateway.live.load().server(server)) {
        cluster.adopt_catalog(&server.backend, sealed);
    }
}
