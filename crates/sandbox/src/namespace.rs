//! Moves the calling process into a mount namespace of its own.

use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};

/// Enters the namespace. The process must have only one thread.
///
/// Root needs no user namespace, and keeps its access to other users' files without one. Where there
/// is no Landlock it gets one all the same, since only that then keeps servers from each other's memory.
pub fn enter(has_landlock: bool) -> io::Result<()> {
    if !(has_landlock && unshare(CloneFlags::CLONE_NEWNS).is_ok()) {
        enter_user_namespace()?;
    }
    // The machine's later mounts still arrive, and none of ours leaves.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn enter_user_namespace() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}
