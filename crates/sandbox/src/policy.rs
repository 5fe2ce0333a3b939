//! Describes what to run, and what to keep from it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Support;

/// A server's `sandbox` setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// If set, the server can use only these paths, the system's files and its own home folder.
    pub paths: Option<Paths>,
    pub network: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { paths: None, network: true }
    }
}

/// The absolute paths that a narrowed server may use, with everything beneath them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    /// These can be read too.
    pub write: Vec<PathBuf>,
}

/// A file or folder of the gateway's. It need not exist, and its path may lead through symlinks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protected {
    pub path: PathBuf,
    pub protection: Protection,
}

/// How a path is kept from servers. Where two apply to one path, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protection {
    /// A server can read it, but cannot change or replace it.
    ReadOnly,
    /// A server can neither read nor change it. The gateway does not read it, so its absence is harmless.
    Output,
    /// A server can neither read nor change it, nor create it while it is missing.
    Secret,
}

/// A command with its whole environment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
}

impl Program {
    /// Gives the value of one of its variables. Of two with the same name, the later counts.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }

    pub(crate) fn folder(&self, variable: &str) -> Option<&Path> {
        self.variable(variable).map(Path::new).filter(|path| path.is_absolute())
    }
}

/// Everything that decides how one server is confined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sandbox {
    pub policy: Policy,
    pub protected: Vec<Protected>,
    pub support: Support,
    /// The server's arguments and the values of its own variables, which may name paths that it needs.
    pub mentions: Vec<String>,
    /// The home folder of a narrowed server, which holds its caches.
    pub own_home: PathBuf,
    /// True if the server is a container engine's client, and so needs the engine's socket.
    pub runs_container: bool,
}

impl Sandbox {
    /// Gives the variables that the policy implies. The server's own `env` overrides them.
    pub fn variables(&self) -> BTreeMap<OsString, OsString> {
        let mut variables = BTreeMap::new();
        if self.policy.paths.is_some() {
            variables.insert("HOME".into(), self.own_home.clone().into());
            variables.insert("TMPDIR".into(), self.own_temp().into());
        }
        if !self.policy.network {
            // Otherwise npx and uvx wait for their registries before they use their caches.
            variables.insert("npm_config_offline".into(), "true".into());
            variables.insert("UV_OFFLINE".into(), "1".into());
        }
        variables
    }

    pub(crate) fn own_temp(&self) -> PathBuf {
        self.own_home.join("tmp")
    }
}
