//! Defines the arguments of `greenroom attach`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use greenroom_telemetry::LogFormat;

use super::listen;
use crate::connection::ConnectionArgs;

/// The arguments of `greenroom attach`.
#[derive(Args)]
#[command(mut_arg("config", |arg| arg.help("Attach this file's servers, each to the slot of its name")))]
pub struct AttachArgs {
    /// The slot to fill, as the gateway's config names it
    #[arg(long)]
    pub(super) name: Option<String>,
    /// A local HTTP server to attach, in place of a command
    #[arg(long, value_name = "URL", requires = "name", conflicts_with = "command")]
    pub(super) upstream: Option<String>,
    /// A header to send to that server
    #[arg(long, value_name = "NAME: VALUE", requires = "upstream")]
    pub(super) header: Vec<String>,
    /// Serve the gateway's MCP routes to this account's programs on this loopback address, with no key
    #[arg(long, value_name = "ADDR", value_parser = listen::loopback)]
    pub(super) listen: Option<SocketAddr>,
    /// A folder to offer for file transfers, through every slot that this fills
    #[arg(long, value_name = "DIR")]
    pub(super) share: Option<PathBuf>,
    /// Run the command with no sandbox, so that it can read this process's key
    #[arg(long, requires = "command")]
    pub(super) no_sandbox: bool,
    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
    /// How to write the log
    #[arg(long, env = "GREENROOM_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
    /// The stdio server to run
    #[arg(last = true, requires = "name")]
    pub(super) command: Vec<String>,
}
