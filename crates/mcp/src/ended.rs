//! Ends sessions, and keeps each node's list of the ended ones in step with the one in Redis.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_cluster::{Replicated, Rpc, Topic};
use greenroom_net::tunnel::Stream;
use greenroom_storage::{
    Cutoff, EndedSession, EndedSessions, Records, SESSION_LIFETIME_SECONDS, StoreError,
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
/// How long another node may take to list a user's sessions.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on that list, which is enough for a full table of sessions.
const MAX_IN_USE_BYTES: usize = 4 << 20;

/// Returns how long Redis must keep the end of a session. A clock that is ahead cannot shorten it.
fn ttl_until(expires: u64) -> Option<Duration> {
    let left = expires.saturating_sub(clock::now());
    Some(Duration::from_secs(left.max(SESSION_LIFETIME_SECONDS) + 1))
}

async fn put_ended(records: &Records, ended: &EndedSession) -> Result<(), StoreError> {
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
    let shared: Vec<(String, EndedSession)> = records.scan(ENDED_TABLE).await?;
    let (cutoffs, given) = exchange_cutoffs(records, own).await?;
    let ranges = own.exchange_ranges(records, clock::now()).await?;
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
    Ok((learned, given + ranges + missing.len()))
}

/// Merges a data directory's ended sessions with those in Redis. Returns how many were new to Redis.
pub async fn exchange_ended(records: &Records, own: &EndedSessions) -> Result<usize, StoreError> {
    Ok(exchange(records, own).await?.1)
}

/// Tells the other nodes that a client has ended its session.
#[derive(Serialize, Deserialize)]
pub struct SessionEnded(pub EndedSession);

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
pub fn handle_remote_end(service: &ServiceState, ended: EndedSession) {
    // The change holds in memory, and a full disk is reported elsewhere.
    let _ = service.ended_sessions.add(&ended);
    service.release_session(ended.nonce);
}

/// Asks a node for the expiry time and nonce of each session that this user has in use there.
#[derive(Serialize, Deserialize)]
pub struct SessionsInUse(String);

impl Rpc for SessionsInUse {
    const NAME: &str = "sessionsInUse";
}

/// Answers another node's [`SessionsInUse`].
pub async fn serve_in_use(service: &ServiceState, request: SessionsInUse, mut stream: Stream) {
    let _ = stream.tx.send(&service.clients.sessions.in_use_by(&request.0)).await;
}

/// Replaces a user's oldest ends with a cutoff, which spares the sessions in use on any node.
async fn compact(service: &ServiceState, principal: &str) {
    let (peers, request) = (service.peers, SessionsInUse(principal.into()));
    let ask = async |node| {
        let reply = async {
            let mut stream = peers.call(&node, &request).await?;
            stream.rx.recv::<Vec<(u64, u128)>>(MAX_IN_USE_BYTES).await.ok()
        };
        tokio::time::timeout(IN_USE_TIMEOUT, reply).await.ok().flatten()
    };
    let knows_all_nodes = !peers.is_unsettled();
    let replies = join_all(peers.all().into_iter().map(ask)).await;
    let is_complete = knows_all_nodes && replies.iter().all(Option::is_some);
    let mut open = service.clients.sessions.in_use_by(principal);
    open.extend(replies.into_iter().flatten().flatten());
    match service.ended_sessions.compact(principal, open, is_complete) {
        Ok(false) => return,
        Ok(true) => {}
        Err(error) => tracing::warn!("the cutoff for ended sessions was not saved: {error}"),
    }
    peers.sync_soon();
}

/// Tells Redis and the other nodes of an end. After a failure, the next sync does that.
async fn share_end(service: &ServiceState, ended: EndedSession) -> Result<(), McpError> {
    let peers = service.peers;
    if put_ended(&service.records, &ended).await.is_ok() {
        peers.publish_acked(&SessionEnded(ended)).await;
        return Ok(());
    }
    peers.sync_soon();
    if peers.refuses_in_outage() { Err(McpError::Outage) } else { Ok(()) }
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
    let ended =
        EndedSession { principal: principal.into(), nonce: token.nonce, expires: token.expires };
    if let Err(error) = service.ended_sessions.add(&ended) {
        tracing::warn!("the end of a session was not saved: {error}");
    }
    service.release_session(token.nonce);
    let shared = if service.peers.is_cluster() { share_end(service, ended).await } else { Ok(()) };
    if service.ended_sessions.claim_compaction(principal) {
        compact(service, principal).await;
    }
    shared?;
    let _ = tokio::task::spawn_blocking(|| service.store.flush()).await;
    Ok(())
}
