//! Checks the Redis that a node has reached: its format, whether it has the state that the node
//! knew, its clock, and its eviction policy.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Instant;

use greenroom_util::clock::unix_millis;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{InfoDict, Script};

use super::{COMMAND_TIMEOUT, Outage, Redis, with_timeout};
use crate::calendar::PRUNE_INTERVAL;

const FORMAT: u32 = 1;
/// A change of Redis's clock by more milliseconds than this may have made keys expire.
const MAX_CLOCK_STEP: u64 = 60_000;

/// Checks the format and the age of Redis's state, and advances the node's mark.
///
/// KEYS are the state and, for a node, its mark. ARGV has our format, when the state that this node
/// knows began or 0, the mark's last value, whether this node has found a loss by itself, and how
/// long the clock is watched.
///
/// The mark rises with each call, so one that is lower shows an older snapshot. `settled` is the
/// lowest reading of the clock in the last span that was watched. The state has no expiry, which
/// one wrong reading would set off.
static CHECK_STATE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local function get(field) return redis.call('HGET', KEYS[1], field) end
        local function set(field, number) redis.call('HSET', KEYS[1], field, string.format('%.0f', number)) end
        local format = tonumber(get('format') or ARGV[1])
        if format > tonumber(ARGV[1]) then return {format, 0, 0, 0, 0, 0, 0, 0} end
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        if not get('format') then set('format', format) end
        if not get('began') then set('began', now) end
        redis.call('PERSIST', KEYS[1])
        local is_emptied = ARGV[2] ~= '0' and ARGV[2] ~= get('began')
        if is_emptied and not get('lost') then set('lost', now) end

        local mark, is_behind = 0, false
        if KEYS[2] then
            mark = tonumber(redis.call('GET', KEYS[2]) or 0)
            is_behind = mark < tonumber(ARGV[3])
            mark = math.max(mark, tonumber(ARGV[3])) + 1
            redis.call('SET', KEYS[2], string.format('%.0f', mark), 'EX', 400 * 86400)
        end
        if (is_behind or ARGV[4] == '1') and not is_emptied then set('rolledBack', now) end

        local step = now - (get('seen') or now)
        local watched = (get('watched') or 0) + (step > 0 and step < 10000 and step or 0)
        local earliest = math.min(now, tonumber(get('earliest') or now))
        if watched >= tonumber(ARGV[5]) then
            set('settled', earliest)
            watched, earliest = 0, now
        end
        set('seen', now)
        set('watched', watched)
        set('earliest', earliest)
        return {format, now, get('began'), get('lost') or 0, get('rolledBack') or 0,
            get('settled') or 0, mark, (is_behind or is_emptied) and 1 or 0}",
    )
});

/// Redis's clock, followed by the monotonic clock so that this machine's time of day has no part.
pub(crate) struct Clock {
    origin: Instant,
    /// Redis's time at `origin`, in milliseconds since 1970. It is 0 until Redis has been reached.
    at_origin: AtomicI64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { origin: Instant::now(), at_origin: AtomicI64::new(0) }
    }
}

impl Clock {
    fn elapsed(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    fn millis(&self) -> Option<u64> {
        let at_origin = self.at_origin.load(Ordering::Relaxed);
        (at_origin != 0).then(|| self.elapsed().saturating_add_signed(at_origin))
    }

    /// Returns Redis's time in seconds, or our own, `now`, if Redis has never been reached.
    pub fn correct(&self, now: u64) -> u64 {
        self.millis().map_or(now, |millis| millis / 1000)
    }

    /// Returns the time, on Redis's clock, at which a command that is sent now will have been given
    /// up.
    pub fn deadline(&self) -> u64 {
        self.millis().unwrap_or_else(unix_millis) + COMMAND_TIMEOUT.as_millis() as u64
    }

    /// Takes the reply to a command that was sent at `asked`. Returns true if the clock has jumped.
    fn set(&self, millis: u64, asked: u64) -> bool {
        // Against the time of asking, so that a slow reply makes no deadline too early.
        let at_origin = millis as i64 - asked as i64;
        let before = self.at_origin.swap(at_origin, Ordering::Relaxed);
        before != 0 && before.abs_diff(at_origin) > MAX_CLOCK_STEP
    }
}

/// The state by which a node notices that Redis has lost some of its data.
#[derive(Default)]
pub(super) struct LossDetector {
    /// The name of this node's mark, and the last value that Redis gave it.
    mark: Mutex<Option<(String, u64)>>,
    epoch: AtomicU64,
    losses: AtomicU64,
    has_unreported_loss: AtomicBool,
    rolled_back_at: AtomicU64,
    settled_time: AtomicU64,
}

impl Redis {
    /// Returns Redis's clock, as this node follows it.
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Makes Redis keep a mark under `name`: a number that rises with each check, so that an older
    /// snapshot is noticed. `last` is the [`Self::mark`] of an earlier run, or 0.
    pub fn keep_mark(&self, name: &str, last: u64) {
        *self.0.detector.mark.lock() = Some((self.key(&format!("mark:{name}")), last));
    }

    /// Returns the last value of this node's mark.
    pub fn mark(&self) -> u64 {
        self.0.detector.mark.lock().as_ref().map_or(0, |(_, value)| *value)
    }

    /// Returns a number that rises whenever Redis may have lost something.
    pub fn epoch(&self) -> u64 {
        self.0.detector.epoch.load(Ordering::Acquire)
    }

    /// Returns how often this node has found that Redis did lose something.
    pub fn losses(&self) -> u64 {
        self.0.detector.losses.load(Ordering::Acquire)
    }

    /// Notes that Redis may have lost something, so that the known totals are restored.
    pub(crate) fn suspect_loss(&self) {
        self.0.detector.epoch.fetch_add(1, Ordering::AcqRel);
    }

    fn note_loss(&self) {
        self.0.detector.losses.fetch_add(1, Ordering::AcqRel);
        self.suspect_loss();
    }

    /// Notes a loss that the mark did not show. The next check tells the other nodes.
    pub(crate) fn report_loss(&self) {
        self.0.detector.has_unreported_loss.store(true, Ordering::Relaxed);
        self.note_loss();
    }

    /// Returns when Redis was last found to have lost part of its state, in milliseconds since 1970.
    pub fn rolled_back_at(&self) -> Option<u64> {
        Some(self.0.detector.rolled_back_at.load(Ordering::Relaxed)).filter(|at| *at > 0)
    }

    /// Returns a time, in seconds, that Redis's clock has been past for a week. It is 0 at first.
    pub(crate) fn settled_time(&self) -> u64 {
        self.0.detector.settled_time.load(Ordering::Relaxed)
    }

    /// Returns when the state that this node knows was created, in milliseconds since 1970. It
    /// changes when Redis is emptied.
    pub fn created_at(&self) -> Option<u64> {
        Some(self.0.created_at.load(Ordering::Relaxed)).filter(|at| *at > 0)
    }

    /// Sets [`Self::created_at`] to its value in an earlier run, so that a loss in between is
    /// noticed.
    pub fn set_created_at(&self, created_at: u64) {
        self.0.created_at.store(created_at, Ordering::Relaxed);
    }

    /// Checks Redis's format, follows its clock, and notes whether it has lost anything.
    pub(super) async fn check_state(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> Result<(), Outage> {
        let (detector, mut script) = (&self.0.detector, CHECK_STATE.key(self.key("state")));
        let (mark_key, last_mark) = detector.mark.lock().clone().unzip();
        let reports_loss = detector.has_unreported_loss.load(Ordering::Relaxed);
        script
            .key(mark_key)
            .arg(FORMAT)
            .arg(self.created_at().unwrap_or(0))
            .arg(last_mark.unwrap_or(0));
        script.arg(reports_loss).arg(PRUNE_INTERVAL.as_millis() as u64);
        let asked = self.0.clock.elapsed();
        let reply: (u32, u64, u64, u64, u64, u64, u64, bool) =
            with_timeout(script.invoke_async(connection)).await?;
        let (format, now, created_at, lost, rolled_back, settled, mark, has_lost) = reply;
        if format > FORMAT {
            return Err(Outage(format!(
                "it has format {format}, from a newer Greenroom; this one reads format {FORMAT}"
            )));
        }
        let has_jumped = self.0.clock.set(now, asked);
        if let Some((_, last)) = &mut *detector.mark.lock() {
            *last = mark.max(*last);
        }
        detector.has_unreported_loss.fetch_and(!reports_loss, Ordering::Relaxed);
        detector.settled_time.store(settled / 1000, Ordering::Relaxed);
        // Another node may have found a loss that this one would not see.
        let is_new_loss =
            detector.rolled_back_at.swap(rolled_back, Ordering::Relaxed) < rolled_back;
        if has_lost {
            self.note_loss();
        } else if has_jumped || is_new_loss {
            self.suspect_loss();
        }
        self.set_created_at(created_at);
        self.0.lost_at.store(lost, Ordering::Relaxed);
        Ok(())
    }

    /// Repeats the checks that are made on a new connection.
    pub async fn recheck(&self) -> Result<(), Outage> {
        let mut connection = self.0.connection.read().clone()?;
        self.check_state(&mut connection).await
    }

    /// Returns Redis's `maxmemory-policy`, or `None` if it will not say.
    pub async fn eviction_policy(&self) -> Option<String> {
        self.query::<InfoDict>(redis::cmd("INFO").arg("memory")).await.ok()?.get("maxmemory_policy")
    }
}
