//! Runs as the parent of one server: starts it, keeps its sandbox right, and ends all its processes.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpgid, getpid, getppid, kill_process_group,
    set_child_subreaper, setsid, wait,
};

use crate::channel::{Channel, Exec};
use crate::descendants::signal_all;
use crate::guard::Guard;
use crate::seccomp::Parents;
use crate::view::Findings;
use crate::watch::Watcher;
use crate::{Event, Launch, LauncherCommand, Program, Request, StartFailure, Support};

/// This is how often folders are looked at while something is pending, or if they cannot be
/// watched.
const POLL: Duration = Duration::from_millis(100);
/// This is how long a secret's file may be missing from a shared folder, as it is while some
/// editors save.
const MAX_ABSENCE: Duration = Duration::from_secs(2);
/// This is how long to wait for a process that is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);
/// Docker's and Podman's status for their own failure, such as a name that another container has.
const NOT_CREATED: i32 = 125;

/// Does what the request on standard input asks. It is the `main` of a launcher.
pub fn run() -> ExitCode {
    let Ok((mut channel, request, stdio)) = Channel::accept() else { return ExitCode::FAILURE };
    let failure = match request {
        Request::Probe => {
            channel.send(&Event::Probed(Support::probe()));
            return ExitCode::SUCCESS;
        }
        Request::Exec(exec) => exec.run(stdio),
        Request::Launch(launch) => match Launcher::start(&channel, *launch, stdio) {
            Ok(launcher) => return launcher.supervise(channel),
            Err(failure) => failure,
        },
    };
    channel.send(&Event::Failed(failure));
    ExitCode::FAILURE
}

enum Input {
    Command(LauncherCommand),
    GatewayClosed,
    FolderChanged,
    Reaped(Pid, WaitStatus),
    NoChildren,
}

struct Launcher {
    gateway: Channel,
    inputs: Receiver<Input>,
    sender: SyncSender<Input>,
    guard: Option<Guard>,
    watcher: Option<Watcher>,
    is_polling: bool,
    exec: Exec,
    cleanup: Option<Program>,
    /// The child whose exit is awaited, and then its status.
    child: Pid,
    status: Option<WaitStatus>,
    has_children: bool,
    /// The time at which the server was paused because a secret's file is missing.
    paused_at: Option<Instant>,
}

impl Launcher {
    fn start(channel: &Channel, launch: Launch, stdio: [OwnedFd; 3]) -> Result<Self, StartFailure> {
        let Launch { program, sandbox, cleanup } = launch;
        let parents = Parents {
            gateway: Pid::as_raw(getppid()),
            gateway_group: Pid::as_raw(getpgid(getppid()).ok()),
            launcher: getpid().as_raw_pid(),
        };
        // With no terminal, the server cannot type into the operator's, nor get its signals.
        setsid().and_then(|_| set_child_subreaper(Some(getpid()))).map_err(io::Error::from)?;
        // The name differs from the gateway's, so that `killall greenroom` leaves it to clean up.
        let _ = rustix::thread::set_name(c"mcp-launcher");
        let guard = sandbox.map(|sandbox| Guard::new(sandbox, &program));
        let guard = guard.transpose().map_err(StartFailure::of_sandbox)?;
        let sandbox = guard.as_ref().map(|guard| (guard.sandbox.clone(), guard.rules.clone()));
        let exec = Exec { program, sandbox, parents };
        let (sender, inputs) = mpsc::sync_channel(16);
        let mut launcher = Self {
            gateway: channel.writer()?,
            inputs,
            sender,
            guard,
            watcher: None,
            is_polling: false,
            exec,
            cleanup,
            child: getpid(),
            status: None,
            has_children: false,
            paused_at: None,
        };
        launcher.refresh_mounts().map_err(StartFailure::of_sandbox)?;
        launcher.spawn(stdio)?;
        Ok(launcher)
    }

    fn spawn(&mut self, stdio: [OwnedFd; 3]) -> Result<(), StartFailure> {
        (self.child, self.status) = (self.exec.spawn(stdio)?, None);
        let sender = self.sender.clone();
        thread::Builder::new().spawn(move || {
            while let Ok(Some((pid, status))) =
                rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))
            {
                let _ = sender.send(Input::Reaped(pid, status));
            }
            let _ = sender.send(Input::NoChildren);
        })?;
        self.has_children = true;
        Ok(())
    }

    /// Refreshes the sandbox and watches its folders. A file may have been replaced before the watch of
    /// its folder began, so a new watch calls for another refresh.
    fn refresh_mounts(&mut self) -> io::Result<Findings> {
        let Some(guard) = &mut self.guard else { return Ok(Findings::default()) };
        loop {
            let findings = guard.refresh()?;
            let Some(folders) = guard.watched() else { return Ok(findings) };
            let sender = self.sender.clone();
            let start = || Watcher::start(move || drop(sender.send(Input::FolderChanged))).ok();
            self.watcher = self.watcher.take().or_else(start);
            // If the machine has run out of inotify instances or watches, the folders are polled.
            let watching = self.watcher.as_ref().and_then(|watcher| watcher.watch(folders).ok());
            self.is_polling = watching.is_none();
            if watching != Some(true) {
                return Ok(findings);
            }
        }
    }

    fn supervise(mut self, mut commands: Channel) -> ExitCode {
        self.gateway.send(&Event::Started { pid: self.child.as_raw_pid().cast_unsigned() });
        let sender = self.sender.clone();
        let reader = thread::Builder::new().spawn(move || {
            while let Some(command) = commands.receive() {
                let _ = sender.send(Input::Command(command));
            }
            let _ = sender.send(Input::GatewayClosed);
        });
        if let Err(error) = reader.and_then(|_| self.serve()) {
            self.gateway.send(&Event::Killing(error.to_string()));
        }
        self.kill_all();
        // The server's last files are carried over before it counts as stopped. A cleanup still needs the sandbox.
        if self.cleanup.is_none() {
            self.guard = None;
        }
        self.gateway.send(&Event::Empty);
        if self.clean_up() {
            self.gateway.send(&Event::CleanedUp);
        }
        ExitCode::SUCCESS
    }

    /// Returns once the gateway has closed the socket or died, or no process of the server is left.
    fn serve(&mut self) -> io::Result<()> {
        while self.has_children {
            let is_settling = self.guard.as_ref().is_some_and(Guard::is_settling);
            let polls = self.is_polling || is_settling || self.paused_at.is_some();
            match self.inputs.recv_timeout(if polls { POLL } else { Duration::MAX }) {
                Ok(Input::GatewayClosed) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Input::FolderChanged) | Err(RecvTimeoutError::Timeout) => drop(self.refresh()?),
                Ok(Input::Command(LauncherCommand::Terminate)) => {
                    drop(signal_all(&[Signal::TERM, Signal::CONT]))
                }
                Ok(Input::Command(LauncherCommand::Protect(protected))) => {
                    if let Some(guard) = &mut self.guard {
                        guard.sandbox.protected = protected;
                    }
                    let is_outdated = self.refresh()?;
                    self.gateway.send(&Event::Protected { is_outdated });
                }
                Ok(input @ (Input::Reaped(..) | Input::NoChildren)) => self.note_exit(input),
            }
        }
        Ok(())
    }

    /// Returns whether the sandbox is outdated. An error means that the server must not go on.
    fn refresh(&mut self) -> io::Result<bool> {
        let findings = self
            .refresh_mounts()
            .map_err(|error| io::Error::other(format!("its sandbox failed: {error}")))?;
        match (findings.lacks_secret, self.paused_at) {
            (true, Some(since)) if since.elapsed() > MAX_ABSENCE => {
                return Err(io::Error::other(
                    "a file of the config is missing from a folder that it can write to",
                ));
            }
            (true, _) => {
                let _ = kill_process_group(self.child, Signal::STOP);
                signal_all(&[Signal::STOP]);
                self.paused_at.get_or_insert_with(Instant::now);
            }
            (false, Some(_)) => {
                signal_all(&[Signal::CONT]);
                self.paused_at = None;
            }
            (false, None) => {}
        }
        Ok(findings.is_outdated)
    }

    fn note_exit(&mut self, input: Input) {
        match input {
            Input::Reaped(pid, status) if pid == self.child && self.status.is_none() => {
                self.status = Some(status);
                self.gateway.send(&Event::Exited { status: status.as_raw() });
            }
            Input::NoChildren => self.has_children = false,
            Input::Reaped(..) | Input::Command(_) | Input::GatewayClosed | Input::FolderChanged => {
            }
        }
    }

    /// Waits until no child is left, or for `timeout`.
    fn wait_for_children(&mut self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while self.has_children
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(input) = self.inputs.recv_timeout(left)
        {
            self.note_exit(input);
        }
    }

    fn kill_all(&mut self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while self.has_children && Instant::now() < deadline {
            if self.status.is_none() {
                let _ = kill_process_group(self.child, Signal::KILL);
            }
            signal_all(&[Signal::KILL]);
            self.wait_for_children(Duration::from_millis(10));
        }
    }

    /// Removes the server's container, and returns whether it is gone.
    fn clean_up(&mut self) -> bool {
        let Some(cleanup) = self.cleanup.take() else { return false };
        if self.status.and_then(WaitStatus::exit_status) == Some(NOT_CREATED) {
            return true;
        }
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let (Ok(stdin), Ok(stdout), Ok(stderr)) = (null(), null(), null()) else { return false };
        self.exec.program = cleanup;
        if self.spawn([stdin, stdout, stderr]).is_err() {
            return false;
        }
        self.wait_for_children(CLEANUP_TIMEOUT);
        // A container started with `--rm` may be gone already, which some engines call a failure.
        let has_ended = self.status.is_some();
        self.kill_all();
        has_ended
    }
}
