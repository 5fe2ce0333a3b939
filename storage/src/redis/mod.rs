//! Connects to the Redis or Valkey that the nodes of a cluster share.
//!
//! Every key has the same hash tag, so a script may touch any of them, under Redis Cluster too.

mod connect;
mod membership;
mod persistence;
mod records;
mod state;
#[cfg(test)]
pub(crate) mod test_server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult, ScriptInvocation};

pub use self::connect::{RedisSettings, Sentinels, check_url};
pub use self::persistence::Persistence;
pub(crate) use self::records::Expect;
use self::state::{Clock, LossDetector};

/// How long a command may take. A caller must hear of an outage within a second.
const COMMAND_TIMEOUT: Duration = Duration::from_millis(750);

/// The error for a Redis that is down, frozen or refusing. The text holds no password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

impl From<redis::RedisError> for Outage {
    fn from(error: redis::RedisError) -> Self {
        Self(error.to_string())
    }
}

/// A shared handle to Redis. It starts out disconnected. Its owner calls [`Redis::connect`], and
/// [`Redis::disconnect`] on an outage.
#[derive(Clone)]
pub struct Redis(Arc<Inner>);

struct Inner {
    settings: RedisSettings,
    connection: RwLock<Result<MultiplexedConnection, Outage>>,
    /// When Redis was last found empty, in milliseconds since 1970, or 0.
    lost_at: AtomicU64,
    /// When Redis's present state was created, in milliseconds since 1970, or 0.
    created_at: AtomicU64,
    clock: Clock,
    detector: LossDetector,
}

async fn with_timeout<T>(reply: impl Future<Output = RedisResult<T>>) -> Result<T, Outage> {
    let reply = tokio::time::timeout(COMMAND_TIMEOUT, reply).await;
    Ok(reply.map_err(|_| Outage(format!("no answer within {COMMAND_TIMEOUT:?}")))??)
}

impl Redis {
    /// Makes a handle that is not connected yet.
    pub fn new(settings: RedisSettings) -> Self {
        let connection = RwLock::new(Err(Outage("not connected yet".into())));
        let (lost_at, created_at, clock, detector) = Default::default();
        Self(Arc::new(Inner { settings, connection, lost_at, created_at, clock, detector }))
    }

    /// Drops the connection. Until the next one, every command fails at once with this cause.
    pub fn disconnect(&self, cause: Outage) {
        *self.0.connection.write() = Err(cause);
    }

    /// Returns why there is no connection, or `None` if there is one.
    pub fn outage(&self) -> Option<Outage> {
        self.0.connection.read().as_ref().err().cloned()
    }

    /// Returns when Redis was last found to have lost all or part of its state, in milliseconds
    /// since 1970.
    pub fn lost_at(&self) -> Option<u64> {
        self.emptied_at().max(self.rolled_back_at())
    }

    /// Returns when it was last found to have lost all of its state.
    pub(crate) fn emptied_at(&self) -> Option<u64> {
        Some(self.0.lost_at.load(Ordering::Relaxed)).filter(|at| *at > 0)
    }

    /// Returns the configured prefix of this gateway's keys.
    pub fn prefix(&self) -> &str {
        &self.0.settings.prefix
    }

    /// Returns the full key for `name`, with the prefix as its hash tag.
    pub(crate) fn key(&self, name: &str) -> String {
        format!("{{{}}}:{name}", self.0.settings.prefix)
    }

    /// Returns the full name of a channel. Channels belong to no database, so its number keeps two
    /// gateways on one server apart.
    fn channel(&self, name: &str) -> String {
        self.key(&format!("{}:to:{name}", self.0.settings.database()))
    }

    /// Runs a command. After an error, the command may or may not have run.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Outage> {
        let mut connection = self.0.connection.read().clone()?;
        with_timeout(command.query_async(&mut connection)).await
    }

    /// Runs a script. After an error, it may or may not have run.
    pub(crate) async fn invoke<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, Outage> {
        let mut connection = self.0.connection.read().clone()?;
        with_timeout(script.invoke_async(&mut connection)).await
    }

    /// Publishes a message, and returns how many nodes got it.
    pub async fn publish(&self, channel: &str, message: &[u8]) -> Result<usize, Outage> {
        self.query(redis::cmd("PUBLISH").arg(self.channel(channel)).arg(message)).await
    }
}
