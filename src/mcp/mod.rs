//! The client edge of MCP.
//!
//! An entrance ([`http`], [`sse_entrance`]) turns a request into a principal and bytes. The edge of the
//! client's era ([`modern`], [`legacy`]) turns those into a call, which takes the one [`road`] to a
//! server. What comes back goes into an [`outbox`], which the entrance reads.

mod ambiguity;
mod builtin;
mod call;
mod clients;
mod directory;
mod error;
mod hook;
mod http;
mod inspect;
mod legacy;
mod links;
mod modern;
mod nodes;
mod notices;
mod outbox;
mod places;
mod receipt;
mod recent;
mod respond;
mod road;
mod route;
mod search;
mod selection;
mod session;
mod sse_entrance;
mod view;
mod visit;

use actix_web::web;

pub use self::clients::{Clients, sweep_sessions};
pub use self::inspect::{SessionReport, sessions, try_tool};
pub use self::nodes::{Chore, Word, follow_cluster, hear, run_chore};
pub use self::notices::{
    announce_regrouping, announce_reload, announce_tools, complete_elicitation, deliver,
};
pub use self::places::Places;
pub use self::road::migrate_tasks;
pub use self::route::{Routes, Server};

pub fn routes(config: &mut web::ServiceConfig) {
    // A fixed prefix is matched without a regular expression, which matters on this path.
    config.service(web::scope("/mcp").default_service(web::to(http::handle)));
    config.service(web::scope("/sse").default_service(web::to(http::handle)));
    config.service(web::resource("/v1/mcp/servers").to(http::handle));
}
