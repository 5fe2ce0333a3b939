//! Implements `greenroom check`, which reads a config as `serve` would and says what it found.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use greenroom_config as config;
use greenroom_protocol::spec::{HttpFlavor, ServerSpec, Transport};

use super::failure::Outcome;
use super::output;

/// The arguments of `greenroom check`.
#[derive(Args)]
pub struct CheckArgs {
    /// The config [default: ./greenroom.yaml or /etc/greenroom/greenroom.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Loads the config, and prints its warnings and a summary.
pub fn run(args: &CheckArgs) -> Outcome {
    let config = config::load(config::find(args.config.as_deref()).as_deref())?;
    for warning in &config.warnings {
        output::print_stderr(&format!("warning: {warning}"));
    }
    let mut out = io::stdout().lock();
    match &config.path {
        Some(path) => writeln!(out, "{} is valid", path.display())?,
        None => writeln!(out, "No config file was found, so the built-in config applies")?,
    }
    writeln!(out, "  listen:  {}", config.listen)?;
    writeln!(out, "  servers: {}", join(config.servers.iter().map(describe)))?;
    writeln!(out, "  groups:  {}", join(config.groups.iter().map(|group| group.name.clone())))?;
    writeln!(out, "  users:   {}", join(config.users.iter().map(|user| user.name.clone())))?;
    Ok(())
}

/// Names a server and its transport. It leaves out commands and URLs, which can hold secrets.
fn describe(server: &ServerSpec) -> String {
    let kind = match &server.transport {
        Transport::Stdio(_) => "stdio",
        Transport::Http(endpoint) if endpoint.flavor == Some(HttpFlavor::Sse) => "sse",
        Transport::Http(_) => "http",
        Transport::Tunnel(_) => "tunnel",
        Transport::Invalid(_) => "cannot start",
    };
    format!("{} ({kind})", server.name)
}

fn join(names: impl Iterator<Item = String>) -> String {
    names.reduce(|all, name| all + ", " + &name).map_or("none".into(), |all| output::escape(&all))
}
