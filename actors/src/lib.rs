//! Keeps MCP servers running, and carries calls to them.
//!
//! The [`Supervisor`] owns one backend actor per server. Each actor publishes a snapshot, and HTTP
//! workers use it through a [`Backend`] to make calls on their own threads.

mod advice;
mod backend;
mod call;
mod catalog;
pub mod collector;
mod credentials;
mod error;
pub mod http;
mod journal;
mod place;
mod process;
pub mod queue;
pub mod relay;
mod server;
mod spec;
mod supervisor;
pub mod tunnel;
mod upstream;

pub use backend::{
    Attached, Attachment, Backend, Lease, Operation, State, Status, catalog_revision, prepare_lists,
};
pub use call::{Answers, Caller, Event, Headers, Question, Scope, Sink};
pub use catalog::{CATALOG_SHELF, Catalog, CatalogSaved, Entry, Listing};
pub use credentials::{Bearer, Bearers, People, Person, Refusal, user_fields};
pub use error::CallError;
pub use greenroom_protocol::call::{Logs, Request};
pub use greenroom_protocol::hello::Hello;
pub use journal::{Line, Source, unix_millis};
pub use place::{Loss, Place, Placement};
pub use process::PROCESS_SHELVES;
pub use server::{Exit, History, Notice, Notices, Surroundings};
pub use spec::*;
pub use supervisor::{Applied, Apply, Changes, Protect, Quiesce, Shutdown, Supervisor};

/// A number that nothing else in this process has been given.
fn mint() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering};

    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
