//! Opens the path at one end of a transfer, and keeps a shared path inside its folder.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};
use greenroom_protocol::tunnel::files::{FileFault, Location};
use rustix::fs::OFlags;

use super::Result;

/// The path at one end of a transfer, with the folder that it must stay in.
#[derive(Clone)]
pub struct FilePath {
    /// The slot and its folder. Without one, the path is the user's own and may lead anywhere.
    share: Option<(String, Arc<Dir>)>,
    pub(super) path: PathBuf,
}

impl FilePath {
    /// Makes a path of the user's own, which may lead anywhere.
    pub fn local(path: PathBuf) -> Self {
        Self { share: None, path }
    }

    /// Makes a path that must stay inside a shared folder.
    pub fn shared(folder: Arc<Dir>, location: Location) -> Self {
        Self { share: Some((location.slot, folder)), path: location.path.into() }
    }

    /// Returns the path as messages show it.
    pub(super) fn label(&self) -> String {
        match &self.share {
            Some((slot, _)) => format!("{slot}:{}", self.path.display()),
            None => self.path.display().to_string(),
        }
    }

    /// Converts an I/O error on this path into a transfer's error.
    pub(super) fn fault(&self, error: io::Error) -> FileFault {
        match (error.kind(), error.raw_os_error()) {
            (io::ErrorKind::NotFound, _) => FileFault::NotFound(self.label()),
            // cap-std's own refusal has no number.
            (io::ErrorKind::PermissionDenied, None) => FileFault::Outside(self.label()),
            _ => FileFault::Io { file: self.label(), cause: error.to_string() },
        }
    }

    /// Opens a folder, within the same bounds as this path.
    pub(super) fn open_folder(&self, path: &Path) -> io::Result<Dir> {
        match &self.share {
            Some((_, folder)) => folder.open_dir(or_here(path)),
            None => Dir::open_ambient_dir(or_here(path), cap_std::ambient_authority()),
        }
    }

    /// Opens the path for reading, if it is a regular file.
    pub(super) fn open(&self) -> Result<(File, Metadata)> {
        // A FIFO would otherwise wait for a writer.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = match &self.share {
            Some((_, folder)) => folder
                .open_with(or_here(&self.path), OpenOptions::new().read(true).custom_flags(flags))
                .map(cap_std::fs::File::into_std),
            None => File::options().read(true).custom_flags(flags).open(&self.path),
        };
        let file = file.map_err(|error| self.fault(error))?;
        match file.metadata().map_err(|error| self.fault(error))? {
            metadata if metadata.is_file() => Ok((file, metadata)),
            _ => Err(FileFault::NotAFile(self.label())),
        }
    }
}

fn or_here(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}
