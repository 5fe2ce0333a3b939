//! The files in the data directory, and the marker that says it is ours.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::StoreError;
use crate::keys::KEY_FILES;

pub const FORMAT: u32 = 1;
pub const MARKER: &str = "FORMAT";
pub const STORE: &str = "store";
/// The store, for the moment in which a recovered copy takes its place.
pub const REPLACED_STORE: &str = ".store-replaced";
pub const STAMP: &str = "store.stamp";
pub const PINNED: &str = "pinned";
/// Lets the next start take a store that is missing, empty or behind, as a first start must.
pub const ACCEPT: &str = ".accept-store";

/// Makes the directory if need be. It is this process's for as long as the file is open.
pub fn lock(dir: &Path) -> Result<File, StoreError> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // sled has a lock too, but reports it as an ordinary I/O error.
    let lock = File::open(dir)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Makes the directory ours, or refuses it without writing anything. sled cannot be asked: it opens
/// the files of another version of itself as an empty database.
pub fn claim(dir: &Path) -> Result<(), StoreError> {
    let Some(marker) = optional(fs::read(dir.join(MARKER)))? else { return initialize(dir) };
    let marker = String::from_utf8_lossy(&marker);
    match marker.trim().strip_prefix("greenroom ").and_then(|format| format.parse().ok()) {
        Some(FORMAT) => Ok(()),
        Some(found) if found > FORMAT => Err(StoreError::Newer { found, known: FORMAT }),
        _ => {
            Err(StoreError::Foreign(format!("its {MARKER} file is not a Greenroom format marker")))
        }
    }
}

fn initialize(dir: &Path) -> Result<(), StoreError> {
    if let Some(name) = occupant(dir)? {
        return Err(StoreError::Foreign(format!("it holds {name:?} and no {MARKER} marker")));
    }
    File::create(dir.join(ACCEPT))?;
    Ok(write_private(&dir.join(MARKER), format!("greenroom {FORMAT}\n"))?)
}

/// A service's home folder, a fresh volume or a folder with our config is as good as empty.
pub fn occupant(dir: &Path) -> io::Result<Option<String>> {
    let is_harmless = |name: &str| {
        name.starts_with('.') || name.starts_with("greenroom.") || name == "lost+found"
    };
    Ok(names(dir)?.into_iter().find(|name| !is_harmless(name)))
}

/// Returns whether a gateway has made a key file in the directory.
pub fn has_keys(dir: &Path) -> io::Result<bool> {
    Ok(names(dir)?.iter().any(|name| KEY_FILES.iter().any(|file| file.name == name)))
}

/// Sorted. A folder that is not there has none.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = optional(fs::read_dir(folder))?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// None for a file that is not there.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The file appears whole or not at all, and only its owner can read it.
pub fn write_private(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let draft = path.with_file_name(".draft");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes.as_ref())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

pub fn ensure_room(dir: &Path, needed: u64) -> Result<(), StoreError> {
    let disk = rustix::fs::statvfs(dir).map_err(io::Error::from)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // A file system with no set size has no blocks.
    if free < needed && disk.f_blocks > 0 { Err(StoreError::Full { free, needed }) } else { Ok(()) }
}
