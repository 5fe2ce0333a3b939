//! Writes what waits in memory to the store, and once a day prunes what has expired.

use std::time::{Duration, Instant};

use greenroom_storage::{Day, StoreError};

use super::Gateway;
use crate::clock;

const SAVE_INTERVAL: Duration = Duration::from_millis(500);

impl Gateway {
    pub(super) fn save(&self) -> Result<(), StoreError> {
        // A store that is too far behind to take the counts needs its flush all the more.
        let counted = self.counters.save();
        self.store.flush().and(counted)
    }

    /// Blocks its thread for good.
    pub(super) fn keep_saving(&self) {
        let (mut pruned, mut began) = (None, Instant::now());
        loop {
            // A slow disk does not add to the wait.
            std::thread::sleep(SAVE_INTERVAL.saturating_sub(began.elapsed()));
            began = Instant::now();
            let now = clock::now();
            let today = Day::of(now);
            let prune = match pruned.replace(today) == Some(today) {
                true => Ok(()),
                false => {
                    self.counters.prune(now).and(self.claims.prune(now)).and(self.records.prune())
                }
            };
            self.telemetry.stored(self.save().and(prune).err().map(|error| error.to_string()));
        }
    }
}
