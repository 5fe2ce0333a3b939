//! Starts child processes, and makes sure that nothing of them is left behind.

mod child;
mod container;
mod launcher;
mod orphans;
mod sandboxes;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use greenroom_protocol::sandbox::Protected;
use greenroom_protocol::spec::Command;
use greenroom_sandbox::{Event, Launch, Program, Report, Request, Sandbox, StartFailure};
use greenroom_storage::{Store, StoreError, Table};
use ring::digest::{SHA256, digest};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

pub(crate) use self::child::{GracePeriods, Process, is_suspended};
use self::container::Container;
pub(crate) use self::container::has_fixed_name;
use self::launcher::{Launcher, Progress};
use self::sandboxes::Sandboxes;

/// The variables of the gateway's that a child inherits, beside the `LC_*` ones.
const HARMLESS: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DOCKER_HOST",
    "XDG_RUNTIME_DIR",
];

const CONTAINERS: &str = "containers";
/// The tables that record what is running, so that the next start can end it.
pub const PROCESS_TABLES: [&str; 1] = [CONTAINERS];

/// This is how long the removal of an earlier run's container may take.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(10);

/// The runner of stdio servers on this machine.
pub(crate) struct Host {
    /// Marks our children's environment. It comes from the data directory, which only one gateway
    /// can hold, so a gateway that crashed had the same one.
    owner: String,
    containers: Table,
    pub sandboxes: Arc<Sandboxes>,
    /// The removal of containers that an earlier run left behind.
    cleanup: TaskTracker,
    /// The tasks that talk to launchers. Each ends when its launcher has.
    launchers: TaskTracker,
}

/// The gateway's ends of a server's standard input, output and error.
pub(crate) struct Pipes {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

impl Host {
    /// Opens the host, and ends whatever a gateway that was killed left running.
    pub fn open(store: &Store, protected: Vec<Protected>) -> Result<Self, StoreError> {
        let place = digest(&SHA256, store.dir().as_os_str().as_encoded_bytes());
        let host = Self {
            owner: hex::encode(&place.as_ref()[..8]),
            containers: store.table(CONTAINERS),
            sandboxes: Arc::new(Sandboxes::new(store.dir(), protected)),
            cleanup: TaskTracker::new(),
            launchers: TaskTracker::new(),
        };
        orphans::kill_all(&host.owner);
        for record in host.containers.scan::<Container>(&[]) {
            let (container, table) = (record?.1, host.containers.clone());
            let sandboxes = host.sandboxes.clone();
            host.cleanup.spawn(async move {
                let removal = timeout(REMOVE_TIMEOUT, remove_leftover(&container, &sandboxes));
                container.note_removal(matches!(removal.await, Ok(Ok(true))), &table);
            });
        }
        host.cleanup.close();
        Ok(host)
    }

    /// Returns once no process of a server is left. Every [`Process`] must have been dropped.
    pub async fn shut_down(&self) {
        self.launchers.close();
        let _ = timeout(child::LAUNCHER_TIMEOUT, self.launchers.wait()).await;
        orphans::kill_all(&self.owner);
    }

    /// Returns once nothing of an earlier run is in this command's way.
    pub async fn wait_for_cleanup(&self, command: &Command) {
        if container::runs_container(command) {
            self.cleanup.wait().await;
        }
    }

    /// Returns how the server with this name and command is confined.
    pub async fn confinement(&self, server: &str, command: &Command) -> io::Result<Report> {
        let Some(sandbox) = self.sandboxes.for_command(server, command).await? else {
            return Ok(Report::default());
        };
        let program = self.program(command, Vec::new(), Some(&sandbox));
        Ok(spawn_blocking(move || Report::new(&sandbox, &program)).await?)
    }

    /// Starts the server with this name and command.
    pub async fn spawn(
        &self,
        server: &Arc<str>,
        command: &Command,
    ) -> Result<(Process, Pipes), StartFailure> {
        let cwd = command.cwd.clone();
        if !spawn_blocking(move || cwd.is_dir()).await.map_err(io::Error::from)? {
            return Err(io::Error::other("its working directory does not exist").into());
        }
        // It is registered first, so that it misses no path that a reload protects meanwhile.
        let (commands, received) = mpsc::unbounded_channel();
        self.sandboxes.register(server, &commands);
        let sandbox = self.sandboxes.for_command(server, command).await?;
        let (container, args) = Container::prepare(command, &self.owner);
        let program = self.program(command, args, sandbox.as_ref());
        let launch =
            Launch { program, sandbox, cleanup: container.as_ref().map(Container::removal) };

        let table = self.containers.clone();
        let ((reply, started), (publisher, progress)) =
            (oneshot::channel(), watch::channel(Progress::default()));
        // The task begins before the launcher, so that a shutdown also waits for a start that was abandoned.
        self.launchers.spawn(async move {
            if let Some(container) = &container {
                container.record(&table).await;
            }
            match start(launch).await {
                Ok((launcher, pid, pipes)) => {
                    let _ = reply.send(Ok((pid, pipes)));
                    let is_gone = launcher.run(received, &publisher).await;
                    container.iter().for_each(|container| container.note_removal(is_gone, &table));
                }
                Err(failure) => {
                    container.iter().for_each(|container| container.forget(&table));
                    let _ = reply.send(Err(failure));
                }
            }
        });
        let (pid, pipes) = started.await.map_err(|_| sandboxes::launcher_lost())??;
        Ok((Process { pid, commands, progress }, pipes))
    }

    fn program(&self, command: &Command, args: Vec<String>, sandbox: Option<&Sandbox>) -> Program {
        let own = command.env.iter().map(|(name, value)| (name.into(), value.into()));
        let implied = sandbox.map(Sandbox::variables).unwrap_or_default();
        let mark = (orphans::MARKER.into(), (&self.owner).into());
        let env = inherited(command.inherit_env).chain(implied).chain(own).chain([mark]).collect();
        Program { name: command.program.clone(), args, env, cwd: command.cwd.clone() }
    }
}

/// Returns once the server's command is running, with its launcher and its process id.
async fn start(launch: Launch) -> Result<(Launcher, u32, Pipes), StartFailure> {
    let ((input, stdin), (stdout, output), (stderr, errors)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let pipes = Pipes {
        stdin: pipe::Sender::from_owned_fd(stdin.into())?,
        stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
        stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
    };
    let request = Request::Launch(Box::new(launch));
    let mut launcher =
        Launcher::start(&request, [input.as_fd(), output.as_fd(), errors.as_fd()]).await?;
    let failure = match launcher.next().await {
        Some(Event::Started { pid }) => return Ok((launcher, pid, pipes)),
        Some(Event::Failed(failure)) => failure,
        _ => sandboxes::launcher_lost().into(),
    };
    launcher.finish().await;
    Err(failure)
}

/// Returns whether the engine's client ran to its end.
async fn remove_leftover(container: &Container, sandboxes: &Sandboxes) -> io::Result<bool> {
    let sandbox = if container.is_sandboxed { Some(sandboxes.usual().await?) } else { None };
    let launch = Launch { program: container.removal(), sandbox, cleanup: None };
    let mut launcher = Launcher::start_silent(&Request::Launch(Box::new(launch))).await?;
    let (_started, ended) = (launcher.next().await, launcher.next().await);
    launcher.finish().await;
    Ok(matches!(ended, Some(Event::Exited { .. })))
}

fn inherited(everything: bool) -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(move |(name, _)| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        // With this, a child would report its own state to systemd as the service's.
        name != "NOTIFY_SOCKET"
            && (everything || name.starts_with("LC_") || HARMLESS.contains(&name.as_str()))
    })
}
