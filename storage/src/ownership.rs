//! Lets root make files that belong to the owner of the data directory.
//!
//! If root runs a command on a service's directory, the service must still be able to use every
//! file there. A `chown` afterwards would miss the files of a process that is killed, and sled's
//! own. So the thread that makes a file takes the owner's ids for that time.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Gid, Uid, getegid, geteuid};

use crate::layout::MARKER;

/// The user and group that new files are to belong to, if they are not this process's own.
#[derive(Clone, Copy)]
pub struct FileOwner(Option<(Uid, Gid)>);

/// A guard under which the files that its thread makes belong to the data directory's owner. Do not
/// hold it across an `await`, or start a process under it.
#[must_use]
pub struct OwnerGuard {
    /// The group to go back to, if the thread's ids were changed.
    own_group: Option<Gid>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl FileOwner {
    /// Finds who uses `dir`. A directory that is yet to be made goes to the owner of its parent.
    pub fn of(dir: &Path) -> Self {
        if !geteuid().is_root() {
            return Self(None);
        }
        let folder = dir.ancestors().find_map(|folder| folder.metadata().ok());
        // A volume may be root's, and writable by the service's group.
        let mut candidates = folder.into_iter().chain(dir.join(MARKER).metadata());
        let owner = candidates.find(|file| file.uid() != 0);
        Self(owner.map(|file| (Uid::from_raw(file.uid()), Gid::from_raw(file.gid()))))
    }

    /// Takes the owner's ids on this thread. Where the system refuses, files stay root's.
    pub fn enter(self) -> OwnerGuard {
        let own_group = self.0.filter(|_| geteuid().is_root()).map(|(user, group)| {
            let own_group = getegid();
            if set_thread_ids(user, group).is_err() {
                let _ = set_thread_ids(Uid::ROOT, own_group);
            }
            own_group
        });
        OwnerGuard { own_group, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for OwnerGuard {
    fn drop(&mut self) {
        if let Some(group) = self.own_group {
            // The real and saved ids are still root's, so this fails only if nothing was changed.
            let _ = set_thread_ids(Uid::ROOT, group);
        }
    }
}

/// Changes the effective ids and keeps the capabilities, so the thread reaches what it did before.
fn set_thread_ids(user: Uid, group: Gid) -> rustix::io::Result<()> {
    use rustix::thread::{capabilities, set_capabilities, set_thread_res_gid, set_thread_res_uid};

    let held = capabilities(None)?;
    set_thread_res_uid(None, user, None)?;
    set_capabilities(None, held)?;
    set_thread_res_gid(None, group, None)
}
