//! Tests logging in to a server: the links, their pages, and what MCP clients are told.

mod clients;
mod links;
mod proof;
mod rights;
mod server_links;
pub mod test_env;
