//! Starts launchers, and carries the messages between each of them and the gateway.
//!
//! A launcher is the gateway's own binary in another role, which [`greenroom_sandbox`] describes.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use greenroom_sandbox::{Event, LAUNCHER_ARGUMENT, LauncherCommand, Request, send_request};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot, watch};

/// A channel of commands for a launcher. For [`LauncherCommand::Protect`], the sender is told whether the
/// server must be restarted.
pub type Commands = mpsc::UnboundedSender<(LauncherCommand, Option<oneshot::Sender<bool>>)>;

/// The state of a server's processes, as its launcher has reported it so far.
#[derive(Default)]
pub struct Progress {
    /// How the server's first process ended, once it has.
    pub exit: Option<String>,
    /// True once none of the server's processes is left.
    pub is_empty: bool,
}

/// A running launcher. Dropping it closes the socket, on which the launcher kills its server.
pub struct Launcher {
    process: Child,
    events: Lines<BufReader<OwnedReadHalf>>,
    commands: OwnedWriteHalf,
}

impl Launcher {
    /// Starts a launcher and sends it the request, with the server's standard input, output and error.
    pub async fn start(request: &Request, stdio: [BorrowedFd<'_>; 3]) -> io::Result<Self> {
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This path still leads to the running version after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("mcp-launcher").args(arguments()).env_clear().current_dir("/");
        let process = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        drop(command);
        let line = send_request(&socket, stdio, request)?;
        socket.set_nonblocking(true)?;
        let (events, mut commands) = UnixStream::from_std(socket)?.into_split();
        commands.write_all(&line).await?;
        Ok(Self { process, events: BufReader::new(events).lines(), commands })
    }

    /// Does the same for a request that has no use for input or output.
    pub async fn start_silent(request: &Request) -> io::Result<Self> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        Self::start(request, [null.as_fd(); 3]).await
    }

    /// Returns the next event, or `None` once the launcher has exited.
    pub async fn next(&mut self) -> Option<Event> {
        serde_json::from_str(&self.events.next_line().await.ok()??).ok()
    }

    /// Passes commands on and publishes progress until the launcher exits, which it does soon after the
    /// last sender of commands is dropped. Returns whether it removed the server's container.
    pub async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<(LauncherCommand, Option<oneshot::Sender<bool>>)>,
        progress: &watch::Sender<Progress>,
    ) -> bool {
        let (mut waiting, mut is_open, mut cleaned_up) = (VecDeque::new(), true, false);
        let note_exit = |cause: String| progress.send_modify(|it| _ = it.exit.get_or_insert(cause));
        loop {
            tokio::select! {
                command = commands.recv(), if is_open => match command {
                    Some((command, answer)) => {
                        waiting.extend(answer);
                        // A launcher that cannot be written to has exited, which the next read shows.
                        let _ = self.send(&command).await;
                    }
                    None => {
                        is_open = false;
                        let _ = self.commands.shutdown().await;
                    }
                },
                event = self.next() => match event {
                    Some(Event::Exited { status }) => note_exit(describe(ExitStatus::from_raw(status))),
                    Some(Event::Killing(why)) => note_exit(format!("the process was killed, since {why}")),
                    Some(Event::Empty) => progress.send_modify(|it| it.is_empty = true),
                    Some(Event::Protected { is_outdated }) => {
                        let _ = waiting.pop_front().map(|answer| answer.send(is_outdated));
                    }
                    Some(Event::CleanedUp) => cleaned_up = true,
                    Some(Event::Probed(_) | Event::Started { .. } | Event::Failed(_)) => {}
                    None => break,
                },
            }
        }
        note_exit("the process exited".into());
        self.finish().await;
        cleaned_up
    }

    async fn send(&mut self, command: &LauncherCommand) -> io::Result<()> {
        self.commands.write_all(&[serde_json::to_vec(command)?, vec![b'\n']].concat()).await
    }

    /// Closes the socket, and waits for the launcher to exit.
    pub async fn finish(mut self) {
        drop(self.commands);
        let _ = self.process.wait().await;
    }
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("the process exited with status {code}"),
        (_, Some(signal)) => format!("the process exited on signal {signal}"),
        (None, None) => "the process exited".into(),
    }
}

/// Returns a launcher's arguments. In this crate's unit tests the running binary is the test
/// harness, and one of its tests is the launcher.
fn arguments() -> &'static [&'static str] {
    if cfg!(test) { &["--ignored", "acts_as_the_launcher"] } else { &[LAUNCHER_ARGUMENT] }
}

#[test]
#[ignore = "it is the launcher of the other tests"]
fn acts_as_the_launcher() {
    assert_eq!(greenroom_sandbox::run(), std::process::ExitCode::SUCCESS);
}
