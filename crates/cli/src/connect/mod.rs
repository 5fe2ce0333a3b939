//! Implements `greenroom connect`, which prints what to give an MCP client. A snippet gets passed
//! around, so this command takes no key and reads none.

mod client;
mod models;

use std::error::Error;
use std::path::PathBuf;

use clap::Args;
use greenroom_config::{self as config, ProviderSpec};
use greenroom_net::http::{is_loopback, local_url};
use serde_json::json;
use url::Url;

use self::client::Client;
use self::models::ModelSettings;
use super::connection::{base_url, mcp_path, non_empty};
use super::failure::{Exit, Outcome};
use super::output;

/// The arguments of `greenroom connect`.
#[derive(Args)]
pub struct ConnectArgs {
    client: Client,
    /// Connect to this one server, under its own names
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// What the client will call it [default: greenroom, or the server's name]
    #[arg(long)]
    name: Option<String>,
    /// The model for Claude Code or Codex [default: the first that a suitable provider lists]
    #[arg(long)]
    model: Option<String>,
    /// The gateway's base URL [default: the config's `publicUrl`, or its listener]
    #[arg(long, env = "GREENROOM_URL", hide_env_values = true)]
    url: Option<String>,
    /// The config [default: ./greenroom.yaml, /etc/greenroom/greenroom.yaml, or a built-in one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the name, URL, snippets and instructions as JSON
    #[arg(long)]
    json: bool,
}

/// Prints the client's settings for MCP and, if they apply, for models.
pub fn run(args: &ConnectArgs) -> Outcome {
    let (base, providers) = args.gateway()?;
    let url = base.join(&mcp_path(args.server.as_deref()))?;
    let models = ModelSettings::new(args.client, &base, &providers, non_empty(&args.model))?;
    let name =
        sanitize_name(non_empty(&args.name).or(args.server.as_deref()).unwrap_or("greenroom"));
    let (snippet, instructions) = (args.client.snippet(&name, &url)?, args.client.instructions());
    if args.json {
        let all = json!({
            "name": name,
            "url": url,
            "snippet": snippet,
            "instructions": instructions,
            "models": models,
        });
        return Ok(output::json(&all)?);
    }
    // These come first, since in TOML a top-level key cannot follow a table.
    if let Some(models) = models {
        output::print_stderr(&format!("{}\n", models.instructions));
        output::print(&format!("{}\n", models.snippet))?;
    }
    output::print_stderr(&format!("{instructions}\n"));
    output::print(&snippet)?;
    output::print_stderr("\n`greenroom key --user NAME --group GROUP` makes a user's key.");
    if is_loopback(&url) {
        output::print_stderr(
            "This address works only on the gateway's machine. Set `publicUrl` for others.",
        );
    } else if url.scheme() == "http" {
        output::print_stderr("warning: over http, keys cross the network unencrypted.");
    }
    Ok(())
}

impl ConnectArgs {
    /// Returns the gateway's base URL and the providers to offer, which are known only from the
    /// config.
    fn gateway(&self) -> Result<(Url, Vec<ProviderSpec>), Box<dyn Error>> {
        if let Some(url) = non_empty(&self.url) {
            return Ok((base_url(url)?, Vec::new()));
        }
        let file = config::find(self.config.as_deref());
        let site = config::locate(file.as_deref())?;
        let local = local_url(site.scheme(), site.listen);
        let base = base_url(&site.public_url?.map_or(local, String::from))?;
        let (config, _missing) = config::load_leniently(file.as_deref())?;
        match &self.server {
            None => Ok((base, config.llm.providers)),
            Some(name) if config.servers.iter().any(|it| it.name == *name) => {
                Ok((base, Vec::new()))
            }
            Some(name) => {
                Err(Exit::NotFound.because(format!("there is no server named {name:?}")).into())
            }
        }
    }
}

/// Reduces a name to words joined by dashes. Claude Code and Codex allow nothing else in a name,
/// and a leading dash would be an option.
fn sanitize_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words = words.filter(|word| !word.is_empty()).map(String::from);
    words.reduce(|all, word| all + "-" + &word).unwrap_or_else(|| "greenroom".into())
}
