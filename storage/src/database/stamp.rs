//! What tells a whole store from a damaged one, which sled opens as empty or as it once was.
//!
//! Each save writes a stamp in the same transaction, and then its number to a file outside the store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::data_dir::{STAMP, optional, write_private};

/// The stamp is the only record of the shelf, under the same name.
pub const SHELF: &str = "stamp";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub saves: u64,
    /// The checksums of all other records, added up.
    pub sum: u64,
    /// This is never read. Format 1 requires the field, so it is written as 0.
    snapshot: u64,
}

impl Stamp {
    /// Makes the stamp of the save with this number.
    pub fn new(saves: u64, sum: u64) -> Self {
        Self { saves, sum, snapshot: 0 }
    }
}

pub fn checksum(shelf: &[u8], key: &[u8], record: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    [shelf, key, record].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

/// The store has had at least this many saves.
pub fn read_saves(dir: &Path) -> Result<u64, StoreError> {
    let Some(bytes) = optional(fs::read(dir.join(STAMP)))? else { return Ok(0) };
    let saves = str::from_utf8(&bytes).ok().and_then(|text| text.strip_suffix('\n')?.parse().ok());
    saves.ok_or_else(|| StoreError::Damaged(format!("`{STAMP}` holds no number")))
}

fn line(saves: u64) -> String {
    format!("{saves:020}\n")
}

pub fn reset_saves(dir: &Path, saves: u64) -> io::Result<()> {
    write_private(&dir.join(STAMP), line(saves))
}

/// In place and with no sync, since a number that lags does no harm.
pub fn note_saves(dir: &Path, saves: u64) -> io::Result<()> {
    match optional(File::options().write(true).open(dir.join(STAMP)))? {
        Some(file) => file.write_all_at(line(saves).as_bytes(), 0),
        None => reset_saves(dir, saves),
    }
}
