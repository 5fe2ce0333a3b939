//! Starts a stdio server in a sandbox, and makes sure that none of its processes outlives the gateway.
//!
//! The gateway runs its own binary as a *launcher*, one for each server process, and talks to it over
//! a socket. The launcher sets up the sandbox, starts the server, adopts its orphans, and kills them
//! all when that socket closes. Three kernel features make up the sandbox:
//!
//! - A mount namespace hides the gateway's files, where the machine allows one.
//! - Landlock keeps the server from other processes, and applies `read` and `write`. Without a
//!   namespace it also hides the files, at the price that the folders above them take no new entries.
//! - A seccomp filter forbids what would undo the other two, and applies `network: false`.

mod channel;
mod descendants;
mod exec;
mod file_rules;
mod folder;
mod guard;
mod launcher;
mod layout;
mod mirror;
mod mounts;
mod namespace;
mod policy;
mod report;
mod seccomp;
mod staging;
mod support;
mod targets;
mod toolchain;
mod view;
mod watch;

pub use channel::{Event, Launch, LauncherCommand, Request, StartFailure, send_request};
pub use descendants::{processes, stat};
pub use folder::MoveTracker;
pub use launcher::run;
pub use policy::{Program, Sandbox};
pub use report::Report;
pub use staging::remove_stale_mirrors;
pub use support::Support;

/// The only argument of a launcher, by which `main` knows to call [`run`].
pub const LAUNCHER_ARGUMENT: &str = "--launcher";
