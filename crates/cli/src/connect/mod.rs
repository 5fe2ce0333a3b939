//! `greenroom connect`: what to give an MCP client. A snippet gets passed around, so this command
//! takes no key and reads none.

mod models;

use std::error::Error;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use greenroom_config::{self as config, ProviderSpec};
use greenroom_net::http::{is_loopback, local_url};
use serde_json::json;
use url::Url;

use self::models::ModelSettings;
use super::connection::{base_url, filled, mcp_path};
use super::failure::Exit;
use super::{Outcome, output};

const KEY_VARIABLE: &str = "GREENROOM_KEY";
/// It holds the user's key, so it must not change under them.
const BRIDGE: &str = "mcp-remote@0.15.1";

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

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
}

pub fn run(args: &ConnectArgs) -> Outcome {
    let (base, providers) = args.gateway()?;
    let url = base.join(&mcp_path(args.server.as_deref()))?;
    let models = ModelSettings::new(args.client, &base, &providers, filled(&args.model))?;
    let name = legal(filled(&args.name).or(args.server.as_deref()).unwrap_or("greenroom"));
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
        output::note(&format!("{}\n", models.instructions));
        output::say(&format!("{}\n", models.snippet))?;
    }
    output::note(&format!("{instructions}\n"));
    output::say(&snippet)?;
    output::note("\n`greenroom key --user NAME --group GROUP` makes a user's key.");
    if is_loopback(&url) {
        output::note(
            "This address works only on the gateway's machine. Set `publicUrl` for others.",
        );
    } else if url.scheme() == "http" {
        output::note("warning: over http, keys cross the network unencrypted.");
    }
    Ok(())
}

impl ConnectArgs {
    /// Its base URL, and the providers to offer. Only the config tells of those.
    fn gateway(&self) -> Result<(Url, Vec<ProviderSpec>), Box<dyn Error>> {
        if let Some(url) = filled(&self.url) {
            return Ok((base_url(url)?, Vec::new()));
        }
        let file = config::find(self.config.as_deref());
        let site = config::locate(file.as_deref())?;
        let local = local_url(site.scheme(), site.listen);
        let base = base_url(&site.public_url?.map_or(local, String::from))?;
        let (config, _lacking) = config::load_leniently(file.as_deref())?;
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

/// Claude Code and Codex allow nothing else in a name, and a leading dash would be an option.
fn legal(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words = words.filter(|word| !word.is_empty()).map(String::from);
    words.reduce(|all, word| all + "-" + &word).unwrap_or_else(|| "greenroom".into())
}

impl Client {
    fn snippet(self, name: &str, url: &Url) -> Result<String, shlex::QuoteError> {
        let document = match self {
            Self::ClaudeCode => {
                let url = shlex::try_quote(url.as_str())?;
                return Ok(format!(
                    "claude mcp add --transport http --scope user {name} {url} \
                     --header \"Authorization: Bearer ${KEY_VARIABLE}\""
                ));
            }
            // A URL is ASCII, so as a JSON string it is a TOML string too.
            Self::Codex => {
                return Ok(format!(
                    "[mcp_servers.{name}]\nurl = {}\nbearer_token_env_var = \"{KEY_VARIABLE}\"",
                    json!(url)
                ));
            }
            // Its config file takes only commands. On Windows it splits an argument at a space.
            Self::ClaudeDesktop => {
                let mut args = vec!["-y", BRIDGE, url.as_str(), "--transport", "http-only"];
                args.extend(["--header", "Authorization:${GREENROOM_AUTH}"]);
                args.extend((url.scheme() == "http").then_some("--allow-http"));
                let env = json!({"GREENROOM_AUTH": "Bearer YOUR_KEY"});
                json!({"mcpServers": {name: {"command": "npx", "args": args, "env": env}}})
            }
            Self::Cursor => {
                let headers = json!({"Authorization": format!("Bearer ${{env:{KEY_VARIABLE}}}")});
                json!({"mcpServers": {name: {"url": url, "headers": headers}}})
            }
            Self::Vscode => {
                let headers = json!({"Authorization": "Bearer ${input:greenroom-key}"});
                let input = json!({
                    "type": "promptString",
                    "id": "greenroom-key",
                    "description": "Your Greenroom key",
                    "password": true,
                });
                let server = json!({"type": "http", "url": url, "headers": headers});
                json!({"inputs": [input], "servers": {name: server}})
            }
        };
        Ok(format!("{document:#}"))
    }

    fn instructions(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Set GREENROOM_KEY to your key, then run:",
            Self::ClaudeDesktop => {
                "Add this to claude_desktop_config.json (Settings > Developer), with your key in \
                 place of YOUR_KEY,\nthen restart Claude Desktop. It needs Node.js."
            }
            Self::Cursor => {
                "Add this to ~/.cursor/mcp.json, and start Cursor with your key in GREENROOM_KEY:"
            }
            Self::Vscode => "Add this to .vscode/mcp.json. VS Code will ask for your key:",
            Self::Codex => {
                "Add this to ~/.codex/config.toml, and start Codex with your key in GREENROOM_KEY:"
            }
        }
    }
}
