//! Holds what a server says of itself.

use serde::{Deserialize, Serialize};

use crate::Json;
use crate::era::Era;
use crate::listing::Kind;

/// The era, version and capabilities that a handshake found out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerInfo {
    pub era: Era,
    pub version: String,
    /// True if the server speaks the HTTP+SSE transport of 2024-11-05.
    pub sse: bool,
    pub info: Option<Json>,
    pub capabilities: Json,
    pub instructions: Option<String>,
}

impl ServerInfo {
    /// Returns true if the server declares the capability at this path.
    pub fn declares(&self, path: &[&str]) -> bool {
        self.capabilities.at(path).is_some_and(|value| !matches!(value.text(), "null" | "false"))
    }

    /// Returns true if the server has a list of this kind. Some servers declare nothing at all and
    /// still have tools.
    pub fn offers(&self, kind: Kind) -> bool {
        let silent = || self.capabilities.object().is_none_or(|declared| declared.is_empty());
        self.declares(&[kind.capability()]) || (kind == Kind::Tools && silent())
    }
}
