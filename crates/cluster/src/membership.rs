//! Keeps the connection to Redis, notices an outage within a second, and learns who else is alive.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use greenroom_protocol::Json;
use greenroom_storage::Outage;
use tokio::time::{Instant, sleep, timeout};

use super::envelope::{EVERYONE, Payload};
use super::{Cluster, Heartbeat, LocalNode, NodeId};

const CHECK: Duration = Duration::from_millis(200);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);

impl Cluster {
    pub(super) async fn keep(&'static self, local: &'static LocalNode) {
        actix::spawn(self.send_events());
        self.run(move || self.keep_up(local));
        let mut reported = None;
        loop {
            let Err(outage) = self.stay_connected(local, &mut reported).await;
            self.redis.disconnect(outage.clone());
            self.peers.store(Arc::default());
            self.links.sever_all();
            self.connection_state.send_modify(|now| (now.connected, now.tried) = (None, true));
            if reported.replace(outage.clone()).is_none_or(|earlier| earlier != outage) {
                tracing::error!("Redis is unavailable: {outage}");
            }
            self.place_slots(local);
            sleep(RETRY).await;
        }
    }

    async fn stay_connected(
        &'static self,
        local: &'static LocalNode,
        reported: &mut Option<Outage>,
    ) -> Result<Infallible, Outage> {
        let knew = self.redis.began();
        let (mut check, letters) = self.redis.connect(&[&self.id, EVERYONE]).await?.split();
        let reading = letters.for_each(async |letter| self.receive(local, letter));
        let watching = async {
            self.catch_up(local, knew).await?;
            let generation = self.connection_state.borrow().generation + 1;
            let mut told = self.heartbeat(local, generation);
            self.send_heartbeat(local, &told).await?;
            self.connection_state.send_replace(super::ConnectionState {
                generation,
                connected: Some(Instant::now()),
                tried: true,
            });
            *reported = None;
            tracing::info!(node = &*self.id, peers = self.peers.load().len(), "joined the cluster");
            self.send(EVERYONE, Payload::Changed, &[]).await?;
            let mut called = Instant::now();
            loop {
                let nudged = timeout(CHECK, self.nudge.notified()).await.is_ok();
                check().await?;
                if !nudged && called.elapsed() < HEARTBEAT_INTERVAL {
                    continue;
                }
                called = Instant::now();
                let heartbeat = self.heartbeat(local, generation);
                if !self.send_heartbeat(local, &heartbeat).await? {
                    return Err(Outage("it had forgotten this node".into()));
                }
                if std::mem::replace(&mut told, heartbeat) != told {
                    self.send(EVERYONE, Payload::Changed, &[]).await?;
                }
            }
        };
        tokio::select! {
            () = reading => Err(Outage("it closed the connection".into())),
            outage = watching => outage,
        }
    }

    fn heartbeat(&self, local: &LocalNode, generation: u64) -> Heartbeat {
        Heartbeat { generation, slots: self.slots.filled_here(local) }
    }

    /// False if Redis no longer knew this node.
    async fn send_heartbeat(
        &'static self,
        local: &LocalNode,
        own: &Heartbeat,
    ) -> Result<bool, Outage> {
        let asked = Instant::now();
        let roll = self.redis.report(&self.id, Json::of(own).text()).await?;
        let others = roll.nodes.into_iter().filter(|(node, _)| *node != *self.id);
        let peers: BTreeMap<NodeId, Heartbeat> = others
            .filter_map(|(node, heartbeat)| {
                Some((node.into(), serde_json::from_str(&heartbeat).ok()?))
            })
            .collect();
        self.links.sever_stale(&peers, asked);
        self.peers.store(Arc::new(peers));
        self.place_slots(local);
        Ok(roll.was_known)
    }
}
