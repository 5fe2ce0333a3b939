//! Ends sessions, and keeps each node's list of the ended ones in step with the one in Redis.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_cluster::{Replicated, Topic};
use greenroom_storage::{
    Cutoff, Ended, EndedSessions, Records, SESSION_LIFETIME_SECONDS, StoreError,
};
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use crate::error::McpError;
use crate::session::SessionToken;
use crate::state::ServiceState;

const ENDED_TABLE: &str = "ended-sessions";
const CUTOFFS_TABLE: &str = "session-cutoffs";
/// How often a cutoff is offered while other nodes keep changing it.
const MAX_CUTOFF_TRIES: usize = 8;

/// Returns how long Redis must keep the end of a session. A clock that is ahead cannot shorten it.
fn ttl_until(expires: u64) -> Option<Duration> {
    let left = expires.saturating_sub(clock::now());
    Some(Duration::from_secs(left.max(SESSION_LIFETIME_SECONDS) + 1))
}

async fn put_ended(records: &Records, ended: &Ended) -> Result<(), StoreError> {
    records.put(ENDED_TABLE, &format!("{:x}", ended.nonce), ended, ttl_until(ended.expires)).await
}

/// Merges the cutoffs here with those in Redis. Returns what Redis then has, by user, and how many
/// were new to it.
async fn exchange_cutoffs(
    records: &Records,
    own: &EndedSessions,
) -> Result<(HashMap<String, Cutoff>, usize), StoreError> {
    let mut shared: HashMap<String, Cutoff> =
        records.scan(CUTOFFS_TABLE).await?.into_iter().collect();
    for (principal, cutoff) in &shared {
        // The change holds in memory, and a full disk is reported elsewhere.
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
            let ttl = ttl_until(merged.through);
            let swap = records.swap(CUTOFFS_TABLE, &principal, found.as_ref(), Some(&merged), ttl);
            given += usize::from(swap.await?);
            found = records.get(CUTOFFS_TABLE, &principal).await?;
        }
        shared.extend(found.map(|found| (principal, found)));
    }
    Ok((shared, given))
}

/// Merges the ended sessions here with those in Redis. Returns the nonces that were new here, and
/// how many ends were new to Redis.
async fn exchange(
    records: &Records,
    own: &EndedSessions,
) -> Result<(Vec<u128>, usize), StoreError> {
    // A record is removed only after its cutoff is written, so reading in this order misses no end.
    let shared: Vec<(String, Ended)> = records.scan(ENDED_TABLE).await?;
    let (cutoffs, given) = exchange_cutoffs(records, own).await?;
    let mut learned = Vec::new();
    for (_, ended) in &shared {
        if !own.contains(&ended.principal, ended.nonce, ended.expires) {
            // The change holds in memory, and a full disk is reported elsewhere.
            let _ = own.add(ended);
            learned.push(ended.nonce);
        }
    }
    let covered = shared.iter().filter(|(_, ended)| {
        cutoffs.get(&ended.principal).is_some_and(|it| it.covers(ended.expires, ended.nonce))
    });
    let removals = stream::iter(covered).map(|(key, _)| records.remove(ENDED_TABLE, key));
    removals.buffer_unordered(64).try_collect::<()>().await?;

    let shared: HashSet<u128> = shared.iter().map(|(_, ended)| ended.nonce).collect();
    let mut missing = own.all(clock::now());
    missing.retain(|ended| !shared.contains(&ended.nonce));
    let writes = stream::iter(&missing).map(|ended| put_ended(records, ended));
    writes.buffer_unordered(64).try_collect::<()>().await?;
    Ok((learned, given + missing.len()))
}

/// Merges a data directory's ended sessions with those in Redis. Returns how many were new to Redis.
pub async fn exchange_ended(records: &Records, own: &EndedSessions) -> Result<usize, StoreError> {
    Ok(exchange(records, own).await?.1)
}

/// Tells the other nodes that a client has ended its session.
#[derive(Serialize, Deserialize)]
pub struct SessionEnded(pub Ended);

impl Topic for SessionEnded {
    const NAME: &str = "sessionEnded";
}

impl Replicated for ServiceState {
    fn sync(&self) -> LocalBoxFuture<'_, Result<usize, StoreError>> {
        Box::pin(async {
            let (learned, given) = exchange(&self.records, &self.ended_sessions).await?;
            learned.into_iter().for_each(|nonce| self.release_session(nonce));
            Ok(given)
        })
    }
}

/// Takes in the end of a session that another node has announced.
pub fn handle_remote_end(service: &ServiceState, ended: Ended) {
    // The change holds in memory, and a full disk is reported elsewhere.
    let _ = service.ended_sessions.add(&ended);
    service.release_session(ended.nonce);
}

/// Makes a session's id worthless, and returns once that would outlast a crash.
/// If Redis misses it, the other nodes hear of it after the outage.
pub async fn end_session(
    service: &'static ServiceState,
    principal: &str,
    token: &SessionToken,
) -> Result<(), McpError> {
    if service.peers.is_refusing() {
        return Err(McpError::Outage);
    }
    let ended = Ended { principal: principal.into(), nonce: token.nonce, expires: token.expires };
    let added = service.ended_sessions.add(&ended);
    service.release_session(token.nonce);
    let compacted =
        service.ended_sessions.compact(principal, || service.clients.sessions.in_use_by(principal));
    let may_have_compacted = !matches!(compacted, Ok(false));
    if let Err(error) = added.and(compacted) {
        tracing::warn!("the end of a session was not saved: {error}");
    }
    let peers = service.peers;
    if peers.is_cluster() {
        let stored = put_ended(&service.records, &ended).await;
        // After a failure, the next sync writes it. That also shares a new cutoff.
        if may_have_compacted || stored.is_err() {
            peers.sync_soon();
        }
        match stored {
            Ok(()) => peers.publish_acked(&SessionEnded(ended)).await,
            Err(_) if peers.refuses_in_outage() => return Err(McpError::Outage),
            Err(_) => {}
        }
    }
    let _ = tokio::task::spawn_blocking(|| service.store.flush()).await;
    Ok(())
}
