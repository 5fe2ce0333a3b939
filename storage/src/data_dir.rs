//! Locks the data directory, and checks the marker which says that it is Greenroom's.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::StoreError;
use crate::fs_util::{names, optional, write_private};
use crate::keys::KEY_FILES;
use crate::layout::{ACCEPT, FORMAT, MARKER};

/// Creates the directory if need be, and locks it for as long as the returned file is open.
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

/// Marks an empty directory as Greenroom's, or checks its marker, and returns its format. A
/// refusal writes nothing. sled cannot be asked, since it opens the files of another version of
/// itself as an empty database.
pub fn claim(dir: &Path) -> Result<u32, StoreError> {
    let Some(marker) = optional(fs::read(dir.join(MARKER)))? else {
        return initialize(dir).map(|()| FORMAT);
    };
    let marker = String::from_utf8_lossy(&marker);
    match marker.trim().strip_prefix("greenroom ").and_then(|format| format.parse().ok()) {
        Some(found @ 1..=FORMAT) => Ok(found),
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
    Ok(write_marker(dir)?)
}

/// Marks the directory as having the present format, so that earlier releases refuse it.
pub fn write_marker(dir: &Path) -> io::Result<()> {
    write_private(&dir.join(MARKER), format!("greenroom {FORMAT}\n"))?;
    File::open(dir)?.sync_all()
}

/// Returns the name of a file that makes the directory count as occupied. A service's home folder,
/// a fresh volume or a folder with our config counts as empty.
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

/// Fails unless the directory's disk has `needed` bytes free.
pub fn ensure_room(dir: &Path, needed: u64) -> Result<(), StoreError> {
    let disk = rustix::fs::statvfs(dir).map_err(io::Error::from)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // A file system with no set size has no blocks.
    if free < needed && disk.f_blocks > 0 { Err(StoreError::Full { free, needed }) } else { Ok(()) }
}
