//! What a node checks of the Redis that it has reached: its format, whether it is the state that the
//! node knew, its clock, and its eviction policy.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, Script};

use super::{Outage, PATIENCE, Redis, promptly};
use crate::unix_millis;

const FORMAT: u32 = 1;

/// ARGV: our format, and when the state that this node knows began, or 0. The marker lives as long as usage.
static GREET: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local format = tonumber(redis.call('HGET', KEYS[1], 'format') or ARGV[1])
        if format > tonumber(ARGV[1]) then return {format, 0, 0, 0} end
        local time = redis.call('TIME')
        local now = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
        redis.call('HSETNX', KEYS[1], 'format', format)
        redis.call('HSETNX', KEYS[1], 'began', now)
        local began = redis.call('HGET', KEYS[1], 'began')
        if ARGV[2] ~= '0' and ARGV[2] ~= began then redis.call('HSETNX', KEYS[1], 'lost', now) end
        redis.call('EXPIRE', KEYS[1], 400 * 86400)
        return {format, now, began, redis.call('HGET', KEYS[1], 'lost') or 0}",
    )
});

/// How many milliseconds Redis's clock is ahead of ours.
#[derive(Default)]
pub(crate) struct Clock(AtomicI64);

impl Clock {
    /// From our seconds to Redis's.
    pub fn correct(&self, now: u64) -> u64 {
        now.saturating_add_signed(self.0.load(Ordering::Relaxed) / 1000)
    }

    /// When, on Redis's clock, a command that is sent now will have been given up.
    pub fn deadline(&self) -> u64 {
        unix_millis().saturating_add_signed(self.0.load(Ordering::Relaxed))
            + PATIENCE.as_millis() as u64
    }
}

impl Redis {
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// When the state that this node knows began, in milliseconds since 1970. It changes with a loss.
    pub fn began(&self) -> Option<u64> {
        Some(self.0.began.load(Ordering::Relaxed)).filter(|at| *at > 0)
    }

    /// Takes [`Self::began`] from an earlier run, so that a loss in between is noticed.
    pub fn recall(&self, began: u64) {
        self.0.began.store(began, Ordering::Relaxed);
    }

    pub(super) async fn greet(&self, connection: &mut MultiplexedConnection) -> Result<(), Outage> {
        let mut script = GREET.key(self.key("state"));
        script.arg(FORMAT).arg(self.began().unwrap_or(0));
        let asked = unix_millis();
        let (format, now, began, lost): (u32, u64, u64, u64) =
            promptly(script.invoke_async(connection)).await?;
        if format > FORMAT {
            return Err(Outage(format!(
                "it has format {format}, from a newer Greenroom; this one reads format {FORMAT}"
            )));
        }
        // Against the time of asking, so that a slow reply makes no deadline too early.
        self.0.clock.0.store(now as i64 - asked as i64, Ordering::Relaxed);
        self.recall(began);
        self.0.lost_at.store(lost, Ordering::Relaxed);
        Ok(())
    }

    /// Makes the checks of a new connection again.
    pub async fn review(&self) -> Result<(), Outage> {
        let mut connection = self.0.connection.read().clone()?;
        self.greet(&mut connection).await
    }

    /// None if Redis will not say.
    pub async fn eviction_policy(&self) -> Option<String> {
        self.query::<InfoDict>(redis::cmd("INFO").arg("memory")).await.ok()?.get("maxmemory_policy")
    }
}
