//! Replaces a folder with a read-only copy of its listing, less the hidden files.
//!
//! Each other entry is a bind mount of the real one, so its contents can be read and changed as ever.
//! The mirror follows the real folder. Because it shows only what it has been told to, a file that an
//! editor puts in the place of a hidden one is never visible, not even for an instant.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{UnmountFlags, unmount};

use crate::mounts;
use crate::targets::{FileId, Targets, file_id};

/// This is how long a new entry must have existed before it is shown. An editor's temporary file,
/// which has the text of a hidden one under a random name, is gone by then.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// One mirrored folder.
pub struct Mirror {
    path: PathBuf,
    real: OwnedFd,
    /// The mirror's own file system, through a mount that is writable and that no path leads to.
    writable: OwnedFd,
    shown: HashMap<OsString, FileId>,
    /// The time at which each entry that is not shown yet was first seen.
    settling: HashMap<OsString, (FileId, Instant)>,
}

/// Returns a path by which this process reaches an open folder, whatever has been mounted over it.
pub fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// Opens a folder for [`path_of`].
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

impl Mirror {
    /// Mounts a mirror over the folder at `path`.
    pub fn mount(path: &Path, targets: &Targets) -> io::Result<Self> {
        let real = open_folder(path)?;
        mounts::tmpfs(path, fs::metadata(path)?.mode() & 0o777 | 0o700)?;
        let writable = open_folder(path)?;
        mounts::make_read_only(path)?;
        let (shown, settling) = Default::default();
        let mut mirror = Self { path: path.into(), real, writable, shown, settling };
        for (name, metadata) in mirror.permitted_entries(targets) {
            mirror.show(name, &metadata)?;
        }
        Ok(mirror)
    }

    fn real_path(&self) -> PathBuf {
        path_of(&self.real)
    }

    /// Returns whether the folder's path still leads to this mirror, which it does not once it was
    /// moved.
    pub fn is_in_place(&self) -> bool {
        let id = |path: &Path| fs::metadata(path).ok().map(|it| file_id(&it));
        id(&self.path) == id(&path_of(&self.writable))
    }

    /// Returns whether an entry waits to be shown by a later `refresh`.
    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    /// Brings the mirror up to date with the real folder.
    ///
    /// A folder that leads to a protected file is never added, since the file would be exposed until it
    /// was covered. Returns true if there is such a folder, which only a new sandbox can show.
    pub fn refresh(&mut self, targets: &Targets) -> io::Result<bool> {
        let entries = self.permitted_entries(targets);
        let is_current =
            |name: &OsStr, id: FileId| entries.get(name).is_some_and(|it| file_id(it) == id);
        self.settling.retain(|name, (id, _)| is_current(name, *id));
        let outdated = self.shown.extract_if(|name, id| !is_current(name, *id));
        let outdated: HashSet<OsString> = outdated.map(|(name, _)| name).collect();
        for name in &outdated {
            self.remove(name)?;
        }
        let mut is_incomplete = false;
        for (name, metadata) in entries {
            if self.shown.contains_key(&name) {
                continue;
            }
            if metadata.is_dir() && targets.beneath(&self.path.join(&name)).next().is_some() {
                is_incomplete = true;
                continue;
            }
            let first_seen = (file_id(&metadata), Instant::now());
            let (_, since) = self.settling.entry(name.clone()).or_insert(first_seen);
            if outdated.contains(&name) || since.elapsed() >= SETTLE_TIME {
                self.settling.remove(&name);
                self.show(name, &metadata)?;
            }
        }
        Ok(is_incomplete)
    }

    /// Returns the real folder's entries that may be shown. A folder that cannot be listed is
    /// mirrored as empty.
    fn permitted_entries(&self, targets: &Targets) -> HashMap<OsString, Metadata> {
        let entries = fs::read_dir(self.real_path()).into_iter().flatten().flatten();
        let entries = entries.filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?)));
        entries
            .filter(|(name, it)| !targets.hides_file(&self.path.join(name), file_id(it)))
            .collect()
    }

    fn show(&mut self, name: OsString, metadata: &Metadata) -> io::Result<()> {
        let placeholder = path_of(&self.writable).join(&name);
        let shown = if metadata.is_symlink() {
            fs::read_link(self.real_path().join(&name)).and_then(|link| symlink(link, &placeholder))
        } else {
            if metadata.is_dir() {
                fs::create_dir(&placeholder)?;
            } else {
                File::create_new(&placeholder)?;
            }
            mounts::bind(&self.real, name.as_ref(), &self.path.join(&name))
        };
        match shown {
            Ok(()) => drop(self.shown.insert(name, file_id(metadata))),
            // It has gone since the folder was listed, or is somebody else's FUSE mount.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) =>
            {
                self.remove(&name)?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn remove(&self, name: &OsStr) -> io::Result<()> {
        let flags = UnmountFlags::DETACH | UnmountFlags::NOFOLLOW;
        while unmount(self.path.join(name), flags).is_ok() {}
        let placeholder = path_of(&self.writable).join(name);
        match fs::symlink_metadata(&placeholder) {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir(placeholder),
            Ok(_) => fs::remove_file(placeholder),
            Err(_) => Ok(()),
        }
    }
}
