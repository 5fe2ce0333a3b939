//! Knows how each MCP client is configured.

use clap::ValueEnum;
use greenroom_llm_format::Api;
use serde_json::{Map, Value, json};
use url::Url;

/// The snippets read the user's key from this environment variable.
pub const KEY_VARIABLE: &str = "GREENROOM_KEY";
/// The package is pinned because it holds the user's key, and so must not change under them.
const BRIDGE_PACKAGE: &str = "mcp-remote@0.15.1";

/// An MCP client that `greenroom connect` can write settings for.
#[derive(Clone, Copy, ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
    Opencode,
}

impl Client {
    /// Returns whether the client can send its model calls through the gateway.
    pub fn is_agent(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Codex | Self::GeminiCli | Self::Opencode)
    }

    /// Returns the API of the vendor whose models the client uses by default.
    pub fn vendor(self) -> Option<Api> {
        match self {
            Self::ClaudeCode => Some(Api::Messages),
            Self::Codex => Some(Api::Responses),
            Self::GeminiCli => Some(Api::Gemini),
            Self::ClaudeDesktop | Self::Cursor | Self::Vscode | Self::Opencode => None,
        }
    }

    /// Returns the command or the piece of config that adds the gateway to this client. A piece of
    /// JSON also gets these further members.
    pub fn snippet(
        self,
        name: &str,
        url: &Url,
        members: Map<String, Value>,
    ) -> Result<String, shlex::QuoteError> {
        let mut document = match self {
            // In single quotes, the variable is stored and not its value, so the key can change.
            Self::ClaudeCode => {
                let url = shlex::try_quote(url.as_str())?;
                return Ok(format!(
                    "claude mcp add --transport http --scope user {name} {url} \
                     --header 'Authorization: Bearer ${{{KEY_VARIABLE}}}'"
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
                let mut args = vec!["-y", BRIDGE_PACKAGE, url.as_str(), "--transport", "http-only"];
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
            Self::GeminiCli => {
                let headers = json!({"Authorization": format!("Bearer ${{{KEY_VARIABLE}}}")});
                json!({"mcpServers": {name: {"httpUrl": url, "headers": headers}}})
            }
            Self::Opencode => {
                let headers = json!({"Authorization": format!("Bearer {{env:{KEY_VARIABLE}}}")});
                let server =
                    json!({"type": "remote", "url": url, "oauth": false, "headers": headers});
                json!({"mcp": {name: server}})
            }
        };
        for (key, value) in members {
            document[key] = value;
        }
        Ok(format!("{document:#}"))
    }

    /// Returns what to do with the snippet.
    pub fn instructions(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Run this, and start Claude Code with your key in GREENROOM_KEY:",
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
            Self::GeminiCli => {
                "Add this to ~/.gemini/settings.json, and start Gemini CLI with your key in \
                 GREENROOM_KEY:"
            }
            Self::Opencode => {
                "Add this to ~/.config/opencode/opencode.json, and start opencode with your key in \
                 GREENROOM_KEY:"
            }
        }
    }
}
