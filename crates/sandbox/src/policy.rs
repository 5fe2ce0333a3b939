//! Describes what to run, and what to keep from it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use greenroom_protocol::sandbox::{Protected, SandboxPolicy};
use serde::{Deserialize, Serialize};

use crate::Support;

/// A command with its whole environment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
}

impl Program {
    /// Returns the value of one of its variables. Of two with the same name, the later counts.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }

    /// Returns the value of a variable, if it is an absolute path.
    pub(crate) fn folder(&self, variable: &str) -> Option<&Path> {
        self.variable(variable).map(Path::new).filter(|path| path.is_absolute())
    }
}

/// Everything that decides how one server is confined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sandbox {
    pub policy: SandboxPolicy,
    pub protected: Vec<Protected>,
    pub support: Support,
    /// The server's arguments and the values of its own variables, which may name paths that it needs.
    pub mentions: Vec<String>,
    /// The gateway's data directory, in which the launcher may keep a folder while it runs.
    pub data_dir: PathBuf,
    /// The home folder of a narrowed server, which holds its caches.
    pub own_home: PathBuf,
    /// True if the server is a container engine's client, and so needs the engine's socket.
    pub runs_container: bool,
}

impl Sandbox {
    /// Returns the variables that the policy implies. The server's own `env` overrides them.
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

    /// Returns the temporary folder of a narrowed server.
    pub(crate) fn own_temp(&self) -> PathBuf {
        self.own_home.join("tmp")
    }
}
