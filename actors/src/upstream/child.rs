//! Exposes what a connection needs to know about its stdio server's process.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A view of a stdio server's process.
pub struct Child {
    pub pid: u32,
    pub(super) input: Weak<OwnedFd>,
    pub(super) stderr_tail: Arc<Mutex<Vec<String>>>,
}

impl Child {
    /// Returns whether the process has yet to read what we wrote, as one that is still loading has.
    pub fn has_unread_input(&self) -> bool {
        self.input
            .upgrade()
            .is_some_and(|pipe| rustix::io::ioctl_fionread(&pipe).is_ok_and(|unread| unread > 0))
    }

    /// Returns the last lines that the process wrote to stderr.
    pub fn stderr_tail(&self) -> Vec<String> {
        self.stderr_tail.lock().clone()
    }
}
