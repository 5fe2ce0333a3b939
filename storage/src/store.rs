//! The embedded database. Each kind of record has a shelf of its own.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Outage, data_dir};

/// sled's default is a gibibyte, and everything hot is in our own memory anyway.
const CACHE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it has format {found}, from a newer Greenroom; this one reads format {known}")]
    Newer { found: u32, known: u32 },
    #[error("it is not a Greenroom data directory: {0}")]
    Foreign(String),
    #[error("another Greenroom is using it")]
    InUse,
    #[error("a record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error("Redis is unavailable: {0}")]
    Outage(#[from] Outage),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] sled::Error),
}

pub struct Store {
    db: sled::Db,
    dir: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        data_dir::claim(dir)?;
        // sled has a lock too, but reports it as an ordinary I/O error.
        let lock = File::open(dir)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let config = sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.path(dir.join("store")).open()?;
        Ok(Self { db, dir: dir.canonicalize()?, _lock: lock })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn shelf(&self, name: &str) -> Result<Shelf, StoreError> {
        Ok(Shelf(self.db.open_tree(name)?))
    }

    /// Blocks until everything written so far is on disk.
    pub fn flush(&self) -> Result<(), StoreError> {
        Ok(self.db.flush().map(drop)?)
    }

    /// The key in `admin.key`, which `generate` makes when the file is missing or empty.
    pub fn admin_key(&self, generate: impl FnOnce() -> String) -> Result<String, StoreError> {
        Self::key_file(&data_dir::admin_key_path(&self.dir), generate)
    }

    /// The key in `token.key`. It is kept out of the database, whose tokens it seals.
    pub fn token_key(&self, generate: impl FnOnce() -> String) -> Result<String, StoreError> {
        Self::key_file(&self.dir.join("token.key"), generate)
    }

    fn key_file(path: &Path, generate: impl FnOnce() -> String) -> Result<String, StoreError> {
        match fs::read_to_string(path) {
            Ok(text) if !text.trim().is_empty() => return Ok(text.trim().to_owned()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            Ok(_) | Err(_) => {}
        }
        let key = generate();
        data_dir::write_private(path, &format!("{key}\n"))?;
        Ok(key)
    }

    /// A secret that `generate` makes once, and that is the same ever after.
    pub fn secret(
        &self,
        name: &str,
        generate: impl FnOnce() -> String,
    ) -> Result<String, StoreError> {
        let secrets = self.shelf("secrets")?;
        if let Some(secret) = secrets.get(name)? {
            return Ok(secret);
        }
        let secret = generate();
        secrets.put(name, &secret)?;
        self.flush()?;
        Ok(secret)
    }
}

/// Records as JSON, so that a later release can add fields. Writes reach the disk at the next flush.
#[derive(Clone)]
pub struct Shelf(sled::Tree);

impl Shelf {
    pub fn get<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>, StoreError> {
        Ok(self.0.get(key)?.map(|record| serde_json::from_slice(&record)).transpose()?)
    }

    pub fn put(&self, key: impl AsRef<[u8]>, record: &impl Serialize) -> Result<(), StoreError> {
        Ok(self.0.insert(key, serde_json::to_vec(record)?).map(drop)?)
    }

    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<(), StoreError> {
        Ok(self.0.remove(key).map(drop)?)
    }

    /// The keys and records from `first` on, in the order of their keys.
    pub fn scan<T: DeserializeOwned>(
        &self,
        first: &[u8],
    ) -> impl Iterator<Item = Result<(Vec<u8>, T), StoreError>> + use<T> {
        self.0.range(first..).map(|entry| {
            let (key, record) = entry?;
            Ok((key.to_vec(), serde_json::from_slice(&record)?))
        })
    }

    /// Blocks until everything written so far is on disk.
    pub fn flush(&self) -> Result<(), StoreError> {
        Ok(self.0.flush().map(drop)?)
    }

    /// Writes the record, or removes with None, if what is there at that moment passes the test.
    pub(crate) fn put_if<T: Serialize + DeserializeOwned>(
        &self,
        key: &[u8],
        record: Option<&T>,
        test: impl Fn(Option<T>) -> bool,
    ) -> Result<bool, StoreError> {
        let new = record.map(serde_json::to_vec).transpose()?;
        loop {
            let found = self.0.get(key)?;
            if !test(found.as_deref().map(serde_json::from_slice).transpose()?) {
                return Ok(false);
            } else if self.0.compare_and_swap(key, found, new.clone())?.is_ok() {
                return Ok(true);
            }
        }
    }

    /// Writes all of the records or none.
    pub(crate) fn put_all<T: Serialize>(
        &self,
        records: impl IntoIterator<Item = (Vec<u8>, T)>,
    ) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        for (key, record) in records {
            batch.insert(key, serde_json::to_vec(&record)?);
        }
        Ok(self.0.apply_batch(batch)?)
    }
}
