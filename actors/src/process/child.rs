//! A child and its process group. Signals go to the group, since `npx` passes none on.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use greenroom_storage::Shelf;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::container::Container;
use super::groups::Groups;
use super::strays;

/// How long a process gets to leave after its input is closed, and then after SIGTERM.
#[derive(Clone, Copy)]
pub struct Patience {
    after_eof: Duration,
    after_term: Duration,
}

impl Patience {
    /// For a server at work, which may have something to save.
    pub const FULL: Self =
        Self { after_eof: Duration::from_secs(1), after_term: Duration::from_secs(2) };
    /// For one that never started, or that is broken.
    pub const SHORT: Self =
        Self { after_eof: Duration::ZERO, after_term: Duration::from_millis(300) };
}

/// Dropping it kills the group.
pub struct Process {
    pub child: Child,
    group: Option<Pid>,
    container: Option<Container>,
    containers: Shelf,
    groups: Groups,
}

impl Process {
    pub(super) fn new(
        child: Child,
        container: Option<Container>,
        containers: Shelf,
        groups: Groups,
    ) -> Self {
        let group = child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        if let Some(leader) = group {
            groups.record(leader);
        }
        Self { child, group, container, containers, groups }
    }

    /// Waits for the child itself to exit, and says how it did.
    pub async fn exited(&mut self) -> String {
        let status = self.child.wait().await.ok();
        match status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("the process exited with status {code}"),
            Some((_, Some(signal))) => format!("the process exited on signal {signal}"),
            _ => "the process exited".into(),
        }
    }

    /// The caller has closed the child's input.
    pub async fn end(mut self, patience: Patience) {
        let _ = timeout(patience.after_eof, self.child.wait()).await;
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        let _ = timeout(patience.after_term, self.emptied()).await;
        self.signal(Signal::KILL);
        if let Some(leader) = self.group.take() {
            self.groups.forget(leader);
        }
        // A child stuck in the kernel must not hold up its replacement for ever.
        let status = timeout(Duration::from_secs(5), self.child.wait()).await;
        if let Some(container) = self.container.take() {
            let status: Option<ExitStatus> = status.ok().and_then(Result::ok);
            container.release(status, &self.containers).await;
        }
    }

    async fn emptied(&mut self) {
        let _ = self.child.wait().await;
        while self.group.is_some_and(|group| test_kill_process_group(group).is_ok()) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Whether a process of this child's group has been stopped by a signal. Known on Linux only.
pub fn is_suspended(child: u32) -> bool {
    strays::processes().any(|pid| {
        matches!(&strays::stat(pid)[..], [state, _parent, group, ..] if state == "T" && group.parse() == Ok(child))
    })
}
