//! Copies and syncs sled's files: `db` is its log, `blobs/` has large pages, and `snap.*` is an
//! index of the log.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::fs_util::{names, optional};

/// sled's default is a gibibyte, and everything hot is in our own memory anyway.
const CACHE_BYTES: u64 = 1 << 20;
const LOG: &str = "db";
const BLOBS: &str = "blobs";

/// Returns the settings with which sled opens a store.
pub fn config(store: &Path) -> sled::Config {
    sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None).path(store)
}

/// Returns true if the store has sled's log file.
pub fn has_log(store: &Path) -> io::Result<bool> {
    store.join(LOG).try_exists()
}

/// Returns the path of each file, from the top of the store. A file that cannot be examined is an
/// error.
fn all(store: &Path) -> io::Result<impl Iterator<Item = String>> {
    let mut files = Vec::new();
    for name in names(store)? {
        if store.join(&name).metadata()?.is_file() {
            files.push(name);
        }
    }
    let blobs = names(&store.join(BLOBS))?.into_iter().map(|name| format!("{BLOBS}/{name}"));
    Ok(files.into_iter().chain(blobs))
}

/// Returns the size of all the store's files, in bytes.
pub fn size(store: &Path) -> io::Result<u64> {
    all(store)?.map(|name| Ok(store.join(name).metadata()?.len())).sum()
}

/// Copies the store into a new folder. A kill or a full disk can leave half a snapshot, which
/// sled would take for a corrupt one, so that is left out.
pub fn copy(store: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.join(BLOBS))?;
    let mut whole = all(store)?.filter(|name| !name.ends_with(".generating"));
    whole.try_for_each(|name| fs::copy(store.join(&name), to.join(&name)).map(drop))
}

/// Makes the files at the top of a new copy outlast a power cut. [`sync`] does so for the blobs.
pub fn sync_top(store: &Path) -> io::Result<()> {
    names(store)?.iter().try_for_each(|name| File::open(store.join(name))?.sync_all())?;
    File::open(store)?.sync_all()
}

/// Syncs the log and the new blobs, since sled's own flush does not outlast a power cut. Blobs are
/// numbered in order, and those below `next_blob` are safe already.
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
