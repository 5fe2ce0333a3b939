//! The client edge of MCP.
//!
//! An entrance ([`http`], [`sse_entrance`]) turns a request into a principal and bytes. The edge of the
//! client's era ([`modern`], [`legacy`]) turns those into a call, which takes the one [`road`] to a
//! server. What comes back goes into an [`outbox`], which the entrance reads.

mod ambiguity;
mod approval;
mod builtin;
mod call;
mod clients;
mod directory;
mod ended;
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
mod receipt;
mod recent;
mod respond;
mod road;
mod route;
mod route_table;
mod search;
mod selection;
mod service;
mod session;
mod sse_entrance;
mod tunnel;
mod view;
mod visit;

use actix_web::web;

pub use self::approval::{Change, Review};
pub use self::ended::exchange_ended;
pub use self::inspect::SessionReport;
pub use self::road::migrate_tasks;
pub use self::route::Server;
pub use self::search::{Embedder, Vector};
pub use self::service::{
    ApprovalError, ConnectionServer, Dependencies, McpService, Prepared, Replaced,
};
pub use self::tunnel::{TunnelConnection, tunnel_route};

/// Adds `/mcp`, `/sse` and the list of servers.
pub fn routes(config: &mut web::ServiceConfig, service: &'static McpService) {
    // A fixed prefix is matched without a regular expression, which matters on this path.
    let handler = || web::to(move |request, payload| http::handle(service, request, payload));
    config.service(web::scope("/mcp").default_service(handler()));
    config.service(web::scope("/sse").default_service(handler()));
    config.service(web::resource("/v1/mcp/servers").route(handler()));
}
