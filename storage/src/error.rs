//! Defines the error of the data directory and of Redis.

use std::io;

use crate::Outage;
use crate::layout::{ACCEPT, STORE};

/// The reason why the data directory or Redis cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it has format {found}, from a newer Greenroom; this one reads format {known}")]
    Newer { found: u32, known: u32 },
    #[error("it is not a Greenroom data directory: {0}")]
    Foreign(String),
    #[error(
        "another Greenroom is using it; stop that one, or give this one its own with --data-dir"
    )]
    InUse,
    #[error("it is not empty: it holds {0:?}")]
    Occupied(String),
    #[error(
        "its store is damaged: {0}. Nothing was changed. Bring back a backup with \
         `greenroom restore --force FILE`. Or, to go on without the counts, sessions, pins and \
         logins, move `{STORE}` aside and create an empty file `{ACCEPT}` in the directory"
    )]
    Damaged(String),
    #[error(
        "{file} is damaged: {defect}. Nothing was changed. Put back a copy of it, or a backup with \
         `greenroom restore --force FILE`. Or move it aside to get a new key, after which {loss}"
    )]
    DamagedKey { file: &'static str, defect: &'static str, loss: &'static str },
    #[error("its disk is full: free some space ({} KiB are left, and {} KiB needed)", free >> 10, needed >> 10)]
    Full { free: u64, needed: u64 },
    /// An earlier failure, which still holds.
    #[error("{0}")]
    Failing(String),
    #[error("too much is waiting to be written")]
    Backlog,
    #[error("a record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error("Redis is unavailable: {0}")]
    Outage(#[from] Outage),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] sled::Error),
}
