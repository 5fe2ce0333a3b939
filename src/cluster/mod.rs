//! What makes several nodes one gateway. They share only Redis, and never dial each other.
//!
//! The [`keeper`] holds the connection and the list of live nodes. [`news`] goes to every node, and
//! [`links`] carry streams to one, both as sealed [`letter`]s. [`placement`] and [`slots`] say which
//! node has a server that only one can have.

mod copies;
mod errand;
mod keeper;
mod letter;
mod links;
mod news;
mod placement;
mod slots;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_storage::{Outage, Redis};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub use self::copies::{exchange_ended, source_of};
pub use self::errand::Errand;
use self::links::Links;
pub use self::news::News;
use self::news::Newsroom;
use self::slots::{Filled, Slots};
pub use self::upkeep::RedisHealth;
use self::upkeep::Upkeep;
use crate::access::Sealer;
use crate::clock;
use crate::config::{self, OnOutage};
use crate::gateway::Gateway;

/// New for each run of a node.
pub type NodeId = Arc<str>;

pub struct Cluster {
    pub id: NodeId,
    pub redis: Redis,
    pub on_outage: OnOutage,
    /// Stops the calls of other nodes, once those from before the shutdown have ended.
    pub leaving: CancellationToken,
    /// From `secretKey` alone, which every node has.
    sealer: Sealer,
    /// The other live nodes. Empty during an outage.
    peers: ArcSwap<BTreeMap<NodeId, Presence>>,
    standing: watch::Sender<Standing>,
    /// Has the keeper report in now.
    nudge: Notify,
    /// The keeper's thread, which only moves letters. If it were held up, Redis would seem frozen.
    thread: actix::ArbiterHandle,
    /// The thread for other nodes' calls, and all else that may take long.
    errands: actix::ArbiterHandle,
    links: Links,
    newsroom: Newsroom,
    slots: Slots,
    upkeep: Upkeep,
}

/// How this node stands with Redis.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    /// Rises whenever this node may have missed messages, or been taken for dead.
    pub generation: u64,
    /// Since when.
    pub connected: Option<tokio::time::Instant>,
    /// The first attempt to reach Redis has ended.
    tried: bool,
}

/// What a node tells the others of itself, several times a second.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Presence {
    generation: u64,
    slots: BTreeMap<String, Filled>,
}

/// How an operator knows a node. A gateway without Redis has one too.
pub fn node_name(port: u16) -> String {
    format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy())
}

impl Cluster {
    /// Contacts nothing until it [`Self::join`]s.
    pub fn new(config: &config::Redis, secret_keys: &[String], port: u16) -> &'static Self {
        // The Redis client takes the process's default, and has none of its own.
        let _ = Arc::unwrap_or_clone(greenroom_actors::http::crypto_provider()).install_default();
        Box::leak(Box::new(Self {
            id: format!("{}/{}", node_name(port), hex::encode(clock::random::<3>())).into(),
            redis: Redis::new(config.settings.clone()),
            on_outage: config.on_outage,
            leaving: CancellationToken::new(),
            sealer: Sealer::new(secret_keys),
            peers: ArcSwap::default(),
            standing: watch::Sender::default(),
            nudge: Notify::new(),
            thread: actix::Arbiter::new().handle(),
            errands: actix::Arbiter::new().handle(),
            links: Links::default(),
            newsroom: Newsroom::default(),
            slots: Slots::default(),
            upkeep: Upkeep::default(),
        }))
    }

    /// Returns once the first attempt to reach Redis has ended, either way.
    pub async fn join(&'static self, gateway: &'static Gateway) {
        self.thread.spawn_fn(move || drop(actix::spawn(self.keep(gateway))));
        self.first_standing().await;
    }

    pub fn rekey(&self, secret_keys: &[String]) {
        self.sealer.rekey(secret_keys);
    }

    /// Until then, not being connected is no outage.
    async fn first_standing(&self) -> Standing {
        self.standing().wait_for(|now| now.tried).await.map(|now| *now).unwrap_or_default()
    }

    /// Changes with each connection to Redis and each outage.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    pub fn outage(&self) -> Option<Outage> {
        self.redis.outage()
    }

    /// Whether a node that is missing may only have yet to come back from an outage.
    pub fn is_unsettled(&self) -> bool {
        let Standing { generation, connected, .. } = *self.standing.borrow();
        connected.is_none_or(|since| generation > 1 && since.elapsed() < placement::HEAD_START)
    }

    pub async fn settled(&self) {
        while self.is_unsettled() {
            tokio::time::sleep(placement::HEAD_START / 10).await;
        }
    }

    /// On a thread that outlasts the workers in a shutdown.
    pub fn run<F: Future + 'static>(&self, task: impl FnOnce() -> F + Send + 'static) {
        self.errands.spawn_fn(move || drop(actix::spawn(task())));
    }

    pub fn is_peer(&self, node: &NodeId) -> bool {
        self.peers.load().contains_key(node)
    }

    /// The other live nodes, in order.
    pub fn peers(&self) -> Vec<NodeId> {
        self.peers.load().keys().cloned().collect()
    }
}
