//! Reports when an entry of a folder is created, removed or renamed.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// An inotify instance, and a thread that reads it.
pub struct Watcher(File);

impl Watcher {
    /// Calls `changed` after each batch of changes.
    pub fn start(changed: impl Fn() + Send + 'static) -> io::Result<Self> {
        let instance = File::from(inotify::init(CreateFlags::CLOEXEC)?);
        let mut events = instance.try_clone()?;
        std::thread::Builder::new().spawn(move || {
            while events.read(&mut [0; 4096]).is_ok() {
                changed();
            }
        })?;
        Ok(Self(instance))
    }

    /// Adds these folders to those that are watched already.
    pub fn watch(&self, folders: &[PathBuf]) -> io::Result<()> {
        let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let changes = entries | WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
        Ok(folders
            .iter()
            .try_for_each(|folder| inotify::add_watch(&self.0, folder, changes).map(drop))?)
    }
}
