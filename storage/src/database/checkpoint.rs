//! Tells a whole store from a damaged one, which sled opens as empty or as it once was.
//!
//! Each save writes a checkpoint in the same transaction, and then its number to a file outside the store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::fs_util::{optional, write_private};
use crate::layout::CHECKPOINT_FILE;

/// The table whose only record is the checkpoint, under the same name.
pub const TABLE: &str = "stamp";

/// A summary of the store, written with each save.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub saves: u64,
    /// The checksums of all other records, added up.
    pub sum: u64,
    /// This is never read. Format 1 requires the field, so it is written as 0.
    snapshot: u64,
}

impl Checkpoint {
    /// Makes the checkpoint of the save with this number.
    pub fn new(saves: u64, sum: u64) -> Self {
        Self { saves, sum, snapshot: 0 }
    }
}

/// Returns the checksum of one record.
pub fn checksum(table: &[u8], key: &[u8], record: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    [table, key, record].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

/// Returns the least number of saves that the store must have had. That is 0 if the file is
/// missing.
pub fn read_saves(dir: &Path) -> Result<u64, StoreError> {
    let Some(bytes) = optional(fs::read(dir.join(CHECKPOINT_FILE)))? else { return Ok(0) };
    let saves = str::from_utf8(&bytes).ok().and_then(|text| text.strip_suffix('\n')?.parse().ok());
    saves.ok_or_else(|| StoreError::Damaged(format!("`{CHECKPOINT_FILE}` holds no number")))
}

fn line(saves: u64) -> String {
    format!("{saves:020}\n")
}

/// Replaces the file with one that holds `saves`, and syncs it.
pub fn reset_saves(dir: &Path, saves: u64) -> io::Result<()> {
    write_private(&dir.join(CHECKPOINT_FILE), line(saves))
}

/// Writes `saves` in place and with no sync, since a number that lags does no harm.
pub fn note_saves(dir: &Path, saves: u64) -> io::Result<()> {
    match optional(File::options().write(true).open(dir.join(CHECKPOINT_FILE)))? {
        Some(file) => file.write_all_at(line(saves).as_bytes(), 0),
        None => reset_saves(dir, saves),
    }
}
