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
/// Some keys in order, with `None` for the records that were removed.
pub type Page = Vec<(IVec, Option<IVec>)>;
/// The sled tree of each table, by name.
pub type Trees = BTreeMap<IVec, Tree>;

/// The records as a reader sees them. No method of it that reads sled is called on the store's own
/// copy, so the lock on that is never held while the disk is at work.
pub struct Contents {
    /// The saved records, or the reason why they cannot be read.
    pub(super) trees: Result<Trees, String>,
    pub(super) waiting: Changes,
    pub(super) waiting_bytes: usize,
    /// All records of the tables that are kept in memory, with the waiting changes applied.
    pub(super) resident: BTreeMap<IVec, BTreeMap<IVec, IVec>>,
}

fn size(key: &IVec, record: &Option<IVec>) -> usize {
    OVERHEAD + key.len() + record.as_ref().map_or(0, |it| it.len())
}

impl Contents {
    /// Makes a view of these trees and changes. The changes do not count against the limit.
    pub(super) fn new(trees: Result<Trees, String>, waiting: Changes) -> Self {
        Self { trees, waiting, waiting_bytes: 0, resident: BTreeMap::new() }
    }

    /// Returns the saved records, or fails if they cannot be read.
    pub(super) fn trees(&self) -> Result<&Trees, StoreError> {
        self.trees.as_ref().map_err(|why| StoreError::Failing(why.clone()))
    }

    /// Returns the names of all tables, saved or not.
    pub(super) fn tables(&self) -> Result<BTreeSet<IVec>, StoreError> {
        Ok(self.trees()?.keys().chain(self.waiting.keys()).cloned().collect())
    }

    /// Returns a record or its absence, if that is known without reading sled.
    pub(super) fn get_in_memory(&self, table: &IVec, key: &[u8]) -> Option<Option<IVec>> {
        match self.resident.get(table) {
            Some(records) => Some(records.get(key).cloned()),
            None => self.waiting.get(table)?.get(key).cloned(),
        }
    }

    /// Returns what [`Self::page`] would, if the table is kept in memory.
    pub(super) fn page_in_memory(&self, table: &IVec, first: &[u8]) -> Option<Page> {
        let records = self.resident.get(table)?.range(IVec::from(first)..).take(PAGE);
        Some(records.map(|(key, record)| (key.clone(), Some(record.clone()))).collect())
    }

    /// Returns a copy of as much as [`Self::page`] needs for these arguments.
    pub(super) fn excerpt(&self, table: &IVec, first: &[u8]) -> Self {
        let waiting = self.waiting.get(table).map(|changes| {
            let changes = changes.range(IVec::from(first)..).take(PAGE);
            (table.clone(), changes.map(|(key, record)| (key.clone(), record.clone())).collect())
        });
        Self::new(self.trees.clone(), waiting.into_iter().collect())
    }

    /// Returns the next few keys from `first` on, with `None` for the records that were removed.
    /// The page is empty at the end of the table.
    pub(super) fn page(&self, table: &IVec, first: &[u8]) -> Result<Page, StoreError> {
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
            if let Some(resident) = self.resident.get_mut(table) {
                match record.clone() {
                    Some(record) => resident.insert(key.clone(), record),
                    None => resident.remove(&key),
                };
            }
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
