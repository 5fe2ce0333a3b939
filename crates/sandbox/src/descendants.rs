//! Finds processes in `/proc`, and signals all that descend from this one.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};

/// Returns every process that `/proc` shows.
pub fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Returns the fields of `/proc/PID/stat` that follow the name: the state, the parent, the group
/// and more.
pub fn stat(pid: Pid) -> Vec<String> {
    let line = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
    // The name may hold anything, parentheses and invalid UTF-8 included.
    let fields = line.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    String::from_utf8_lossy(fields).split_whitespace().map(Into::into).collect()
}

/// Sends the signals to each descendant, and returns them. One that is forked meanwhile may be missed.
pub fn signal_all(signals: &[Signal]) -> Vec<Pid> {
    let mut children = HashMap::<i32, Vec<Pid>>::new();
    for pid in processes() {
        if let Some(parent) = stat(pid).get(1).and_then(|parent| parent.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut parents, mut signalled) = (vec![getpid()], Vec::new());
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent.as_raw_pid()).unwrap_or_default() {
            // It may have exited since it was listed.
            signals.iter().for_each(|signal| _ = kill_process(child, *signal));
            parents.push(child);
            signalled.push(child);
        }
    }
    signalled
}

/// Runs `work` while every descendant is stopped, or has had a tenth of a second to stop.
pub fn while_paused(work: impl FnOnce()) {
    let deadline = Instant::now() + Duration::from_millis(100);
    let is_running =
        |pid: &Pid| stat(*pid).first().is_some_and(|state| state != "T" && state != "Z");
    while signal_all(&[Signal::STOP]).iter().any(is_running) && Instant::now() < deadline {
        std::thread::yield_now();
    }
    work();
    signal_all(&[Signal::CONT]);
}
