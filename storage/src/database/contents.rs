//! Presents the records in sled together with the changes that have yet to be written to it.

use std::collections::{BTreeMap, BTreeSet};

use sled::{IVec, Tree};

use crate::StoreError;

const MAX_WAITING_BYTES: usize = 64 << 20;
/// What a change takes in memory, beyond its key and record.
const OVERHEAD: usize = 100;
const PAGE: usize = 64;

/// Changes to records, by table and key. `None` removes the record.
pub type Changes = BTreeMap<IVec, BTreeMap<IVec, Option<IVec>>>;
/// The sled tree of each table, by name.
pub type Trees = BTreeMap<IVec, Tree>;

/// The records as a reader sees them.
pub struct Contents {
    /// The saved records, or the reason why they cannot be read.
    pub(super) trees: Result<Trees, String>,
    pub(super) waiting: Changes,
    pub(super) waiting_bytes: usize,
}

fn size(key: &IVec, record: &Option<IVec>) -> usize {
    OVERHEAD + key.len() + record.as_ref().map_or(0, |it| it.len())
}

impl Contents {
    /// Returns the saved records, or fails if they cannot be read.
    pub(super) fn trees(&self) -> Result<&Trees, StoreError> {
        self.trees.as_ref().map_err(|why| StoreError::Failing(why.clone()))
    }

    /// Returns the names of all tables, saved or not.
    pub(super) fn tables(&self) -> Result<BTreeSet<IVec>, StoreError> {
        Ok(self.trees()?.keys().chain(self.waiting.keys()).cloned().collect())
    }

    /// Returns a record as it is after the waiting changes.
    pub fn get(&self, table: &IVec, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        if let Some(record) = self.waiting.get(table).and_then(|changes| changes.get(key)) {
            return Ok(record.clone());
        }
        Ok(self.trees()?.get(table).map_or(Ok(None), |tree| tree.get(key))?)
    }

    /// Returns the next few keys from `first` on, with `None` for the records that were removed.
    /// The page is empty at the end of the table.
    pub(super) fn page(
        &self,
        table: &IVec,
        first: &[u8],
    ) -> Result<Vec<(IVec, Option<IVec>)>, StoreError> {
        let saved = self.trees()?.get(table).into_iter().flat_map(|tree| tree.range(first..));
        let saved = saved.take(PAGE).map(|entry| entry.map(|(key, record)| (key, Some(record))));
        let mut page = saved.collect::<sled::Result<BTreeMap<_, _>>>()?;
        let waiting = self.waiting.get(table).into_iter();
        let waiting = waiting.flat_map(|changes| changes.range(IVec::from(first)..));
        page.extend(waiting.take(PAGE).map(|(key, record)| (key.clone(), record.clone())));
        Ok(page.into_iter().take(PAGE).collect())
    }

    /// Queues changes for the next flush, or fails if too much is waiting already.
    pub fn change(
        &mut self,
        table: &IVec,
        changes: impl IntoIterator<Item = (IVec, Option<IVec>)>,
    ) -> Result<(), StoreError> {
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return Err(StoreError::Backlog);
        }
        for (key, record) in changes {
            self.waiting_bytes += size(&key, &record);
            let replaced =
                self.waiting.entry(table.clone()).or_default().insert(key.clone(), record);
            self.waiting_bytes -= replaced.map_or(0, |record| size(&key, &record));
        }
        Ok(())
    }

    /// Forgets the changes that the disk has taken, but not those made since.
    pub(super) fn forget_saved(&mut self, saved: &Changes) {
        self.waiting.retain(|table, changes| {
            changes
                .retain(|key, record| saved.get(table).and_then(|it| it.get(key)) != Some(record));
            !changes.is_empty()
        });
        let left = self.waiting.values().flatten();
        self.waiting_bytes = left.map(|(key, record)| size(key, record)).sum();
    }
}
