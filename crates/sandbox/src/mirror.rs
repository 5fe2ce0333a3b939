//! Replaces a folder with a copy of its listing, less the hidden files.
//!
//! Each other entry is a bind mount of the real one, so its contents can be read and changed as ever.
//! The mirror follows the real folder. Because it shows only what it has been told to, a file that an
//! editor puts in the place of a hidden one is never visible, not even for an instant.
//!
//! With a [`Staging`] folder behind it the server can create entries in it. Otherwise it is read-only.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::CWD;
use rustix::mount::{UnmountFlags, unmount};

use crate::descendants::while_paused;
use crate::folder::{list, open_folder, path_of};
use crate::mounts;
use crate::staging::Staging;
use crate::targets::{FileId, Targets, file_id};

/// This is how long a new entry must have existed before it is shown. An editor's temporary file,
/// which has the text of a hidden one under a random name, is gone by then.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// One mirrored folder.
pub struct Mirror {
    path: PathBuf,
    real: OwnedFd,
    /// The mirror's own folder, through a mount that is writable.
    writable: OwnedFd,
    staging: Option<Staging>,
    shown: HashMap<OsString, FileId>,
    /// The names of hidden files, each held by a cover so that the server cannot create it.
    reserved: HashSet<OsString>,
    /// The time at which each entry that is not shown yet was first seen.
    settling: HashMap<OsString, (FileId, Instant)>,
    /// The time at which each folder that the server has created was first seen.
    new_folders: HashMap<OsString, Instant>,
}

/// Returns the permissions for the mirror of this folder.
pub fn mode_for(folder: &Path) -> io::Result<u32> {
    Ok(fs::metadata(folder)?.mode() & 0o777 | 0o700)
}

impl Mirror {
    /// Mounts a mirror over the folder at `path`. A staging folder comes with its path in this namespace.
    pub fn mount(
        path: &Path,
        targets: &Targets,
        staging: Option<(Staging, PathBuf)>,
    ) -> io::Result<Self> {
        let real = open_folder(path)?;
        match &staging {
            Some((_, source)) => mounts::bind(CWD, source, path)?,
            None => mounts::tmpfs(path, mode_for(path)?)?,
        }
        let writable = open_folder(path)?;
        if staging.is_none() {
            mounts::make_read_only(path)?;
        }
        let (staging, (shown, reserved, settling, new_folders)) =
            (staging.map(|it| it.0), Default::default());
        let mut mirror = Self {
            path: path.into(),
            real,
            writable,
            staging,
            shown,
            reserved,
            settling,
            new_folders,
        };
        mirror.reserve_names(targets)?;
        for (name, metadata) in mirror.permitted_entries(targets) {
            mirror.show(name.clone(), &name, &metadata)?;
        }
        Ok(mirror)
    }

    /// Returns the folder in which the server's new entries appear, if it can create any.
    pub fn staging_folder(&self) -> Option<&Path> {
        self.staging.as_ref().map(|it| it.folder.as_path())
    }

    /// Carries the server's last entries over, and unmounts the mirror. The server must have ended.
    pub fn close(mut self, targets: &Targets) {
        if self.is_in_place() {
            self.write_back(targets, Duration::ZERO);
        }
        if let Some(staging) = &self.staging {
            // What is left may have a name that a server must not use, such as that of the config's backup.
            for (name, metadata) in list(&staging.folder) {
                let is_linked = staging.linked.get(&name) == Some(&file_id(&metadata));
                if !self.is_mount_point(&name) && !is_linked {
                    let _ = staging.move_aside(&name);
                }
            }
        }
        let _ = unmount(path_of(&self.writable), UnmountFlags::DETACH);
    }

    fn is_mount_point(&self, name: &OsStr) -> bool {
        self.shown.contains_key(name) || self.reserved.contains(name)
    }

    /// Carries what the server has created to the real folder. A folder waits for `settle_time`, since
    /// the server can no longer rename it afterwards. What fails is tried again at the next refresh.
    fn write_back(&mut self, targets: &Targets, settle_time: Duration) {
        let Some(mut staging) = self.staging.take() else { return };
        staging.follow_removals();
        let created = list(&staging.folder).filter(|(name, metadata)| {
            let path = self.path.join(name);
            !self.is_mount_point(name)
                && !targets.hides_file(&path, file_id(metadata))
                && !targets.ancestors.contains(&path)
                && targets.beneath(&path).next().is_none()
        });
        let created = Vec::from_iter(created);
        let mut new_folders = HashMap::new();
        for (name, metadata) in created {
            let since = self.new_folders.get(&name).copied().unwrap_or_else(Instant::now);
            if !metadata.is_dir() {
                let _ = staging.link(&name, &metadata);
            } else if since.elapsed() < settle_time {
                new_folders.insert(name, since);
            } else {
                // The folder is missing for a moment, which the server must not see.
                while_paused(|| {
                    let _ = staging.move_to_real(&staging.folder.join(&name), &name);
                    let real_name = staging.real_name(&name).to_owned();
                    let moved = fs::symlink_metadata(self.real_path().join(&real_name));
                    let _ = moved.and_then(|moved| self.show(name, &real_name, &moved));
                });
            }
        }
        (self.staging, self.new_folders) = (Some(staging), new_folders);
    }

    /// Keeps the names of the hidden files in this folder from the server, also of those that are missing.
    fn reserve_names(&mut self, targets: &Targets) -> io::Result<()> {
        let hidden =
            targets.directly_in(&self.path).filter(|(_, it)| it.is_hidden() && it.is_replaceable());
        let hidden: HashSet<OsString> =
            hidden.filter_map(|(path, _)| Some(path.file_name()?.into())).collect();
        for name in hidden.symmetric_difference(&self.reserved) {
            self.remove(name)?;
            if hidden.contains(name) {
                File::create(path_of(&self.writable).join(name))?;
                mounts::hide_file(&self.path.join(name))?;
            }
        }
        self.staging.iter_mut().for_each(|it| it.linked.retain(|name, _| !hidden.contains(name)));
        self.reserved = hidden;
        Ok(())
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
            || !self.new_folders.is_empty()
            || self.staging.as_ref().is_some_and(Staging::is_settling)
    }

    /// Brings the mirror up to date with the real folder.
    ///
    /// A folder that leads to a protected file is never added, since the file would be exposed until it
    /// was covered. Returns true if there is such a folder, which only a new sandbox can show.
    pub fn refresh(&mut self, targets: &Targets) -> io::Result<bool> {
        self.write_back(targets, SETTLE_TIME);
        if self.staging.as_ref().is_some_and(|it| !it.is_intact()) {
            return Err(io::Error::other("its mirror was deleted from the data directory"));
        }
        let entries = self.permitted_entries(targets);
        let is_current =
            |name: &OsStr, id: FileId| entries.get(name).is_some_and(|it| file_id(it) == id);
        self.settling.retain(|name, (id, _)| is_current(name, *id));
        let outdated = self.shown.extract_if(|name, id| !is_current(name, *id));
        let outdated: HashSet<OsString> = outdated.map(|(name, _)| name).collect();
        for name in &outdated {
            self.remove(name)?;
        }
        self.reserve_names(targets)?;
        let mut is_incomplete = false;
        for (name, metadata) in entries {
            let is_own = self.staging.as_ref().is_some_and(|it| it.linked.contains_key(&name));
            if is_own || self.shown.contains_key(&name) {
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
                let real_name =
                    self.staging.as_ref().map_or(&*name, |it| it.real_name(&name)).to_owned();
                self.show(name, &real_name, &metadata)?;
            }
        }
        Ok(is_incomplete)
    }

    /// Returns the real folder's entries that may be shown, by the server's names for them. A folder that cannot be listed is
    /// mirrored as empty.
    fn permitted_entries(&self, targets: &Targets) -> HashMap<OsString, Metadata> {
        let mut entries: HashMap<_, _> = list(&self.real_path())
            .filter(|(name, it)| !targets.hides_file(&self.path.join(name), file_id(it)))
            .collect();
        for (name, real_name) in self.staging.iter().flat_map(|it| &it.aliases) {
            if let Some(metadata) =
                entries.remove(real_name).filter(|_| !self.reserved.contains(name))
            {
                entries.insert(name.clone(), metadata);
            }
        }
        entries
    }

    fn show(&mut self, name: OsString, real_name: &OsStr, metadata: &Metadata) -> io::Result<()> {
        let placeholder = path_of(&self.writable).join(&name);
        let target = self.path.join(&name);
        let shown = if metadata.is_symlink() {
            let copied = fs::read_link(self.real_path().join(real_name))
                .and_then(|link| symlink(link, &placeholder));
            copied.and_then(|()| mounts::pin(&target))
        } else {
            let made = if metadata.is_dir() {
                fs::create_dir(&placeholder)
            } else {
                File::create_new(&placeholder).map(drop)
            };
            made.and_then(|()| mounts::bind(&self.real, real_name.as_ref(), &target))
        };
        match shown {
            Ok(()) => drop(self.shown.insert(name, file_id(metadata))),
            // The server has just taken the name. The next refresh moves its entry aside.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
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
