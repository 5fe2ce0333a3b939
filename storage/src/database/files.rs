//! sled's files: `db` is its log, `blobs/` has large pages, and `snap.*` an index of the log.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::data_dir::{names, optional};

/// sled's default is a gibibyte, and everything hot is in our own memory anyway.
const CACHE_BYTES: u64 = 1 << 20;
const LOG: &str = "db";
const BLOBS: &str = "blobs";

pub fn config(store: &Path) -> sled::Config {
    sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None).path(store)
}

pub fn has_log(store: &Path) -> io::Result<bool> {
    store.join(LOG).try_exists()
}

/// From the top of the store.
fn all(store: &Path) -> io::Result<impl Iterator<Item = String>> {
    let blobs = names(&store.join(BLOBS))?.into_iter().map(|name| format!("{BLOBS}/{name}"));
    Ok(names(store)?.into_iter().filter(|name| store.join(name).is_file()).chain(blobs))
}

pub fn size(store: &Path) -> io::Result<u64> {
    all(store)?.map(|name| Ok(store.join(name).metadata()?.len())).sum()
}

pub fn copy(store: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to.join(BLOBS))?;
    all(store)?.try_for_each(|name| fs::copy(store.join(&name), to.join(&name)).map(drop))
}

/// A kill or a full disk can leave half a snapshot, which sled would take for a corrupt one.
pub fn remove_drafts(store: &Path) -> io::Result<()> {
    let mut drafts = names(store)?.into_iter().filter(|name| name.ends_with(".generating"));
    drafts.try_for_each(|name| fs::remove_file(store.join(name)))
}

pub fn last_snapshot(store: &Path) -> io::Result<u64> {
    let place = |name: &String| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok();
    Ok(names(store)?.iter().filter_map(place).max().unwrap_or(0))
}

/// Puts a copy in the log's place, since a sled that has failed may never let go of its lock.
pub fn renew_log(store: &Path, scratch: &Path) -> io::Result<()> {
    let Some(mut log) = optional(File::open(store.join(LOG)))? else { return Ok(()) };
    let mut copy = tempfile::NamedTempFile::new_in(scratch)?;
    io::copy(&mut log, copy.as_file_mut())?;
    copy.as_file().sync_all()?;
    copy.persist(store.join(LOG))?;
    File::open(store)?.sync_all()
}

/// sled's own flush does not outlast a power cut. Blobs are numbered in order, and those below
/// `next_blob` are safe already.
pub fn sync(store: &Path, next_blob: &mut u64) -> io::Result<()> {
    let (blobs, mut next) = (store.join(BLOBS), *next_blob);
    for number in names(&blobs)?.iter().filter_map(|name| name.parse::<u64>().ok()) {
        if number >= *next_blob
            && let Some(blob) = optional(File::open(blobs.join(number.to_string())))?
        {
            blob.sync_all()?;
            next = next.max(number + 1);
        }
    }
    if next > *next_blob {
        File::open(blobs)?.sync_all()?;
        *next_blob = next;
    }
    File::open(store.join(LOG))?.sync_data()
}
