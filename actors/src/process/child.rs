//! Holds a running stdio server, and ends it in stages.

use std::time::Duration;

use greenroom_sandbox::{LauncherCommand, processes, stat};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::watch;
use tokio::time::timeout;

use super::launcher::{Commands, Progress};

/// This is how long a launcher may take to kill its server and remove its container. One that is
/// stuck must not hold up the replacement for ever.
pub const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(20);

/// The times that a process gets to exit after its input is closed, and then after SIGTERM.
#[derive(Clone, Copy)]
pub struct GracePeriods {
    after_eof: Duration,
    after_term: Duration,
}

impl GracePeriods {
    /// The grace periods of a working server, which may have something to save.
    pub const FULL: Self =
        Self { after_eof: Duration::from_secs(1), after_term: Duration::from_secs(2) };
    /// The grace periods of a server that never started, or that is broken.
    pub const SHORT: Self =
        Self { after_eof: Duration::ZERO, after_term: Duration::from_millis(300) };
}

/// A server's process and all that it has started. Dropping it kills them.
pub struct Process {
    /// The server's own first process, which leads a process group.
    pub pid: u32,
    pub(super) commands: Commands,
    pub(super) progress: watch::Receiver<Progress>,
}

impl Process {
    /// Waits for the first process to exit, and says how it did.
    pub async fn exited(&mut self) -> String {
        let progress = self.progress.wait_for(|it| it.exit.is_some()).await;
        progress.ok().and_then(|it| it.exit.clone()).unwrap_or_default()
    }

    /// Ends every process, and returns once they are gone. The caller has closed the server's input.
    pub async fn end(mut self, grace: GracePeriods) {
        let _ = timeout(grace.after_eof, self.exited()).await;
        let _ = self.commands.send((LauncherCommand::Terminate, None));
        let mut progress = self.progress.clone();
        let _ = timeout(grace.after_term, progress.wait_for(|it| it.is_empty)).await;
        drop(self);
        // The channel closes when the launcher has exited.
        let _ = timeout(LAUNCHER_TIMEOUT, progress.wait_for(|_| false)).await;
    }
}

impl Drop for Process {
    /// Kills the process group at once, even if the launcher was killed. The launcher does the
    /// rest.
    fn drop(&mut self) {
        if !self.progress.borrow().is_empty
            && let Some(group) = Pid::from_raw(self.pid.cast_signed())
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Returns whether a process of this child's group has been stopped by a signal.
pub fn is_suspended(child: u32) -> bool {
    processes().any(|pid| {
        matches!(&stat(pid)[..], [state, _parent, group, ..] if state == "T" && group.parse() == Ok(child))
    })
}
