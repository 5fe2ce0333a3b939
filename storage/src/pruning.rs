//! Decides when the clock can be trusted enough to delete what has expired.
//!
//! The wall clock may be wrong for a while, in either direction. So a record is deleted only if
//! every reading in a week of running time has found it expired. Running time is measured by the
//! monotonic clock, and adds up across restarts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::calendar::PRUNE_INTERVAL;
use crate::{Store, StoreError, Table};

const SAVE_INTERVAL: Duration = Duration::from_secs(600);
const KEY: &str = "readings";

/// The lowest and highest readings of the wall clock in some span, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockReadings {
    pub earliest: u64,
    pub latest: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Progress {
    readings: ClockReadings,
    watched: Duration,
}

/// A schedule that watches the wall clock, and says when to prune and by what time.
pub struct PruneSchedule {
    table: Table,
    progress: Option<Progress>,
    unsaved: Duration,
}

impl PruneSchedule {
    /// Resumes from what earlier runs have seen. If that cannot be read, it starts again.
    pub fn open(store: &Store) -> Self {
        let table = store.table("clock");
        Self { progress: table.get(KEY).ok().flatten(), table, unsaved: Duration::ZERO }
    }

    /// Takes a reading, `elapsed` after the last. Once a week it returns that week's readings.
    pub fn observe(
        &mut self,
        now: u64,
        elapsed: Duration,
    ) -> Result<Option<ClockReadings>, StoreError> {
        let fresh = Progress {
            readings: ClockReadings { earliest: now, latest: now },
            watched: Duration::ZERO,
        };
        let progress = self.progress.get_or_insert(fresh);
        progress.readings.earliest = progress.readings.earliest.min(now);
        progress.readings.latest = progress.readings.latest.max(now);
        progress.watched += elapsed;
        let due = (progress.watched >= PRUNE_INTERVAL)
            .then(|| std::mem::replace(progress, fresh).readings);
        self.unsaved += elapsed;
        if due.is_some() || self.unsaved >= SAVE_INTERVAL {
            self.table.put(KEY, progress)?;
            self.unsaved = Duration::ZERO;
        }
        Ok(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::SECONDS_PER_DAY;

    #[test]
    fn a_wrong_clock_neither_hastens_pruning_nor_sets_its_time() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let (day, start) = (Duration::from_secs(SECONDS_PER_DAY), 20_000);
        // Each day is a run of its own. The first starts with the clock 500 days ahead.
        let due = [500, 1, 2, 3, 4, 5, 506, 7].map(|days| {
            PruneSchedule::open(&store).observe((start + days) * SECONDS_PER_DAY, day).unwrap()
        });
        let [earliest, latest] = [1, 506].map(|days| (start + days) * SECONDS_PER_DAY);
        let week = Some(ClockReadings { earliest, latest });
        assert_eq!(due, [None, None, None, None, None, None, week, None]);
    }
}
