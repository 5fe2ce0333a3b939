//! What Redis holds and each node keeps a copy of, so that no request has to ask: ended sessions,
//! catalogs, and the secrets that sealed sessions before a migration.
//!
//! Each exchange goes both ways, so it also mends an outage or a loss.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_actors::{Backend, CATALOG_SHELF};
use greenroom_protocol::Json;
use greenroom_storage::{
    Cutoff, Ended, EndedSessions, Records, SESSION_LIFETIME_SECONDS, Store, StoreError,
};

use super::{Cluster, News};
use crate::gateway::Gateway;
use crate::{clock, config};

const ENDED: &str = "ended-sessions";
const CUTOFFS: &str = "session-cutoffs";
/// How often a cutoff is offered while other nodes keep changing it.
const MAX_CUTOFF_TRIES: usize = 8;
const CATALOGS: &str = "catalogs";
const SEALS: &str = "seals";
const CATALOG_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// That of a session.
const SEAL_LIFE: Duration = Duration::from_secs(SESSION_LIFETIME_SECONDS);

/// Returns how long Redis must keep the end of a session. A clock that is ahead cannot shorten it.
fn life_until(expires: u64) -> Option<Duration> {
    let left = expires.saturating_sub(clock::now());
    Some(Duration::from_secs(left.max(SESSION_LIFETIME_SECONDS) + 1))
}

async fn put_ended(records: &Records, ended: &Ended) -> Result<(), StoreError> {
    records.put(ENDED, &format!("{:x}", ended.nonce), ended, life_until(ended.expires)).await
}

/// Merges the cutoffs here with those in Redis. Returns what Redis then has, by user, and how many
/// were news to it.
async fn exchange_cutoffs(
    records: &Records,
    own: &EndedSessions,
) -> Result<(HashMap<String, Cutoff>, usize), StoreError> {
    let mut shared: HashMap<String, Cutoff> = records.scan(CUTOFFS).await?.into_iter().collect();
    for (principal, cutoff) in &shared {
        // It holds in memory, and a full disk is reported elsewhere.
        let _ = own.merge_cutoff(principal, cutoff);
    }
    let mut given = 0;
    for (principal, cutoff) in own.cutoffs(clock::now()) {
        let mut found = shared.remove(&principal);
        for _ in 0..MAX_CUTOFF_TRIES {
            let merged = found.as_ref().unwrap_or(&cutoff).merged(&cutoff);
            if found.as_ref() == Some(&merged) {
                break;
            }
            let life = life_until(merged.through);
            let swap = records.swap(CUTOFFS, &principal, found.as_ref(), Some(&merged), life);
            given += usize::from(swap.await?);
            found = records.get(CUTOFFS, &principal).await?;
        }
        shared.extend(found.map(|found| (principal, found)));
    }
    Ok((shared, given))
}

/// Returns those that were news here, and how many were news to Redis.
pub async fn exchange_ended(
    records: &Records,
    own: &EndedSessions,
) -> Result<(Vec<u128>, usize), StoreError> {
    // A record is removed only after its cutoff is written, so reading in this order misses no end.
    let shared: Vec<(String, Ended)> = records.scan(ENDED).await?;
    let (cutoffs, given) = exchange_cutoffs(records, own).await?;
    let mut learned = Vec::new();
    for (_, ended) in &shared {
        if !own.contains(&ended.principal, ended.nonce, ended.expires) {
            // It holds in memory, and a full disk is reported elsewhere.
            let _ = own.add(ended);
            learned.push(ended.nonce);
        }
    }
    let covered = shared.iter().filter(|(_, ended)| {
        cutoffs.get(&ended.principal).is_some_and(|it| it.covers(ended.expires, ended.nonce))
    });
    let removals = stream::iter(covered).map(|(key, _)| records.remove(ENDED, key));
    removals.buffer_unordered(64).try_collect::<()>().await?;

    let shared: HashSet<u128> = shared.iter().map(|(_, ended)| ended.nonce).collect();
    let mut lacking = own.all(clock::now());
    lacking.retain(|ended| !shared.contains(&ended.nonce));
    let writes = stream::iter(&lacking).map(|ended| put_ended(records, ended));
    writes.buffer_unordered(64).try_collect::<()>().await?;
    Ok((learned, given + lacking.len()))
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

    /// After a failure, the next exchange writes it. That also shares a new cutoff.
    pub async fn store_ended(
        &self,
        gateway: &Gateway,
        ended: &Ended,
        has_new_cutoff: bool,
    ) -> Result<(), StoreError> {
        let stored = put_ended(&gateway.records, ended).await;
        if has_new_cutoff || stored.is_err() {
            self.upkeep.exchange_soon();
        }
        stored
    }
}

pub(super) fn hear_ended(gateway: &Gateway, ended: Ended) {
    // It holds in memory, and a full disk is reported elsewhere.
    let _ = gateway.ended_sessions.add(&ended);
    gateway.clients.release_session(gateway, ended.nonce);
}

pub(super) fn hear_catalog(gateway: &Gateway, server: &str, sealed: &str) {
    if let Some((cluster, server)) = gateway.cluster.zip(gateway.live.load().server(server)) {
        cluster.adopt_catalog(&server.backend, sealed);
    }
}
