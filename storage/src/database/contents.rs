//! What a reader sees: the records in sled, under the changes that the disk has yet to take.

use std::collections::{BTreeMap, BTreeSet};

use sled::{IVec, Tree};

use crate::StoreError;

const MAX_WAITING_BYTES: usize = 64 << 20;
/// What a change takes in memory, beyond its key and record.
const OVERHEAD: usize = 100;
const PAGE: usize = 64;

/// By shelf and key. None removes the record.
pub type Changes = BTreeMap<IVec, BTreeMap<IVec, Option<IVec>>>;
pub type Trees = BTreeMap<IVec, Tree>;

pub struct Contents {
    /// Or why they cannot be read.
    pub(super) trees: Result<Trees, String>,
    pub(super) waiting: Changes,
    pub(super) waiting_bytes: usize,
}

fn size(key: &IVec, record: &Option<IVec>) -> usize {
    OVERHEAD + key.len() + record.as_ref().map_or(0, |it| it.len())
}

impl Contents {
    pub(super) fn trees(&self) -> Result<&Trees, StoreError> {
        self.trees.as_ref().map_err(|why| StoreError::Failing(why.clone()))
    }

    pub(super) fn shelves(&self) -> Result<BTreeSet<IVec>, StoreError> {
        Ok(self.trees()?.keys().chain(self.waiting.keys()).cloned().collect())
    }

    pub fn get(&self, shelf: &IVec, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        if let Some(record) = self.waiting.get(shelf).and_then(|changes| changes.get(key)) {
            return Ok(record.clone());
        }
        Ok(self.trees()?.get(shelf).map_or(Ok(None), |tree| tree.get(key))?)
    }

    /// The next few keys from `first` on, with None for those that were removed. Empty at the end.
    pub(super) fn page(
        &self,
        shelf: &IVec,
        first: &[u8],
    ) -> Result<Vec<(IVec, Option<IVec>)>, StoreError> {
        let saved = self.trees()?.get(shelf).into_iter().flat_map(|tree| tree.range(first..));
        let saved = saved.take(PAGE).map(|entry| entry.map(|(key, record)| (key, Some(record))));
        let mut page = saved.collect::<sled::Result<BTreeMap<_, _>>>()?;
        let waiting = self.waiting.get(shelf).into_iter();
        let waiting = waiting.flat_map(|changes| changes.range(IVec::from(first)..));
        page.extend(waiting.take(PAGE).map(|(key, record)| (key.clone(), record.clone())));
        Ok(page.into_iter().take(PAGE).collect())
    }

    pub fn change(
        &mut self,
        shelf: &IVec,
        changes: impl IntoIterator<Item = (IVec, Option<IVec>)>,
    ) -> Result<(), StoreError> {
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return Err(StoreError::Backlog);
        }
        for (key, record) in changes {
            self.waiting_bytes += size(&key, &record);
            let replaced =
                self.waiting.entry(shelf.clone()).or_default().insert(key.clone(), record);
            self.waiting_bytes -= replaced.map_or(0, |record| size(&key, &record));
        }
        Ok(())
    }

    /// Forgets the changes that the disk has taken, but not those made since.
    pub(super) fn settle(&mut self, saved: &Changes) {
        self.waiting.retain(|shelf, changes| {
            changes
                .retain(|key, record| saved.get(shelf).and_then(|it| it.get(key)) != Some(record));
            !changes.is_empty()
        });
        let left = self.waiting.values().flatten();
        self.waiting_bytes = left.map(|(key, record)| size(key, record)).sum();
    }
}
