//! Holds what all of a gateway's sandboxes share: the protected paths, and what the kernel supports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use futures_util::future::join_all;
use greenroom_protocol::sandbox::{Protected, Protection, SandboxPolicy};
use greenroom_protocol::spec::Command;
use greenroom_sandbox::{Event, LauncherCommand, MoveTracker, Request, Sandbox, Support};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::container;
use super::launcher::{Commands, Launcher};

/// This is how long a launcher may take to hide new paths. After that its server is restarted.
const PROTECT_TIMEOUT: Duration = Duration::from_secs(5);

/// This is what is escaped in the name of a server's own home folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

type WeakCommands = mpsc::WeakUnboundedSender<(LauncherCommand, Option<oneshot::Sender<bool>>)>;

/// The sandboxes of one gateway's servers.
pub struct Sandboxes {
    support: OnceCell<Support>,
    data_dir: PathBuf,
    /// The data directory and the gateway's binary, which no config changes.
    fixed: Vec<Protected>,
    configured: Mutex<Vec<Protected>>,
    /// This looks at files while it is locked, so only blocking threads use it.
    moves: Arc<Mutex<MoveTracker>>,
    /// The running launchers, each with the name of its server.
    launchers: Mutex<Vec<(Arc<str>, WeakCommands)>>,
}

impl Sandboxes {
    /// Protects the data directory and the gateway's binary beside the `configured` paths.
    pub fn new(data_dir: &Path, configured: Vec<Protected>) -> Self {
        let data_dir = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.into());
        greenroom_sandbox::remove_stale_mirrors(&data_dir);
        let mut fixed = vec![Protected { path: data_dir.clone(), protection: Protection::Secret }];
        fixed.extend(
            binary_paths().map(|path| Protected { path, protection: Protection::ReadOnly }),
        );
        let mut moves = MoveTracker::default();
        moves.track(fixed.iter().chain(&configured));
        Self {
            support: OnceCell::new(),
            data_dir,
            fixed,
            configured: configured.into(),
            moves: Arc::new(moves.into()),
            launchers: Mutex::default(),
        }
    }

    /// Returns the sandbox of a server that has no `sandbox` setting.
    pub async fn usual(&self) -> io::Result<Sandbox> {
        Ok(Sandbox {
            support: *self.support.get_or_try_init(probe).await?,
            policy: SandboxPolicy::default(),
            protected: self.protected().await?,
            data_dir: self.data_dir.clone(),
            mentions: Vec::new(),
            own_home: PathBuf::new(),
            runs_container: false,
        })
    }

    /// Returns the sandbox of the server with this name and command, or `None` for `sandbox:
    /// false`.
    pub async fn for_command(
        &self,
        server: &str,
        command: &Command,
    ) -> io::Result<Option<Sandbox>> {
        let Some(policy) = command.sandbox.clone() else { return Ok(None) };
        let homes = env::home_dir().unwrap_or_default().join(".cache/greenroom");
        Ok(Some(Sandbox {
            policy,
            mentions: command.args.iter().chain(command.env.values()).cloned().collect(),
            own_home: homes.join(utf8_percent_encode(server, ESCAPED).to_string()),
            runs_container: container::runs_container(command),
            ..self.usual().await?
        }))
    }

    async fn protected(&self) -> io::Result<Vec<Protected>> {
        let paths = [&self.fixed[..], &self.configured.lock()].concat();
        let moves = self.moves.clone();
        Ok(spawn_blocking(move || moves.lock().with_moved(paths)).await?)
    }

    /// Has later calls of `protect` reach this launcher, for as long as it takes commands.
    pub fn register(&self, server: &Arc<str>, commands: &Commands) {
        let mut launchers = self.launchers.lock();
        launchers.retain(|(_, commands)| commands.strong_count() > 0);
        launchers.push((server.clone(), commands.downgrade()));
    }

    /// Protects these paths in place of the earlier ones, in running servers too. Returns the names of
    /// the servers that must be restarted for it to hold.
    pub async fn protect(&self, configured: Vec<Protected>) -> BTreeSet<Arc<str>> {
        let (paths, moves) = ([&self.fixed[..], &configured].concat(), self.moves.clone());
        *self.configured.lock() = configured;
        let launchers = self.launchers.lock().clone();
        let track = move || {
            let mut moves = moves.lock();
            moves.track(paths.iter());
            moves.with_moved(paths)
        };
        let Ok(protected) = spawn_blocking(track).await else {
            return launchers.into_iter().map(|(server, _)| server).collect();
        };
        let answers = launchers.into_iter().map(async |(server, commands)| {
            let (answer, is_outdated) = oneshot::channel();
            commands
                .upgrade()?
                .send((LauncherCommand::Protect(protected.clone()), Some(answer)))
                .ok()?;
            let is_outdated = timeout(PROTECT_TIMEOUT, is_outdated).await.unwrap_or(Ok(true));
            is_outdated.ok()?.then_some(server)
        });
        join_all(answers).await.into_iter().flatten().collect()
    }
}

/// Returns the binary, and the symlink by which it was started if there is one. Of a folder named
/// `bin` it gives the whole folder, which also covers the file that an upgrade puts there.
fn binary_paths() -> impl Iterator<Item = PathBuf> {
    let name = PathBuf::from(env::args_os().next().unwrap_or_default());
    let started_as = match name.components().count() {
        1 => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|it| it.join(&name))
            .find(|it| it.exists()),
        _ => Some(name),
    };
    let paths = env::current_exe()
        .into_iter()
        .chain(started_as.and_then(|it| std::path::absolute(it).ok()));
    paths.filter(|path| path.exists()).map(|path| match path.parent() {
        Some(folder) if folder.ends_with("bin") || folder.ends_with("sbin") => folder.into(),
        _ => path,
    })
}

async fn probe() -> io::Result<Support> {
    let mut launcher = Launcher::start_silent(&Request::Probe).await?;
    let event = launcher.next().await;
    launcher.finish().await;
    if let Some(Event::Probed(support)) = event { Ok(support) } else { Err(launcher_lost()) }
}

/// Returns the error for a launcher that exited without a word. It was short of something, or
/// killed, so the start is tried again.
pub fn launcher_lost() -> io::Error {
    rustix::io::Errno::AGAIN.into()
}
