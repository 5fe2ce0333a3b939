//! Defines a request as it passes through the gateway, with nothing of either era in it.

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

use crate::Object;
use crate::log_level::LogLevel;

/// An MCP request, without its id.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub method: ByteString,
    /// The params, without `_meta`.
    pub params: Object,
    /// The `_meta` object, without the keys of either era and without the client's progress token.
    pub meta: Object,
    pub wants_progress: bool,
}

impl Request {
    /// Makes a request with no `_meta`.
    pub fn new(method: &'static str, params: Object) -> Self {
        let method = ByteString::from_static(method);
        Self { method, params, meta: Object::default(), wants_progress: false }
    }
}

/// The log messages that a client wants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Logs {
    None,
    /// The client named no level, and takes what the server sends.
    Default,
    From(LogLevel),
}
