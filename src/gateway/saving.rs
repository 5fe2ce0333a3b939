//! Writes what waits in memory to the store, and once a week prunes what has expired.

use std::time::{Duration, Instant};

use greenroom_storage::{ClockReadings, PruneSchedule, StoreError};

use super::Gateway;
use crate::clock;

const SAVE_INTERVAL: Duration = Duration::from_millis(500);

impl Gateway {
    pub(super) fn save(&self) -> Result<(), StoreError> {
        // A store that is too far behind to take the counts needs its flush all the more.
        let counted = self.counters.save();
        self.store.flush().and(counted)
    }

    /// Ends every session if the store has lost records, since it no longer says which had ended.
    /// A node of a cluster learns that from Redis.
    pub(super) fn end_sessions_after_loss(&self) -> Result<(), StoreError> {
        if self.store.has_accepted_loss() && self.cluster.is_none() {
            self.ended_sessions.end_opened_between(0, clock::now())?;
            self.store.flush()?;
        }
        Ok(())
    }

    fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let counters = self.counters.prune(readings);
        let sessions = self.ended_sessions.prune(readings);
        counters.and(sessions).and(self.claims.prune(readings)).and(self.records.prune(readings))
    }

    /// Blocks its thread for good.
    pub(super) fn keep_saving(&self) {
        let (mut schedule, mut began) = (PruneSchedule::open(&self.store), Instant::now());
        loop {
            // A slow disk does not add to the wait.
            std::thread::sleep(SAVE_INTERVAL.saturating_sub(began.elapsed()));
            let elapsed = std::mem::replace(&mut began, Instant::now()).elapsed();
            let now = clock::now();
            let due = schedule.observe(now, elapsed);
            let pruned = due.and_then(|due| due.map_or(Ok(()), |readings| self.prune(readings)));
            let followed = self.counters.follow_clock(now);
            let saved = self.save().and(pruned).and(followed);
            self.telemetry.stored(saved.err().map(|error| error.to_string()));
        }
    }
}
