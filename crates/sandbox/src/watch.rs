//! Reports when an entry that matters to a sandbox is created, removed or renamed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// The names that matter in a folder, or `None` if all do.
pub type Names = Option<HashSet<OsString>>;

/// The folders to watch.
pub type Watched = BTreeMap<PathBuf, Names>;

/// An inotify instance, and a thread that reads it.
pub struct Watcher {
    instance: OwnedFd,
    names: Arc<Mutex<HashMap<i32, Names>>>,
}

impl Watcher {
    /// Calls `changed` after each batch of changes.
    pub fn start(changed: impl Fn() + Send + 'static) -> io::Result<Self> {
        let watcher =
            Self { instance: inotify::init(CreateFlags::CLOEXEC)?, names: Arc::default() };
        let (instance, names) = (watcher.instance.try_clone()?, watcher.names.clone());
        std::thread::Builder::new().spawn(move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let (mut events, mut matters) = (Reader::new(instance, &mut buffer), false);
            while let Ok(event) = events.next() {
                let names = names.lock().unwrap_or_else(PoisonError::into_inner);
                matters |= match (names.get(&event.wd()), event.file_name()) {
                    (Some(Some(names)), Some(name)) => {
                        names.contains(OsStr::from_bytes(name.to_bytes()))
                    }
                    _ => true,
                };
                drop(names);
                if events.is_buffer_empty() && std::mem::take(&mut matters) {
                    changed();
                }
            }
        })?;
        Ok(watcher)
    }

    /// Watches these folders too. Returns whether one of them was not watched before.
    pub fn watch(&self, folders: &Watched) -> io::Result<bool> {
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let mut known = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_new = false;
        for (folder, names) in folders {
            match inotify::add_watch(&self.instance, folder, changes) {
                Ok(watch) => is_new |= known.insert(watch, names.clone()).is_none(),
                // A folder that has gone is reported by its parent, and one that we may not list is not ours.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(is_new)
    }
}
