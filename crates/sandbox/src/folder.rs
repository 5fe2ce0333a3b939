//! Reaches folders through open descriptors, whatever has been mounted over them and wherever they are moved.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use greenroom_protocol::sandbox::Protected;
use rustix::fs::{Mode, OFlags};

/// Returns a path by which this process reaches an open folder.
pub fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// Opens a folder for [`path_of`].
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Lists a folder's entries. A folder that cannot be read has none.
pub fn list(folder: &Path) -> impl Iterator<Item = (OsString, Metadata)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?)))
}

/// Follows the folders of protected paths. The secrets in one that has been moved are still in force.
#[derive(Default)]
pub struct MoveTracker {
    /// Each folder by its configured path, with the real path that it had when it was opened.
    folders: BTreeMap<PathBuf, (OwnedFd, PathBuf)>,
}

impl MoveTracker {
    /// Follows the folders of these paths from now on. One that is missing keeps its earlier descriptor.
    pub fn track<'a>(&mut self, protected: impl IntoIterator<Item = &'a Protected>) {
        let mut earlier = std::mem::take(&mut self.folders);
        for Protected { path, .. } in protected {
            let is_folder = path.is_dir() || earlier.contains_key(path);
            let Some(folder) = (if is_folder { Some(&**path) } else { path.parent() }) else {
                continue;
            };
            let open = || Some((open_folder(folder).ok()?, folder.canonicalize().ok()?));
            if !self.folders.contains_key(folder) {
                let found = open().or_else(|| earlier.remove(folder));
                self.folders.extend(found.map(|it| (folder.into(), it)));
            }
        }
    }

    /// Returns these paths, and also the new path of each whose folder has been moved.
    pub fn with_moved(&self, mut protected: Vec<Protected>) -> Vec<Protected> {
        let moved = protected.iter().filter_map(|Protected { path, protection }| {
            let find = |folder| self.folders.get_key_value::<Path>(folder);
            let (folder, (handle, before)) = path.ancestors().take(2).find_map(find)?;
            let now = fs::read_link(path_of(handle)).ok().filter(|now| now != before)?;
            let rest = path.strip_prefix(folder).ok()?;
            // The path through the descriptor tells whether the folder and the file still exist.
            let is_there = fs::symlink_metadata(path_of(handle).join(rest)).is_ok()
                && !now.to_string_lossy().ends_with(" (deleted)");
            let path = now.components().chain(rest.components()).collect();
            is_there.then_some(Protected { path, protection: *protection })
        });
        let moved = Vec::from_iter(moved);
        protected.extend(moved);
        protected
    }
}
