//! Runs the tests of what the tunnel itself must carry again, with every server behind one. Those of the
//! client's or the server's edge alone are not repeated; `payloads` has what they would add.

#![allow(clippy::duplicate_mod, reason = "each is compiled once for each topology")]

#[path = "../passthrough/announcements.rs"]
mod announcements;
#[path = "../passthrough/attribution.rs"]
mod attribution;
#[path = "../passthrough/cancellation.rs"]
mod cancellation;
#[path = "../cross_delivery.rs"]
mod cross_delivery;
#[path = "../headers.rs"]
mod headers;
#[path = "../passthrough/isolation.rs"]
mod isolation;
#[path = "../passthrough/logs.rs"]
mod logs;
#[path = "../passthrough/primitives.rs"]
mod primitives;
#[path = "../passthrough/progress.rs"]
mod progress;
#[path = "../passthrough/questions.rs"]
mod questions;
#[path = "../passthrough/tasks.rs"]
mod tasks;
#[path = "../passthrough/test_env.rs"]
mod test_env;

const TOPOLOGY: crate::support::Topology = crate::support::Topology::Tunnel;
