//! Keeps the connection to Redis, notices an outage within a second, and learns who else is alive.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use greenroom_protocol::Json;
use greenroom_storage::Outage;
use tokio::time::{Instant, sleep, timeout};

use super::letter::{EVERYONE, Post};
use super::{Cluster, NodeId, Presence};
use crate::gateway::Gateway;

const CHECK: Duration = Duration::from_millis(200);
const ROLL_CALL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);

impl Cluster {
    pub(super) async fn keep(&'static self, gateway: &'static Gateway) {
        actix::spawn(self.send_news());
        self.run(move || self.keep_up(gateway));
        let mut reported = None;
        loop {
            let Err(outage) = self.stay_connected(gateway, &mut reported).await;
            self.redis.disconnect(outage.clone());
            self.peers.store(Arc::default());
            self.links.sever_all();
            self.standing.send_modify(|now| (now.connected, now.tried) = (None, true));
            if reported.replace(outage.clone()).is_none_or(|earlier| earlier != outage) {
                tracing::error!("Redis is unavailable: {outage}");
            }
            self.place_slots(gateway);
            sleep(RETRY).await;
        }
    }

    async fn stay_connected(
        &'static self,
        gateway: &'static Gateway,
        reported: &mut Option<Outage>,
    ) -> Result<Infallible, Outage> {
        let knew = self.redis.began();
        let (mut check, letters) = self.redis.connect(&[&self.id, EVERYONE]).await?.split();
        let reading = letters.for_each(async |letter| self.receive(gateway, letter));
        let watching = async {
            self.catch_up(gateway, knew).await?;
            let generation = self.standing.borrow().generation + 1;
            let mut told = self.presence(gateway, generation);
            self.call_roll(gateway, &told).await?;
            self.standing.send_replace(super::Standing {
                generation,
                connected: Some(Instant::now()),
                tried: true,
            });
            *reported = None;
            tracing::info!(node = &*self.id, peers = self.peers.load().len(), "joined the cluster");
            self.post(EVERYONE, Post::Changed, &[]).await?;
            let mut called = Instant::now();
            loop {
                let nudged = timeout(CHECK, self.nudge.notified()).await.is_ok();
                check().await?;
                if !nudged && called.elapsed() < ROLL_CALL {
                    continue;
                }
                called = Instant::now();
                let presence = self.presence(gateway, generation);
                if !self.call_roll(gateway, &presence).await? {
                    return Err(Outage("it had forgotten this node".into()));
                }
                if std::mem::replace(&mut told, presence) != told {
                    self.post(EVERYONE, Post::Changed, &[]).await?;
                }
            }
        };
        tokio::select! {
            () = reading => Err(Outage("it closed the connection".into())),
            outage = watching => outage,
        }
    }

    fn presence(&self, gateway: &Gateway, generation: u64) -> Presence {
        Presence { generation, slots: self.slots.filled_here(gateway) }
    }

    /// False if Redis no longer knew this node.
    async fn call_roll(&'static self, gateway: &Gateway, own: &Presence) -> Result<bool, Outage> {
        let asked = Instant::now();
        let roll = self.redis.report(&self.id, Json::of(own).text()).await?;
        let others = roll.nodes.into_iter().filter(|(node, _)| *node != *self.id);
        let peers: BTreeMap<NodeId, Presence> = others
            .filter_map(|(node, presence)| {
                Some((node.into(), serde_json::from_str(&presence).ok()?))
            })
            .collect();
        self.links.sever_stale(&peers, asked);
        self.peers.store(Arc::new(peers));
        self.place_slots(gateway);
        Ok(roll.was_known)
    }
}
