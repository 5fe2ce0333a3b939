//! Talks to MCP servers, with one module for each transport, and translates calls into each
//! server's era.
//!
//! A transport opens a [`Link`]. Its [`Connection`] is plain `Send` data that any thread can call
//! through, and its [`demux`] sorts what the server says.

mod child;
mod client;
mod connection;
mod demux;
mod error;
mod handshake;
pub mod health;
mod http_exchange;
mod link;
pub mod lists;
mod masking;
mod outgoing;
mod plan;
mod relay;
mod remote;
mod sse;
mod stdio;
mod streamable;
mod throttle;
mod tunnel;
mod watch;

pub use self::client::McpClient;
pub use self::connection::Connection;
pub use self::demux::{Demux, EndReason};
pub use self::error::StartError;
pub use self::handshake::connect;
pub use self::link::Link;
pub use self::plan::InstancePlan;
