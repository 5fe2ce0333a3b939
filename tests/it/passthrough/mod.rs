//! Tests that all of MCP passes through, between any client and any server.

mod announcements;
mod attribution;
mod cancellation;
mod isolation;
mod logs;
mod modern;
mod notifications;
mod older_clients;
mod primitives;
mod progress;
mod questions;
mod resources;
mod resumption;
mod schemas;
mod sealed_state;
mod stdio;
mod subscriptions;
mod tasks;
pub mod test_env;

use super::TOPOLOGY;
