//! Counts what a process holds, by Linux's `/proc`.

use std::fs;

/// Returns the number of open file descriptors.
pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Returns the number of child processes, zombies included.
pub fn children(pid: u32) -> usize {
    let stats = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("stat"));
    // After the name in brackets come the state and the parent.
    let parent = |stat: String| stat.rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok();
    stats.filter(|stat| fs::read_to_string(stat).ok().and_then(parent) == Some(pid)).count()
}
