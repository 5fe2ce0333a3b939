//! Gives sled a copy of the store to recover, which replaces the store once it is known to be
//! whole.
//!
//! sled takes any read that fails for the end of its log, and then wipes the rest. So it never
//! opens the store itself. It remembers the path that it was opened with, so that path is a
//! symbolic link, which leads first to the copy and then to the store. Removing the link cuts a
//! failed sled off from the files of the next one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::files;
use crate::fs_util::{names, optional};
use crate::layout::{REPLACED_STORE, SCRATCH, STORE};

const LINK_PREFIX: &str = ".sled-";

/// The path of one opening of sled. The link is removed when this is dropped.
pub struct WorkingCopy {
    dir: PathBuf,
    link: TempPath,
}

impl WorkingCopy {
    /// Copies the store of `dir` into its scratch folder.
    pub fn new(dir: &Path) -> io::Result<Self> {
        let copy = Self::empty(dir)?;
        files::copy(&dir.join(STORE), &dir.join(SCRATCH).join(STORE))?;
        Ok(copy)
    }

    /// Makes a store with no files in the scratch folder of `dir`.
    pub fn empty(dir: &Path) -> io::Result<Self> {
        let copy = Path::new(SCRATCH).join(STORE);
        fs::create_dir_all(dir.join(&copy))?;
        let mut builder = tempfile::Builder::new();
        let link = builder.prefix(LINK_PREFIX).make_in(dir, |link| symlink(&copy, link))?;
        Ok(Self { dir: dir.into(), link: link.into_temp_path() })
    }

    /// Returns the path to give to sled.
    pub fn path(&self) -> &Path {
        &self.link
    }

    /// Makes the copy the store. It must be on disk already. If this fails or the process dies,
    /// the store is whole after [`undo_interrupted_install`], as the old one or as the new.
    pub fn install(&self) -> io::Result<()> {
        let (store, scratch) = (self.dir.join(STORE), self.dir.join(SCRATCH));
        let (replaced, new_link) = (self.dir.join(REPLACED_STORE), scratch.join("link"));
        let folder = File::open(&self.dir)?;
        symlink(STORE, &new_link)?;
        if store.try_exists()? {
            fs::rename(&store, &replaced)?;
        }
        fs::rename(scratch.join(STORE), &store)?;
        folder.sync_all()?;
        fs::rename(new_link, &self.link)?;
        optional(fs::rename(replaced, scratch.join("replaced"))).map(drop)
    }

    /// Removes the links that earlier processes have left. One that stays does no harm.
    pub fn remove_other_links(&self) {
        for name in names(&self.dir).unwrap_or_default() {
            if name.starts_with(LINK_PREFIX) && !self.link.ends_with(&name) {
                let _ = fs::remove_dir_all(self.dir.join(name));
            }
        }
    }
}

/// Puts back a store that was moved aside, unless its replacement has arrived.
pub fn undo_interrupted_install(dir: &Path) -> io::Result<()> {
    let (store, replaced) = (dir.join(STORE), dir.join(REPLACED_STORE));
    match (replaced.try_exists()?, store.try_exists()?) {
        (false, _) => Ok(()),
        (true, true) => fs::remove_dir_all(replaced),
        (true, false) => fs::rename(replaced, store),
    }
}
