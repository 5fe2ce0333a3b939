//! Makes the individual mounts of a sandbox. No function here follows a symlink at the end of a path.

use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_remount, move_mount, open_tree,
};

/// Shows `source`, with the mounts beneath it, at `target` too.
pub fn bind(folder: impl AsFd, source: &Path, target: &Path) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open_tree(folder, source, flags)?;
    Ok(move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Mounts an empty file system with these permissions.
pub fn tmpfs(target: &Path, mode: u32) -> io::Result<()> {
    let options = CString::new(format!("mode={mode:o}"))?;
    Ok(mount("greenroom", target, "tmpfs", MountFlags::NOSUID, options.as_c_str())?)
}

/// Makes the path a mount point, which cannot be renamed, removed or replaced.
pub fn pin(path: &Path) -> io::Result<()> {
    if is_mount_point(path) { Ok(()) } else { bind(CWD, path, path) }
}

/// Makes a file or a folder read-only, unless it is so already.
pub fn make_read_only(path: &Path) -> io::Result<()> {
    if is_read_only(path) {
        return Ok(());
    }
    bind(CWD, path, path)?;
    restrict(path, MountFlags::RDONLY)
}

/// Covers a file or a socket with a device that nobody may open, not even root.
pub fn hide_file(path: &Path) -> io::Result<()> {
    if rustix::fs::lstat(path)?.st_rdev == rustix::fs::stat("/dev/null")?.st_rdev {
        return Ok(());
    }
    bind(CWD, Path::new("/dev/null"), path)?;
    restrict(path, MountFlags::RDONLY | MountFlags::NODEV)
}

/// Covers a folder with an empty one, in which nothing can be created.
pub fn hide_folder(path: &Path) -> io::Result<()> {
    if is_read_only(path) && rustix::fs::lstat(path)?.st_mode & 0o777 == 0 {
        return Ok(());
    }
    tmpfs(path, 0)?;
    restrict(path, MountFlags::RDONLY)
}

/// Adds flags to a mount. It keeps those that it has, since a user namespace may not drop them.
fn restrict(path: &Path, mut flags: MountFlags) -> io::Result<()> {
    let present = statvfs(path)?.f_flag;
    for (reported, flag) in [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ] {
        if present.contains(reported) {
            flags |= flag;
        }
    }
    Ok(mount_remount(path, flags | MountFlags::BIND, "")?)
}

/// Returns whether the path lies on a read-only mount.
pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn is_mount_point(path: &Path) -> bool {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
