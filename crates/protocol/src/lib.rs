//! Defines MCP's wire format in both eras, the spec of a server, and the tunnel's messages. Nothing
//! here does I/O or reads a clock.

pub mod call;
pub mod capability;
pub mod curation;
pub mod era;
pub mod json;
pub mod jsonrpc;
pub mod listing;
pub mod log_level;
pub mod mirror;
pub mod naming;
pub mod outline;
pub mod pattern;
#[cfg(test)]
mod properties;
pub mod redact;
pub mod sandbox;
pub mod schema;
pub mod server_info;
pub mod settings;
pub mod spec;
pub mod split;
pub mod sse;
pub mod tunnel;
pub mod uri;
pub mod user;

pub use json::{Json, Object};
