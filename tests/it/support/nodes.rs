//! Runs several gateways with one config, on one Redis.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use super::{Caller, Gateway, Port, Redis, With, key_of, user};

/// A cluster of gateways and its Redis.
pub struct Nodes {
    // In this order, so that the gateways are stopped first.
    nodes: Vec<Gateway>,
    pub redis: Redis,
}

impl Nodes {
    /// Returns once all of them listen. Unless `config` says otherwise, alice and bob are in the group `all`.
    #[track_caller]
    pub fn start(count: usize, config: Value) -> Self {
        Self::on(Redis::start(), count, config)
    }

    /// Starts this many nodes on the given Redis.
    #[track_caller]
    pub fn on(redis: Redis, count: usize, config: Value) -> Self {
        let config = Self::config(&redis, config);
        Self {
            nodes: (0..count).map(|_| Gateway::start_on(Port::reserve(), config.clone())).collect(),
            redis,
        }
    }

    /// Returns the whole config of a node.
    pub fn config(redis: &Redis, config: Value) -> Value {
        json!({
            "redis": {"url": redis.url()},
            "secretKey": "the secret that every node of this test shares",
            "groups": {"all": {}},
            "users": [user("alice", "all"), user("bob", "all")],
        })
        .with(config)
    }

    /// Starts three nodes, each with every server ready, or idle if it is lazy.
    #[track_caller]
    pub fn ready(config: Value) -> Self {
        let nodes = Self::start(3, config);
        nodes.iter().for_each(Gateway::wait_until_ready);
        nodes
    }

    /// Returns a caller that sends each request to the next node.
    pub fn user(&self, name: &str) -> Caller {
        Caller::among(self.iter().map(|node| node.address.clone()).collect()).key(&key_of(name))
    }
}

impl Deref for Nodes {
    type Target = Vec<Gateway>;

    fn deref(&self) -> &Vec<Gateway> {
        &self.nodes
    }
}

impl DerefMut for Nodes {
    fn deref_mut(&mut self) -> &mut Vec<Gateway> {
        &mut self.nodes
    }
}
