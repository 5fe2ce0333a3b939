//! Child processes: how they are started, and how nothing of them is left behind.

mod child;
mod container;
mod groups;
mod strays;

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use greenroom_storage::{Shelf, Store, StoreError};
use ring::digest::{SHA256, digest};
use tokio_util::task::TaskTracker;

pub(crate) use self::child::{Patience, Process, is_suspended};
use self::container::Container;
pub(crate) use self::container::has_fixed_name;
use self::groups::Groups;
use crate::Command;

/// What a child gets of the gateway's environment, beside the `LC_*` variables.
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
const GROUPS: &str = "groups";
/// Where the store names what is running, for the next start to end.
pub const PROCESS_SHELVES: [&str; 2] = [CONTAINERS, GROUPS];

/// This machine, as a place to run servers.
pub(crate) struct Host {
    /// Marks our children's environment. It comes from the data directory, which only one gateway
    /// can hold, so a gateway that crashed had the same one.
    owner: String,
    containers: Shelf,
    groups: Groups,
    /// The removal of containers that an earlier run left behind.
    cleanup: TaskTracker,
}

impl Host {
    /// Also ends whatever a gateway that was killed left running.
    pub fn open(store: &Store) -> Result<Self, StoreError> {
        let place = digest(&SHA256, store.dir().as_os_str().as_encoded_bytes());
        let owner = hex::encode(&place.as_ref()[..8]);
        let host = Self {
            owner,
            containers: store.shelf(CONTAINERS),
            groups: Groups(store.shelf(GROUPS)),
            cleanup: TaskTracker::new(),
        };
        host.kill_strays();
        host.groups.kill_leftovers();
        for record in host.containers.scan::<Container>(&[]) {
            let (container, shelf) = (record?.1, host.containers.clone());
            host.cleanup.spawn(async move { container.remove(&shelf).await });
        }
        host.cleanup.close();
        Ok(host)
    }

    /// Kills the descendants that got away from their process groups, or from an earlier run.
    pub fn kill_strays(&self) {
        strays::kill_all(&self.owner);
    }

    /// Returns once nothing of an earlier run is in this command's way.
    pub async fn cleared_for(&self, command: &Command) {
        if container::runs_container(command) {
            self.cleanup.wait().await;
        }
    }

    pub fn spawn(&self, command: &Command) -> io::Result<Process> {
        if !command.cwd.is_dir() {
            return Err(io::Error::other("its working directory does not exist"));
        }
        let (container, args) = Container::prepare(command, &self.owner);
        if let Some(container) = &container {
            container.record(&self.containers);
        }
        let mut child = tokio::process::Command::new(&command.program);
        child.args(args).current_dir(&command.cwd).process_group(0);
        child.env_clear().envs(inherited(command.inherit_env)).envs(&command.env);
        child.env(strays::MARKER, &self.owner);
        child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        match child.spawn() {
            Ok(child) => {
                Ok(Process::new(child, container, self.containers.clone(), self.groups.clone()))
            }
            Err(error) => {
                if let Some(container) = container {
                    container.forget(&self.containers);
                }
                Err(error)
            }
        }
    }
}

fn inherited(everything: bool) -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(move |(name, _)| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        // With this, a child would report its own state to systemd as the service's.
        name != "NOTIFY_SOCKET"
            && (everything || name.starts_with("LC_") || HARMLESS.contains(&name.as_str()))
    })
}
