//! Describes what a stdio server may use, and which of the gateway's files it is kept from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A server's `sandbox` setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxPolicy {
    /// If set, the server can use only these paths, the system's files and its own home folder.
    pub paths: Option<Paths>,
    pub network: bool,
}

impl Default for SandboxPolicy {
    fn default() -> Self {
        Self { paths: None, network: true }
    }
}

/// The absolute paths that a narrowed server may use, with everything beneath them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    /// The paths that the server may change, and read too.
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
