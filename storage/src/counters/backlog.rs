//! Counts that Redis has not taken, kept in the data directory for the node's next run.
//!
//! They keep the name of the run that made them and its batch numbers, so Redis takes none twice.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ledger::Record;
use crate::{Store, StoreError, Table};

#[derive(Serialize, Deserialize)]
pub struct Backlog {
    /// The number of the batch before these.
    pub confirmed: u64,
    pub batches: Vec<Vec<Record>>,
}

/// By the name of each run.
pub struct Backlogs {
    shelf: Table,
    /// Whether this run's is there. It is held while writing, so that an older never lands on a newer.
    has_own: Mutex<bool>,
}

impl Backlogs {
    pub fn open(store: &Store) -> Self {
        Self { shelf: store.shelf("unsent counts"), has_own: Mutex::new(false) }
    }

    pub fn all(&self) -> Result<Vec<(String, Backlog)>, StoreError> {
        let named =
            |(node, backlog): (Vec<u8>, _)| (String::from_utf8_lossy(&node).into(), backlog);
        self.shelf.scan(&[]).map(|entry| entry.map(named)).collect()
    }

    /// Blocks until it is on disk.
    pub fn set_own(
        &self,
        node: &str,
        backlog: impl FnOnce() -> Option<Backlog>,
    ) -> Result<(), StoreError> {
        let mut has_own = self.has_own.lock();
        let backlog = backlog();
        match &backlog {
            Some(backlog) => self.shelf.put(node, backlog)?,
            None if *has_own => self.remove(node)?,
            None => return Ok(()),
        }
        *has_own = backlog.is_some();
        self.shelf.flush()
    }

    pub fn remove(&self, node: &str) -> Result<(), StoreError> {
        self.shelf.remove(node)
    }
}
