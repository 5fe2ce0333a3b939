//! Carries what a server creates in a [mirror](crate::mirror) over to the real folder.
//!
//! Such a mirror is a folder in the data directory, on the same mount as the real one. A new file gets a
//! hard link in the real folder, so both names are the same file from then on. A new folder is moved there.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, RenameFlags, StatxFlags, renameat_with, statx};

use crate::layout::is_writable;
use crate::targets::{FileId, file_id};

/// The name of each launcher's folder in the data directory starts with this.
const PREFIX: &str = ".mirrors-";

/// Returns the name of this launcher's folder in the data directory.
pub fn own_folder_name() -> String {
    format!("{PREFIX}{}", std::process::id())
}

/// Removes the folders that killed launchers have left in the data directory.
pub fn remove_stale_mirrors(data_dir: &Path) {
    let entries = fs::read_dir(data_dir).into_iter().flatten().flatten();
    for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
        // One that cannot be removed takes next to no room.
        let _ = fs::remove_dir_all(entry.path());
    }
}

/// Returns whether new entries can be carried from the data directory to this folder.
pub fn is_possible(data_dir: &Path, folder: &Path) -> bool {
    let mount =
        |path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok().map(|it| it.stx_mnt_id);
    is_writable(folder) && mount(folder).is_some() && mount(folder) == mount(data_dir)
}

/// The folder behind a writable mirror. Both of its paths lead past the sandbox's mounts.
pub struct Staging {
    pub folder: PathBuf,
    real: PathBuf,
    /// The files that the server has created, and that have a link in the real folder.
    pub linked: HashMap<OsString, FileId>,
}

fn id_at(path: &Path) -> Option<FileId> {
    fs::symlink_metadata(path).ok().map(|it| file_id(&it))
}

impl Staging {
    /// Creates the folder, with these permissions.
    pub fn create(folder: PathBuf, real: PathBuf, mode: u32) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(mode))?;
        Ok(Self { folder, real, linked: HashMap::new() })
    }

    /// Removes each linked file from one side if it has gone from the other, or was replaced in the real folder.
    pub fn follow_removals(&mut self) {
        self.linked.retain(|name, id| {
            let (staged, real) = (self.folder.join(name), self.real.join(name));
            let gone = match (id_at(&staged), id_at(&real) == Some(*id)) {
                (Some(_), true) => return true,
                (None, true) => Some(real),
                (staged_id, false) => (staged_id == Some(*id)).then_some(staged),
            };
            let _ = gone.map(fs::remove_file);
            false
        });
    }

    /// Links a file into the real folder, in place of the server's own earlier version if there is one.
    pub fn link(&mut self, name: &OsStr, metadata: &Metadata) -> io::Result<()> {
        if self.linked.get(name) == Some(&file_id(metadata)) {
            return Ok(());
        }
        let (staged, spare) = (self.folder.join(name), self.folder.with_extension("link"));
        let _ = fs::remove_file(&spare);
        fs::hard_link(&staged, &spare)?;
        let id = file_id(&fs::symlink_metadata(&spare)?);
        if self.linked.contains_key(name) {
            fs::rename(&spare, self.real.join(name))?;
        } else if !self.move_to_real(&spare, name)? {
            return fs::remove_file(staged);
        }
        self.linked.insert(name.into(), id);
        Ok(())
    }

    /// Moves an entry to the real folder. If somebody else has taken its name there, it gets another,
    /// so that neither is lost. Returns whether it kept its name.
    pub fn move_to_real(&self, from: &Path, name: &OsStr) -> io::Result<bool> {
        let rename = |name: &OsStr| {
            renameat_with(CWD, from, CWD, self.real.join(name), RenameFlags::NOREPLACE)
        };
        match rename(name) {
            Err(rustix::io::Errno::EXIST) => {
                let mut other = name.to_owned();
                other.push(format!(".conflict-{}", id_at(from).map_or(0, |(_, inode)| inode)));
                Ok(rename(&other).map(|()| false)?)
            }
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}
