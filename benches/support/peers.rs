//! Runs other gateways, each with one worker, which is its default. They listen on loopback, and get no
//! telemetry, no update checks, no log of requests and nothing from the user's home or environment.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use super::client::{self, Client, KEY, Request, call_of, call_params};
use super::comparison::Candidate;
use super::process::{self, Process};
use super::{install, mock, provider};
use crate::Result;

const MCP_HUB: &str = "4.2.1";
const FASTMCP: &str = "4.2.10";
const CONTEXTFORGE: &str = "1.0.7";
const LITELLM: &str = "1.108.22";

const TIMEOUT: Duration = Duration::from_secs(180);

/// mcp-hub listens on every address, and has no option for it.
const NODE_ON_LOOPBACK: &str = r#"
    const { prototype } = require("node:net").Server, { listen } = prototype;
    prototype.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };
"#;

/// Another project's gateway that is running for comparison.
pub struct Peer {
    name: String,
    process: Process,
    request: Request,
    home: TempDir,
}

impl Peer {
    fn spawn(name: String, home: TempDir, command: &mut Command, request: Request) -> Result<Self> {
        let log = File::create(home.path().join("log"))?;
        let process = Process::spawn(command.stdout(log.try_clone()?).stderr(log))?;
        Ok(Self { name, process, request, home })
    }

    /// Sends a request until its reply holds `expected`.
    async fn retry_until_served(&mut self, request: Request, expected: &str) -> Result<()> {
        let (http, began) = (client::http(), Instant::now());
        while let Err(error) = request.clone().send(&http).await.and_then(|it| it.expect(expected))
        {
            if began.elapsed() > TIMEOUT || self.process.exit_status()?.is_some() {
                let log = fs::read_to_string(self.home.path().join("log"))?;
                return Err(format!("{} does not work: {error}\n{log}", self.name).into());
            }
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    async fn ready(mut self) -> Result<Self> {
        self.retry_until_served(self.request.clone(), mock::ANSWER).await?;
        Ok(self)
    }

    /// Returns this peer as a candidate in a comparison.
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate::new(&self.name, &self.process, self.request.clone()).peer()
    }
}

fn command(program: impl Into<PathBuf>, home: &Path) -> Command {
    let mut command = Command::new(program.into());
    command.current_dir(home).env_clear().env("HOME", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Returns once each relays a call to the MCP server at `upstream`.
pub async fn before_mock(upstream: SocketAddr) -> Result<Vec<Peer>> {
    let url = format!("http://{upstream}/mcp");
    Ok(vec![mcp_hub(&url).await?, fastmcp(&url).await?, contextforge(&url).await?])
}

async fn mcp_hub(upstream: &str) -> Result<Peer> {
    let package = format!("mcp-hub@{MCP_HUB}");
    let installed = install::folder("mcp-hub", &package, |home| install::npm(home, [&*package]))?;
    let (home, address) = (tempfile::tempdir()?, process::free_address()?);
    let write = |name: &str, text: &str| fs::write(home.path().join(name), text);
    write("loopback.cjs", NODE_ON_LOOPBACK)?;
    write("config.json", &json!({"mcpServers": {"mock": {"url": upstream}}}).to_string())?;
    // It fetches a marketplace at each start, unless it has a fresh copy.
    fs::create_dir_all(home.path().join(".mcp-hub/cache"))?;
    let fresh = json!({"registry": {"servers": [{}]}, "lastFetchedAt": 9e15});
    write(".mcp-hub/cache/registry.json", &fresh.to_string())?;

    let mut node = command("node", home.path());
    node.args(["--require", "./loopback.cjs"]).arg(installed.join("node_modules/.bin/mcp-hub"));
    node.args(["--config", "config.json", "--port", &address.port().to_string()]);
    // Its MCP endpoint replies on another connection, which wrk cannot follow. This is its REST API.
    let arguments = &call_params()["arguments"];
    let call = json!({"server_name": "mock", "tool": "tool0", "arguments": arguments});
    let request = Request::new(&format!("http://{address}/api/servers/tools"), &call);
    Peer::spawn(format!("mcp-hub {MCP_HUB}"), home, &mut node, request)?.ready().await
}

async fn fastmcp(upstream: &str) -> Result<Peer> {
    let packages = format!("fastmcp=={FASTMCP} httptools==0.9.0 uvloop==0.24.0");
    let programs = install::python("fastmcp", &packages)?;
    let (home, address) = (tempfile::tempdir()?, process::free_address()?);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/support/fastmcp_proxy.py");
    let mut python = command(programs.join("python"), home.path());
    python.args([script, upstream, &address.port().to_string()]);
    python.envs([("FASTMCP_CHECK_FOR_UPDATES", "off"), ("FASTMCP_TELEMETRY_MODE", "off")]);
    // wrk repeats one id, which a session would not allow.
    let url = format!("http://{address}/mcp");
    let request = Client::Modern.request(&url, 1, "tools/call", call_of("tool0"));
    Peer::spawn(format!("FastMCP {FASTMCP}"), home, &mut python, request)?.ready().await
}

async fn contextforge(upstream: &str) -> Result<Peer> {
    let package = format!("mcp-contextforge-gateway=={CONTEXTFORGE}");
    let programs = install::python("contextforge", &package)?;
    let (home, address) = (tempfile::tempdir()?, process::free_address()?);
    // It refuses to start with weak ones.
    let secret: String = std::iter::repeat_with(fastrand::alphanumeric).take(64).collect();
    let secrets = [
        "JWT_SECRET_KEY",
        "AUTH_ENCRYPTION_SECRET",
        "PLATFORM_ADMIN_PASSWORD",
        "BASIC_AUTH_PASSWORD",
        "DEFAULT_USER_PASSWORD",
    ];
    let [mut sign, mut serve] = ["python", "mcpgateway"].map(|program| {
        let mut command = command(programs.join(program), home.path());
        command.envs(secrets.map(|name| (name, format!("Aa1-{secret}"))));
        command
    });
    sign.args(["-m", "mcpgateway.utils.create_jwt_token", "--username", "admin@example.com"]);
    let token = install::execute(sign.args(["--admin", "--exp", "1440"]))?;
    serve.args(["--host", "127.0.0.1", "--no-access-log", "--port", &address.port().to_string()]);
    serve.envs([
        ("SSRF_ALLOW_LOCALHOST", "true"),
        ("RATE_LIMITING_ENABLED", "false"),
        ("MCPGATEWAY_CATALOG_ENABLED", "false"),
        ("CACHE_TYPE", "memory"),
    ]);

    let url = format!("http://{address}/mcp");
    let call = Client::Bare.request(&url, 1, "tools/call", call_of("mock-tool0"));
    let request = call.with_key(&token).with("Accept", client::ACCEPT);
    let mut peer = Peer::spawn(format!("ContextForge {CONTEXTFORGE}"), home, &mut serve, request)?;
    let server = json!({"name": "mock", "url": upstream, "transport": "STREAMABLEHTTP"});
    let register = Request::new(&format!("http://{address}/v1/gateways"), &server);
    peer.retry_until_served(register.with_key(&token), "mock").await?;
    peer.ready().await
}

/// Starts LiteLLM with a master key and no database, so it keeps no budgets.
pub async fn litellm(upstream: SocketAddr) -> Result<Peer> {
    let programs = install::python("litellm", &format!("litellm[proxy]=={LITELLM}"))?;
    let (home, address) = (tempfile::tempdir()?, process::free_address()?);
    let (model, key) = (provider::MODEL, format!("sk-{KEY}"));
    let route = json!({
        "model": format!("openai/{model}"),
        "api_base": format!("http://{upstream}/v1"),
        "api_key": "the-key-of-the-mock",
    });
    let config = json!({
        "model_list": [{"model_name": format!("mock/{model}"), "litellm_params": route}],
        "general_settings": {"master_key": key},
    });
    fs::write(home.path().join("config.yaml"), config.to_string())?;

    let mut serve = command(programs.join("litellm"), home.path());
    serve.args(["--config", "config.yaml", "--host", "127.0.0.1"]);
    serve.args(["--port", &address.port().to_string()]);
    serve.envs([("LITELLM_TELEMETRY_DISABLED", "true"), ("LITELLM_LOG", "ERROR")]);
    let fetched =
        "ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS MODEL_COST_MAP POLICY_TEMPLATES";
    serve.envs(fetched.split(' ').map(|list| (format!("LITELLM_LOCAL_{list}"), "True")));
    let request = provider::request(&format!("http://{address}"), false).with_key(&key);
    Peer::spawn(format!("LiteLLM {LITELLM}"), home, &mut serve, request)?.ready().await
}
