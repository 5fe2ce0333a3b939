//! Starts the server's first process, which confines itself and then executes the server's command.
//!
//! This is a second run of the gateway's binary, since safe Rust cannot run code between `fork` and `exec`.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};

use crate::channel::{Channel, Exec, send_request};
use crate::file_rules::FileRules;
use crate::seccomp::{self, Parents};
use crate::{Event, Request, Sandbox, StartFailure};

/// The capabilities that a server keeps when the gateway runs as root. They let it use other users'
/// files as before, and none of them gets past a mount or Landlock.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

impl Exec {
    /// Starts the command as a child in a process group of its own, which the caller must reap.
    pub(crate) fn spawn(&self, stdio: [OwnedFd; 3]) -> Result<Pid, StartFailure> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let mut arguments = std::env::args_os();
        let child = Command::new("/proc/self/exe")
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        let request = Request::Exec(Box::new(self.clone()));
        let line = send_request(&socket, stdio.each_ref().map(AsFd::as_fd), &request)?;
        socket.write_all(&line)?;
        // A successful `exec` closes the socket.
        match Channel::new(socket).receive() {
            Some(Event::Failed(failure)) => Err(failure),
            _ => Ok(Pid::from_child(&child)),
        }
    }

    /// Replaces the calling process with the command. It returns only if that fails.
    pub(crate) fn run(self, [stdin, stdout, stderr]: [OwnedFd; 3]) -> StartFailure {
        let Self { program, sandbox, parents } = self;
        if let Some(Err(error)) = sandbox.map(|(sandbox, rules)| confine(&sandbox, &rules, parents))
        {
            return StartFailure::of_sandbox(error);
        }
        // A change of credentials would clear this, so it comes last.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if Pid::as_raw(getppid()) != parents.launcher {
            return io::Error::other("its launcher has gone").into();
        }
        let mut command = Command::new(&program.name);
        command.args(&program.args).env_clear().envs(program.env).current_dir(&program.cwd);
        command.stdin(stdin).stdout(stdout).stderr(stderr).exec().into()
    }
}

fn confine(sandbox: &Sandbox, rules: &FileRules, parents: Parents) -> io::Result<()> {
    set_no_new_privs(true)?;
    let Sandbox { support, policy, .. } = sandbox;
    // The first Landlock forbids every move between folders, so it is used only where nothing else will do.
    let needs_landlock =
        !support.namespace || policy.paths.is_some() || rustix::process::geteuid().is_root();
    if support.landlock > 1 || (support.landlock == 1 && needs_landlock) {
        rules.enforce(sandbox)?;
    }
    let permitted = capabilities(None)?.permitted & KEPT_CAPABILITIES;
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: permitted, permitted, inheritable })?;
    seccomp::enforce(sandbox, parents)
}
