//! Finds our descendants by a mark in their environment. A launcher ends its server's processes, so
//! this matters only if the launcher was killed as well.

use std::fs;

use greenroom_sandbox::processes;
use rustix::process::{Signal, getpgid, getpgrp, kill_process, kill_process_group};

/// The environment variable that marks a process as one gateway's descendant.
pub const MARKER: &str = "GREENROOM_OWNER";

/// Kills every process that carries this owner's mark, with its process group.
pub fn kill_all(owner: &str) {
    let mark = format!("{MARKER}={owner}");
    for pid in processes() {
        let environment =
            fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default();
        if environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
            && let Ok(group) = getpgid(Some(pid))
            && group != getpgrp()
        {
            tracing::info!(
                pid = pid.as_raw_nonzero(),
                "killing a process that a server left behind"
            );
            // The group also holds those that cleared their environment.
            let _ = kill_process_group(group, Signal::KILL).or(kill_process(pid, Signal::KILL));
        }
    }
}
