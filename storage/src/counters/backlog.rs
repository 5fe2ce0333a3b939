//! Keeps the counts that Redis has not taken in the data directory, for the node's next run.
//!
//! They keep the name of the run that made them and its batch numbers, so Redis takes none twice.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ledger::Count;
use crate::{Store, StoreError, Table};

/// The batches of counts that one run of a node has yet to get into Redis.
#[derive(Serialize, Deserialize)]
pub struct Backlog {
    /// The number of the batch before these.
    pub confirmed: u64,
    pub batches: Vec<Vec<Count>>,
}

/// The stored backlogs, by the name of the run that made each.
pub struct Backlogs {
    table: Table,
    /// True if this run has a stored backlog. It is locked while writing, so that an older backlog
    /// never overwrites a newer one.
    has_own: Mutex<bool>,
}

impl Backlogs {
    /// Opens the table of backlogs.
    pub fn open(store: &Store) -> Self {
        Self { table: store.table("unsent counts"), has_own: Mutex::new(false) }
    }

    /// Returns every stored backlog, with the name of its run.
    pub fn all(&self) -> Result<Vec<(String, Backlog)>, StoreError> {
        let named =
            |(node, backlog): (Vec<u8>, _)| (String::from_utf8_lossy(&node).into(), backlog);
        self.table.scan(&[]).map(|entry| entry.map(named)).collect()
    }

    /// Stores this run's backlog, or removes it if there is none. It blocks until that is on disk.
    pub fn set_own(
        &self,
        node: &str,
        backlog: impl FnOnce() -> Option<Backlog>,
    ) -> Result<(), StoreError> {
        let mut has_own = self.has_own.lock();
        let backlog = backlog();
        match &backlog {
            Some(backlog) => self.table.put(node, backlog)?,
            None if *has_own => self.remove(node)?,
            None => return Ok(()),
        }
        *has_own = backlog.is_some();
        self.table.flush()
    }

    /// Removes the backlog of a run.
    pub fn remove(&self, node: &str) -> Result<(), StoreError> {
        self.table.remove(node)
    }
}
