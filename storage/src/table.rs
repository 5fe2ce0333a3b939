//! Reads and writes the records of one kind.

use std::sync::Arc;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sled::IVec;

use crate::StoreError;
use crate::database::Database;

/// A named set of records, stored as JSON so that a later release can add fields. Writes reach the
/// disk at the next flush, and never wait for it. Reads may, unless the table is resident.
#[derive(Clone)]
pub struct Table {
    database: Arc<Database>,
    name: IVec,
}

fn encode(record: &impl Serialize) -> Result<IVec, StoreError> {
    Ok(serde_json::to_vec(record)?.into())
}

fn decode<T: DeserializeOwned>(record: Option<IVec>) -> Result<Option<T>, StoreError> {
    Ok(record.map(|record| serde_json::from_slice(&record)).transpose()?)
}

impl Table {
    /// Returns a handle to the table `name`.
    pub(crate) fn new(database: Arc<Database>, name: &str) -> Self {
        Self { database, name: name.into() }
    }

    /// Returns the record under a key, if there is one.
    pub fn get<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>, StoreError> {
        decode(self.database.get(&self.name, key.as_ref())?)
    }

    /// Writes a record, replacing any under the same key.
    pub fn put(&self, key: impl AsRef<[u8]>, record: &impl Serialize) -> Result<(), StoreError> {
        let change = (key.as_ref().into(), Some(encode(record)?));
        self.database.contents.write().change(&self.name, [change])
    }

    /// Removes a record, if it exists.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<(), StoreError> {
        self.database.contents.write().change(&self.name, [(key.as_ref().into(), None)])
    }

    /// Removes the records whose keys fail the test.
    pub fn retain(&self, keep: impl Fn(&[u8]) -> bool) -> Result<(), StoreError> {
        self.scan::<IgnoredAny>(&[]).try_for_each(|entry| {
            let (key, _) = entry?;
            if keep(&key) { Ok(()) } else { self.remove(key) }
        })
    }

    /// Returns the keys and records from `first` on, in the order of their keys.
    pub fn scan<T: DeserializeOwned>(
        &self,
        first: &[u8],
    ) -> impl Iterator<Item = Result<(Vec<u8>, T), StoreError>> + use<T> {
        self.database.clone().scan(self.name.clone(), first.to_vec()).map(|entry| {
            let (key, record) = entry?;
            Ok((key.to_vec(), serde_json::from_slice(&record)?))
        })
    }

    /// Blocks until everything written so far is on disk.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.database.flush()
    }

    /// Writes the record, or removes it for `None`, if the present one passes the test. Returns
    /// whether it did.
    pub(crate) fn put_if<T: Serialize + DeserializeOwned>(
        &self,
        key: &[u8],
        record: Option<&T>,
        test: impl Fn(Option<T>) -> bool,
    ) -> Result<bool, StoreError> {
        let new = record.map(encode).transpose()?;
        self.database.change_if(&self.name, key, new, |found| Ok(test(decode(found)?)))
    }

    /// Writes all of the records or none.
    pub(crate) fn put_all<T: Serialize>(
        &self,
        records: impl IntoIterator<Item = (Vec<u8>, T)>,
    ) -> Result<(), StoreError> {
        let changes = records.into_iter().map(|(key, it)| Ok((key.into(), Some(encode(&it)?))));
        let changes = changes.collect::<Result<Vec<_>, StoreError>>()?;
        self.database.contents.write().change(&self.name, changes)
    }
}
