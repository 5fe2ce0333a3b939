//! Keeps this node's counts and copies in step with Redis, and reports a loss of its state.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use greenroom_actors::tunnel::Stream;
use greenroom_storage::{Meter, OnOutage, Outage, Store, StoreError};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use super::{Cluster, Errand};
use crate::clock;
use crate::gateway::Gateway;

const SEND_INTERVAL: Duration = Duration::from_millis(500);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// How long a report waits for the last counts of another node.
const GATHER_PATIENCE: Duration = Duration::from_secs(1);
/// In the data directory: when the state under each prefix began.
const SHELF: &str = "redis";

#[derive(Default)]
pub(super) struct Upkeep {
    send: Notify,
    is_behind: AtomicBool,
    exchange: Notify,
}

impl Upkeep {
    pub fn exchange_soon(&self) {
        self.is_behind.store(true, Ordering::Relaxed);
        self.exchange.notify_one();
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisHealth {
    /// Why it is unavailable. Null while it is well.
    pub error: Option<String>,
    /// When it was found to have lost its state, in milliseconds since 1970.
    pub state_lost_at: Option<u64>,
}

impl Cluster {
    pub fn redis_health(&self) -> RedisHealth {
        RedisHealth { error: self.outage().map(|it| it.0), state_lost_at: self.redis.lost_at() }
    }

    /// Whether requests that need Redis are being refused.
    pub fn is_refusing(&self) -> bool {
        self.on_outage == OnOutage::Refuse && self.outage().is_some()
    }

    pub fn recall_state(&self, store: &Store) -> Result<(), StoreError> {
        if let Some(began) = store.shelf(SHELF).get(self.redis.prefix())? {
            self.redis.recall(began);
        }
        Ok(())
    }

    /// For each new connection. `knew` is when the state that this node knew before began.
    pub(super) async fn catch_up(
        &self,
        gateway: &Gateway,
        knew: Option<u64>,
    ) -> Result<(), Outage> {
        self.note_state(gateway, knew);
        gateway.counters.send().await?;
        if let Some(policy) = self.redis.eviction_policy().await.filter(|it| it != "noeviction") {
            tracing::warn!(
                "Redis may drop counters and ended sessions: its maxmemory-policy is {policy}, and should be noeviction"
            );
        }
        self.exchange(gateway).await
    }

    fn note_state(&self, gateway: &Gateway, knew: Option<u64>) {
        let began = self.redis.began();
        if began == knew {
            return;
        }
        // A full disk is reported elsewhere.
        let _ = gateway.store.shelf(SHELF).put(self.redis.prefix(), &began);
        if knew.is_some() {
            tracing::error!(
                "Redis has lost its state, so limits and usage start from zero; give it persistence"
            );
            gateway.counters.forget_known();
            self.upkeep.exchange_soon();
        }
    }

    async fn exchange(&self, gateway: &Gateway) -> Result<(), Outage> {
        self.upkeep.is_behind.store(false, Ordering::Relaxed);
        match self.exchange_copies(gateway).await {
            Err(StoreError::Outage(outage)) => {
                self.upkeep.is_behind.store(true, Ordering::Relaxed);
                return Err(outage);
            }
            Err(error) => tracing::error!("what Redis holds could not be read: {error}"),
            Ok(()) => {}
        }
        Ok(())
    }

    /// The keeper reports outages, and what fails here is tried again.
    pub(super) async fn keep_up(&self, gateway: &Gateway) {
        let sending = async {
            loop {
                let _ = timeout(SEND_INTERVAL, self.upkeep.send.notified()).await;
                let _ = gateway.counters.send().await;
            }
        };
        let exchanging = async {
            loop {
                let _ = timeout(REVIEW_INTERVAL, self.upkeep.exchange.notified()).await;
                if self.upkeep.is_behind.load(Ordering::Relaxed) {
                    let _ = self.exchange(gateway).await;
                }
            }
        };
        let reviewing = async {
            loop {
                sleep(REVIEW_INTERVAL).await;
                let knew = self.redis.began();
                if self.redis.review().await.is_ok() {
                    self.note_state(gateway, knew);
                }
                // An outage is to start from what the other nodes have counted too.
                if self.on_outage == OnOutage::Local {
                    let _ = gateway.counters.used(&limited_meters(gateway), clock::now()).await;
                }
            }
        };
        tokio::join!(sending, exchanging, reviewing);
    }

    /// For what counts against a budget, which the other nodes are to know at once.
    pub fn send_counts_soon(&self) {
        self.upkeep.send.notify_one();
    }

    /// Has every node send what it has counted. One that is slow does so by itself, later.
    pub async fn gather_counts(&'static self, gateway: &Gateway) -> Result<(), Outage> {
        gateway.counters.send().await?;
        let ask = async |node| {
            self.send_on(&node, &Errand::SendCounts).await.ok()?.rx.recv::<bool>(16).await.ok()
        };
        let _ = timeout(GATHER_PATIENCE, join_all(self.peers().into_iter().map(ask))).await;
        Ok(())
    }
}

pub(super) async fn send_counts(gateway: &Gateway, mut stream: Stream) {
    let _ = stream.tx.send(&gateway.counters.send().await.is_ok()).await;
}

fn limited_meters(gateway: &Gateway) -> Vec<Meter> {
    let live = gateway.live.load();
    let meters = live.access.principals().flat_map(|it| {
        let limits = it.limits.iter().chain(&it.budgets);
        limits.filter_map(|limit| it.account.meter(limit.owner, limit.window)).collect::<Vec<_>>()
    });
    meters.collect::<HashSet<_>>().into_iter().collect()
}
