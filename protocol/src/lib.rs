//! What MCP looks like on the wire, in both eras. Nothing here does I/O or reads a clock.

pub mod call;
pub mod capability;
pub mod curation;
pub mod era;
pub mod hello;
pub mod json;
pub mod jsonrpc;
pub mod listing;
pub mod llm;
pub mod log_level;
pub mod mirror;
pub mod naming;
pub mod outline;
pub mod pattern;
#[cfg(test)]
mod properties;
pub mod redact;
pub mod schema;
pub mod settings;
mod split;
pub mod sse;
pub mod tunnel;
pub mod uri;

#[cfg(test)]
use greenroom_fuzz::seeded;
pub use json::{Json, Object};
