//! Keeps MCP servers running, and carries calls to them.
//!
//! The [`Supervisor`] owns one backend actor per server. Each actor publishes a snapshot, and HTTP
//! workers use it through a [`Backend`] to make calls on their own threads.

mod advice;
mod attachment;
mod backend;
mod call;
mod catalog;
pub mod collector;
mod credentials;
mod holders;
mod log_buffer;
mod notice;
mod placement;
mod process;
pub mod relay;
mod reporter;
mod server;
mod supervisor;
mod tunnel_types;
mod upstream;

pub use attachment::Attachment;
pub use backend::{
    Attached, Backend, Lease, Operation, State, Status, catalog_revision, prepare_lists,
};
pub use call::{Answers, Caller, Event, Headers, InputRequest, Scope, Sink};
pub use catalog::{CATALOG_TABLE, Catalog, CatalogSaved, Entry, Listing};
pub use credentials::{Refusal, TokenSource, TokenSources, UserLookup};
pub use greenroom_protocol::call::{Logs, Request};
pub use greenroom_protocol::server_info::ServerInfo;
pub use log_buffer::{Line, Source};
pub use notice::{Notice, Notices};
pub use placement::{OwnershipLost, Placement, PlacementResolver};
pub use process::PROCESS_TABLES;
pub use server::{Exit, History, HostHooks};
pub use supervisor::{Applied, Apply, Changes, Protect, Quiesce, Shutdown, Supervisor};
