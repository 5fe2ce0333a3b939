//! Writes a file under a hidden name, in the nearest folder that exists, until it is whole. A
//! transfer that fails therefore leaves no file and no new folder.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use greenroom_protocol::tunnel::files::{FileFault, FileInfo};
use rustix::fs::{RenameFlags, renameat_with};
use rustix::io::Errno;

use super::Result;
use super::path::FilePath;
use super::wire::broken;

/// A partly written file, which is removed if it is dropped before `publish`.
pub struct TempFile {
    file_path: FilePath,
    replace: bool,
    folder: Dir,
    hidden_name: String,
    file: File,
    /// The folders that must be created between `folder` and the file.
    missing: PathBuf,
    name: OsString,
}

impl TempFile {
    /// Checks the destination, and creates the hidden file.
    pub fn begin(mut file_path: FilePath, replace: bool, source: &FileInfo) -> Result<Self> {
        if is_folder(&file_path)? {
            if Path::new(&source.name).file_name() != Some(OsStr::new(&source.name)) {
                return Err(broken("the source's name is not that of a file"));
            }
            file_path.path.push(&source.name);
        }
        let name =
            file_path.path.file_name().ok_or_else(|| FileFault::NotAFile(file_path.label()))?;
        let name = name.to_owned();
        let (folder, missing) =
            nearest_folder(&file_path).map_err(|error| file_path.fault(error))?;
        let kept_mode = match folder.symlink_metadata(missing.join(&name)) {
            Ok(old) if !old.is_file() => return Err(FileFault::NotAFile(file_path.label())),
            Ok(_) if !replace => return Err(FileFault::Exists(file_path.label())),
            Ok(old) => Some(old.permissions().mode() & 0o777),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(file_path.fault(error)),
        };
        let hidden_name = format!(".greenroom-{}.part", hex::encode(greenroom_util::random::<8>()));
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(kept_mode.unwrap_or(source.mode & 0o777));
        let file =
            folder.open_with(&hidden_name, &options).map_err(|error| file_path.fault(error))?;
        let temp_file = Self { file_path, replace, folder, hidden_name, file, missing, name };
        if let Some(mode) = kept_mode {
            // Undoes the umask, on file systems that have modes.
            let _ = temp_file.file.set_permissions(Permissions::from_mode(mode));
        }
        Ok(temp_file)
    }

    /// Returns the destination as messages show it.
    pub fn label(&self) -> String {
        self.file_path.label()
    }

    /// Appends bytes to the file.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| self.file_path.fault(error))
    }

    /// Flushes the file to disk.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(|error| self.file_path.fault(error))
    }

    /// Creates the missing folders, and returns the file its real name.
    pub fn publish(&self) -> Result<()> {
        let parent = Path::new(".").join(&self.missing);
        let parent =
            self.folder.create_dir_all(&parent).and_then(|()| self.folder.open_dir(parent));
        let parent = parent.map_err(|error| self.file_path.fault(error))?;
        self.rename_into(&parent).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => FileFault::Exists(self.label()),
            _ => self.file_path.fault(error),
        })?;
        // The file is in place by now, whether or not its folder can be synced.
        let _ = parent.open(".").and_then(|parent| parent.sync_all());
        Ok(())
    }

    fn rename_into(&self, parent: &Dir) -> io::Result<()> {
        let Self { folder, hidden_name, name, .. } = self;
        if self.replace {
            return folder.rename(hidden_name, parent, name);
        }
        match renameat_with(folder, hidden_name, parent, name, RenameFlags::NOREPLACE) {
            // NFS lacks `NOREPLACE`. A hard link also fails if the name exists.
            Err(Errno::INVAL | Errno::NOTSUP) => folder.hard_link(hidden_name, parent, name),
            renamed => Ok(renamed?),
        }
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = self.folder.remove_file(&self.hidden_name);
    }
}

/// Returns true if the path is a folder, or is written as one.
fn is_folder(file_path: &FilePath) -> Result<bool> {
    match file_path.open_folder(&file_path.path) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            let written = file_path.path.as_os_str().as_bytes();
            Ok(written.ends_with(b"/") || written.ends_with(b"/."))
        }
        Err(error) => Err(file_path.fault(error)),
    }
}

/// Returns the nearest folder above the path that exists, and the folders from there to the place's
/// own.
fn nearest_folder(file_path: &FilePath) -> io::Result<(Dir, PathBuf)> {
    let mut above = file_path.path.parent().unwrap_or(&file_path.path).components();
    let mut missing = Vec::new();
    loop {
        match file_path.open_folder(above.as_path()) {
            Ok(folder) => return Ok((folder, missing.into_iter().rev().collect())),
            Err(error) => match above.next_back() {
                Some(Component::Normal(name)) if error.kind() == ErrorKind::NotFound => {
                    missing.push(name);
                }
                _ => return Err(error),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_appears_in_the_meantime_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        let source = FileInfo { name: "f".into(), size: 0, mode: 0o644 };
        let temp_file = TempFile::begin(FilePath::local(path.clone()), false, &source).unwrap();
        std::fs::write(&path, "theirs").unwrap();
        assert_eq!(temp_file.publish(), Err(FileFault::Exists(temp_file.label())));
        drop(temp_file);
        assert_eq!(std::fs::read(&path).unwrap(), b"theirs");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
