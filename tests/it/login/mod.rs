//! Tests logging in to a server: the links, their pages, and what MCP clients are told.

mod clients;
mod links;
mod proof;
mod rights;
pub mod scene;
mod server_links;
