//! The tests of what passes through the gateway, again with every server behind a tunnel.

#![allow(clippy::duplicate_mod, reason = "each is compiled once for each road")]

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
#[path = "../matrix.rs"]
mod matrix;
#[path = "../passthrough/modern.rs"]
mod modern;
#[path = "../passthrough/notifications.rs"]
mod notifications;
#[path = "../passthrough/primitives.rs"]
mod primitives;
#[path = "../passthrough/progress.rs"]
mod progress;
#[path = "../passthrough/questions.rs"]
mod questions;
#[path = "../passthrough/resources.rs"]
mod resources;
#[path = "../passthrough/scene.rs"]
mod scene;
#[path = "../sizes.rs"]
mod sizes;
#[path = "../passthrough/subscriptions.rs"]
mod subscriptions;
#[path = "../passthrough/tasks.rs"]
mod tasks;

const ROAD: crate::support::Road = crate::support::Road::Tunnel;
