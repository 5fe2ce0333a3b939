//! The process groups that we have started, on disk, so that the next start can end those that a
//! crash left behind. This finds a child that has cleared its environment, and so lost our mark.

use greenroom_storage::Shelf;
use rustix::process::{Pid, Signal, kill_process_group};

use super::strays;

#[derive(Clone)]
pub struct Groups(pub Shelf);

/// Tells a process from a later one with the same pid. Known on Linux only.
fn identity(pid: Pid) -> Option<String> {
    const START_TIME: usize = 19;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), strays::stat(pid).get(START_TIME)?))
}

/// This is a second net under the mark, so a failure of the store is not worth reporting here.
impl Groups {
    pub fn record(&self, leader: Pid) {
        let _ =
            self.0.put(leader.as_raw_pid().to_string(), &(leader.as_raw_pid(), identity(leader)));
    }

    pub fn forget(&self, leader: Pid) {
        let _ = self.0.remove(leader.as_raw_pid().to_string());
    }

    pub fn kill_leftovers(&self) {
        let records = self.0.scan::<(i32, Option<String>)>(&[]);
        for (key, (pid, recorded)) in records.map_while(Result::ok) {
            if let Some(leader) = Pid::from_raw(pid)
                && recorded.is_some()
                && identity(leader) == recorded
            {
                let _ = kill_process_group(leader, Signal::KILL);
            }
            let _ = self.0.remove(key);
        }
    }
}
