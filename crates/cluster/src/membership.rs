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

const PING_INTERVAL: Duration = Duration::from_millis(200);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl Cluster {
    /// Connects to Redis, and connects again after each outage, for as long as the node runs.
    pub(super) async fn maintain_connection(&'static self, local: &'static LocalNode) {
        actix::spawn(self.send_events());
        self.run(move || self.run_sync(local));
        let mut reported = None;
        loop {
            let Err(outage) = self.stay_connected(local, &mut reported).await;
            self.redis.disconnect(outage.clone());
            self.peers.store(Arc::default());
            self.links.disconnect_all();
            self.connection_state.send_modify(|now| (now.connected, now.tried) = (None, true));
            if reported.replace(outage.clone()).is_none_or(|earlier| earlier != outage) {
                tracing::error!("Redis is unavailable: {outage}");
            }
            self.place_slots(local);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Connects once, then receives envelopes and sends heartbeats until the connection fails.
    async fn stay_connected(
        &'static self,
        local: &'static LocalNode,
        reported: &mut Option<Outage>,
    ) -> Result<Infallible, Outage> {
        let known_start = self.redis.created_at();
        let (mut check, envelopes) = self.redis.connect(&[&self.id, EVERYONE]).await?.split();
        let reading = envelopes.for_each(async |envelope| self.receive(local, envelope));
        let watching = async {
            self.catch_up(local, known_start).await?;
            let generation = self.connection_state.borrow().generation + 1;
            let mut announced = self.heartbeat(local, generation);
            self.send_heartbeat(local, &announced).await?;
            self.connection_state.send_replace(super::ConnectionState {
                generation,
                connected: Some(Instant::now()),
                tried: true,
            });
            *reported = None;
            tracing::info!(node = &*self.id, peers = self.peers.load().len(), "joined the cluster");
            self.send(EVERYONE, Payload::Changed, &[]).await?;
            let mut last_heartbeat = Instant::now();
            loop {
                let is_due = timeout(PING_INTERVAL, self.heartbeat_due.notified()).await.is_ok();
                check().await?;
                if !is_due && last_heartbeat.elapsed() < HEARTBEAT_INTERVAL {
                    continue;
                }
                last_heartbeat = Instant::now();
                let heartbeat = self.heartbeat(local, generation);
                if !self.send_heartbeat(local, &heartbeat).await? {
                    return Err(Outage("it had forgotten this node".into()));
                }
                if std::mem::replace(&mut announced, heartbeat) != announced {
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

    /// Sends this node's heartbeat, and takes up those of the others. Returns false if Redis no longer
    /// knew this node.
    async fn send_heartbeat(
        &'static self,
        local: &LocalNode,
        own: &Heartbeat,
    ) -> Result<bool, Outage> {
        let asked = Instant::now();
        let members = self.redis.send_heartbeat(&self.id, Json::of(own).text()).await?;
        let others = members.nodes.into_iter().filter(|(node, _)| *node != *self.id);
        let peers: BTreeMap<NodeId, Heartbeat> = others
            .filter_map(|(node, heartbeat)| {
                Some((node.into(), serde_json::from_str(&heartbeat).ok()?))
            })
            .collect();
        self.links.disconnect_stale(&peers, asked);
        self.peers.store(Arc::new(peers));
        self.place_slots(local);
        Ok(members.was_known)
    }
}
