//! Carries what a server creates in a [mirror](crate::mirror) over to the real folder.
//!
//! Such a mirror is a folder in the data directory, on the same mount as the real one. A new file gets a
//! hard link in the real folder, so both names are the same file from then on. A new folder is moved there.
//!
//! A file that leaves the staging folder is removed from the real one. Somebody who deletes the data
//! directory must not cause that, so a marker file beside the staging folder shows whether it is intact.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, StatxFlags, renameat_with, statx};

use crate::folder::{list, open_folder, path_of};
use crate::layout::{is_ours, is_writable};
use crate::targets::{FileId, file_id};

/// The name of each launcher's folder in the data directory starts with this.
const PREFIX: &str = ".mirrors-";
/// The marker has the staging folder's name with this extension, and holds the real folder's path.
const MARKER: &str = "path";
/// A removal is undone if the marker goes within this time, since `rm -r` deletes in any order.
const UNDO_TIME: Duration = Duration::from_secs(5);

/// Returns the name of this launcher's folder in the data directory.
pub fn own_folder_name() -> String {
    format!("{PREFIX}{}", std::process::id())
}

/// Removes the folders that killed launchers have left in the data directory. What a server had created
/// there and nowhere else is first moved to the real folder, under a conflict name.
pub fn remove_stale_mirrors(data_dir: &Path) {
    // Root must not move files to a path that another user has written in a marker.
    if !is_ours(data_dir) {
        return;
    }
    for (name, _) in list(data_dir).filter(|it| it.0.as_bytes().starts_with(PREFIX.as_bytes())) {
        let launcher = data_dir.join(name);
        let mut folders = list(&launcher).filter(|(_, it)| it.is_dir());
        if folders.try_for_each(|(name, _)| recover(&launcher.join(name))).is_ok() {
            // One that cannot be removed takes next to no room.
            let _ = fs::remove_dir_all(launcher);
        }
    }
}

fn recover(folder: &Path) -> io::Result<()> {
    for (name, metadata) in list(folder) {
        let path = folder.join(&name);
        // The mount points of a mirror are empty.
        let is_only_copy = match metadata.is_dir() {
            true => list(&path).next().is_some(),
            false => metadata.is_file() && metadata.len() > 0 && metadata.nlink() == 1,
        };
        if is_only_copy {
            let real = PathBuf::from(OsString::from_vec(fs::read(folder.with_extension(MARKER))?));
            rename_new(&path, &real.join(conflict_name(&name, &path)))?;
        }
    }
    Ok(())
}

/// Returns whether new entries can be carried from the data directory to this folder.
pub fn is_possible(data_dir: &Path, folder: &Path) -> bool {
    let mount =
        |path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok().map(|it| it.stx_mnt_id);
    is_writable(folder) && mount(folder).is_some() && mount(folder) == mount(data_dir)
}

/// The folder behind a writable mirror. Its paths lead past the sandbox's mounts, and follow a move.
pub struct Staging {
    pub folder: PathBuf,
    real: PathBuf,
    /// The open folders through which `folder` and `real` lead.
    _handles: [OwnedFd; 2],
    marker: File,
    /// The files that the server has created, and that have a link in the real folder.
    pub linked: HashMap<OsString, FileId>,
    /// The real names of the server's entries whose own names somebody else had taken.
    pub aliases: HashMap<OsString, OsString>,
    /// The files that were lately removed from the real folder, held open so that they can be put back.
    removed: Vec<(PathBuf, File, Instant)>,
}

fn id_at(path: &Path) -> Option<FileId> {
    fs::symlink_metadata(path).ok().map(|it| file_id(&it))
}

fn conflict_name(name: &OsStr, entry: &Path) -> OsString {
    let mut other = name.to_owned();
    other.push(format!(".conflict-{}", id_at(entry).map_or(0, |(_, inode)| inode)));
    other
}

fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

fn restore(path: &Path, mut file: File) -> io::Result<()> {
    let mut copy = File::create_new(path)?;
    copy.set_permissions(file.metadata()?.permissions())?;
    io::copy(&mut file, &mut copy).map(drop)
}

impl Staging {
    /// Creates `folder` with these permissions. `real` leads to the real folder, whose own path is `path`.
    pub fn create(folder: &Path, real: &Path, path: &Path, mode: u32) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
        let mut marker = File::create(folder.with_extension(MARKER))?;
        marker.write_all(path.as_os_str().as_bytes())?;
        let handles = [open_folder(&folder.join(".."))?, open_folder(real)?];
        Ok(Self {
            folder: path_of(&handles[0]).join(folder.file_name().unwrap_or_default()),
            real: path_of(&handles[1]),
            _handles: handles,
            marker,
            linked: HashMap::new(),
            aliases: HashMap::new(),
            removed: Vec::new(),
        })
    }

    /// Returns false once somebody has begun to delete the folder from outside.
    pub fn is_intact(&self) -> bool {
        self.marker.metadata().is_ok_and(|it| it.nlink() > 0)
    }

    /// Returns whether a removal can still be undone by a later [`Self::follow_removals`].
    pub fn is_settling(&self) -> bool {
        !self.removed.is_empty()
    }

    /// Returns the name that the server's entry has in the real folder.
    pub fn real_name<'a>(&'a self, name: &'a OsStr) -> &'a OsStr {
        self.aliases.get(name).map_or(name, OsString::as_os_str)
    }

    /// Removes each linked file from one side if it has gone from the other, or was replaced in the real folder.
    pub fn follow_removals(&mut self) {
        for (name, id) in self.linked.clone() {
            let (staged, real) = (self.folder.join(&name), self.real.join(self.real_name(&name)));
            match (id_at(&staged), id_at(&real) == Some(id)) {
                (Some(_), true) => continue,
                (None, true) if self.is_intact() => self.remove_real(real),
                (Some(staged_id), false) if staged_id == id => drop(fs::remove_file(staged)),
                _ => {}
            }
            self.linked.remove(&name);
        }
        self.aliases.retain(|_, real_name| id_at(&self.real.join(real_name)).is_some());
        if !self.is_intact() {
            self.removed.drain(..).for_each(|(path, file, _)| drop(restore(&path, file)));
        }
        self.removed.retain(|(.., at)| at.elapsed() < UNDO_TIME);
    }

    fn remove_real(&mut self, path: PathBuf) {
        /// A server that removes files without a pause must not use up the launcher's descriptors.
        const MAX_REMOVED: usize = 256;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(&path, flags, Mode::empty()).map(File::from).ok();
        let file = file.filter(|it| it.metadata().is_ok_and(|it| it.is_file()));
        if fs::remove_file(&path).is_ok() && self.removed.len() < MAX_REMOVED {
            self.removed.extend(file.map(|file| (path, file, Instant::now())));
        }
    }

    /// Links a file into the real folder, in place of the server's own earlier version if there is one.
    pub fn link(&mut self, name: &OsStr, metadata: &Metadata) -> io::Result<()> {
        if self.linked.get(name) == Some(&file_id(metadata)) {
            return Ok(());
        }
        let spare = self.folder.with_extension("link");
        let _ = fs::remove_file(&spare);
        fs::hard_link(self.folder.join(name), &spare)?;
        let id = file_id(&fs::symlink_metadata(&spare)?);
        if self.linked.contains_key(name) {
            fs::rename(&spare, self.real.join(self.real_name(name)))?;
        } else {
            self.move_to_real(&spare, name)?;
        }
        self.linked.insert(name.into(), id);
        Ok(())
    }

    /// Moves an entry to the real folder. If somebody else has taken its name there, it gets another,
    /// and the server goes on finding its own entry under the first. So neither is lost.
    pub fn move_to_real(&mut self, from: &Path, name: &OsStr) -> io::Result<()> {
        match rename_new(from, &self.real.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let other = conflict_name(name, from);
                rename_new(from, &self.real.join(&other))?;
                self.aliases.insert(name.into(), other);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Moves an entry that may not have its own name in the real folder there under a conflict name.
    pub fn move_aside(&self, name: &OsStr) -> io::Result<()> {
        let from = self.folder.join(name);
        rename_new(&from, &self.real.join(conflict_name(name, &from)))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Returns a folder with `data` and `real` in it, and a staging folder in `data` that has one linked file.
    fn with_linked_file() -> (TempDir, Staging) {
        let root = tempfile::tempdir().unwrap();
        let (folder, real) = (root.path().join("data/.mirrors-1/0"), root.path().join("real"));
        fs::create_dir(&real).unwrap();
        let mut staging = Staging::create(&folder, &real, &real, 0o700).unwrap();
        create(&mut staging, "notes", "kept");
        (root, staging)
    }

    fn create(staging: &mut Staging, name: &str, text: &str) {
        let path = staging.folder.join(name);
        fs::write(&path, text).unwrap();
        staging.link(name.as_ref(), &path.metadata().unwrap()).unwrap();
    }

    fn texts(folder: &Path) -> Vec<String> {
        let read = |(name, _)| fs::read_to_string(folder.join::<OsString>(name)).unwrap();
        let mut texts = Vec::from_iter(list(folder).map(read));
        texts.sort();
        texts
    }

    #[test]
    fn only_the_servers_own_removal_removes_the_real_file() {
        let (root, mut staging) = with_linked_file();
        let at = |path: &str| root.path().join(path);
        fs::rename(at("data"), at("moved")).unwrap();
        staging.follow_removals();
        assert_eq!(texts(&at("real")), ["kept"]);

        // This is what the server does, but `rm -r` may begin in the same way.
        fs::remove_file(at("moved/.mirrors-1/0/notes")).unwrap();
        staging.follow_removals();
        assert!(texts(&at("real")).is_empty());
        fs::remove_dir_all(at("moved")).unwrap();
        staging.follow_removals();
        assert_eq!(texts(&at("real")), ["kept"]);
    }

    #[test]
    fn after_a_conflict_the_server_goes_on_writing_to_its_own_file() {
        let (root, mut staging) = with_linked_file();
        let real = root.path().join("real");
        fs::write(real.join("report"), "operator").unwrap();
        create(&mut staging, "report", "first");
        staging.follow_removals();
        fs::remove_file(staging.folder.join("report")).unwrap();
        create(&mut staging, "report", "second");
        assert_eq!(fs::read_to_string(real.join("report")).unwrap(), "operator");
        assert_eq!(texts(&real), ["kept", "operator", "second"]);
    }

    #[test]
    fn what_a_killed_launcher_had_not_carried_over_is_recovered() {
        let (root, staging) = with_linked_file();
        fs::write(staging.folder.join("late"), "recovered").unwrap();
        fs::write(staging.folder.join("mount-point"), "").unwrap();
        remove_stale_mirrors(&root.path().join("data"));
        assert_eq!(texts(&root.path().join("real")), ["kept", "recovered"]);
        assert_eq!(list(&root.path().join("data")).count(), 0);
    }
}
