//! Runs the gateway as a team runs it: with a key, a group and limits, so that every request is counted.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use awc::http::Method;
use serde_json::{Value, json};

use super::client::{self, Client, KEY};
use super::process::Process;
use super::{mock, provider};
use crate::Result;

/// This is the key of a user whose group has `toolSearch`.
const SEARCH_KEY: &str = "a-key-for-searches-on-loopback-only";

/// This is the build to measure, if not this package's own.
pub static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// A running gateway that is being measured.
pub struct Gateway {
    /// This process is measured without the servers that it starts.
    pub process: Process,
    pub base: String,
}

/// Returns a command that runs the build being measured.
pub fn command() -> Command {
    Command::new(PROGRAM.get_or_init(|| env!("CARGO_BIN_EXE_greenroom").into()))
}

/// Returns the `mcpServers` named `server0`, `server1` and so on.
pub fn copies(entry: &Value, servers: usize) -> Value {
    (0..servers).map(|number| (format!("server{number}"), entry.clone())).collect()
}

/// Returns the key of a user that [`configure_users`] added.
pub fn key_of(user: usize) -> String {
    format!("{KEY}-{user:05}")
}

/// Writes a config as [`configure`] does, with this many more users in the group.
pub fn configure_users(folder: &Path, servers: Value, users: usize) -> Result<()> {
    let user = |number| json!({"name": format!("user{number}"), "apiKey": key_of(number)});
    let users: Value = (0..users).map(user).collect();
    write_config(folder, json!({"mcpServers": servers, "users": users}), json!({}))
}

/// Writes the config that [`Gateway::launch`] reads.
pub fn configure(folder: &Path, servers: Value) -> Result<()> {
    write_config(folder, json!({"mcpServers": servers}), json!({}))
}

/// Writes a config to the folder, adding the benchmark's user and these limits.
pub fn write_config(folder: &Path, mut config: Value, mut limits: Value) -> Result<()> {
    limits["requestsPerMinute"] = json!(1_000_000_000);
    config["listen"] = json!("127.0.0.1:0");
    config["dataDir"] = json!("data");
    config["groups"] =
        json!({"team": {"limits": limits, "fileTransfer": true}, "search": {"toolSearch": true}});
    let mut users = config["users"].as_array().cloned().unwrap_or_default();
    users.push(json!({"name": "alice", "apiKey": KEY, "admin": true}));
    for user in &mut users {
        user["group"] = json!("team");
        user["limits"] = limits.clone();
    }
    users.push(json!({"name": "bob", "group": "search", "apiKey": SEARCH_KEY}));
    config["users"] = users.into();
    Ok(fs::write(folder.join("config.json"), config.to_string())?)
}

impl Gateway {
    /// Returns once it listens.
    pub fn launch(folder: &Path) -> Result<Self> {
        let mut command = command();
        command.args(["serve", "--config"]).arg(folder.join("config.json")).env("no_proxy", "*");
        let log = folder.join("gateway.log");
        let mut process =
            Process::spawn(command.stdout(Stdio::piped()).stderr(fs::File::create(&log)?))?;
        let mut banner = String::new();
        BufReader::new(process.stdout().ok_or("no stdout")?).read_line(&mut banner)?;
        match banner.split_whitespace().find(|word| word.starts_with("http://")) {
            Some(base) => Ok(Self { process: process.without_descendants(), base: base.into() }),
            None => Err(format!("the gateway did not start: {}", fs::read_to_string(log)?).into()),
        }
    }

    /// Returns once it lists the tools of the HTTP mock at `address`.
    pub async fn before_mock(folder: &Path, address: SocketAddr) -> Result<Self> {
        configure(folder, json!({"mock": {"url": format!("http://{address}/mcp")}}))?;
        let gateway = Self::launch(folder)?;
        gateway.list_tools(&client::http()).await?.expect_tools(mock::TOOLS)?;
        Ok(gateway)
    }

    /// Starts a gateway with a price for the model of the provider at `address`, and budgets in tokens and
    /// in money.
    pub fn before_provider(folder: &Path, address: SocketAddr) -> Result<Self> {
        Self::before_providers(folder, address, [("mock", json!({"type": "openai"}))])
    }

    /// Starts a gateway whose providers, with these names and settings, are all at one address.
    pub fn before_providers<const N: usize>(
        folder: &Path,
        address: SocketAddr,
        providers: [(&str, Value); N],
    ) -> Result<Self> {
        let mut config = json!({"pricing": {"*": {"inputPerM": 2.5, "outputPerM": 10}}});
        for (name, mut provider) in providers {
            provider["baseUrl"] = format!("http://{address}").into();
            provider["apiKey"] = "the-key-of-the-mock".into();
            provider["models"] = json!([provider::MODEL]);
            config["providers"][name] = provider;
        }
        let budgets = json!({"tokensPerDay": 1_000_000_000_000_u64, "costPerMonthUSD": 1_000_000});
        write_config(folder, config, budgets)?;
        Self::launch(folder)
    }

    /// Fails unless at least so many requests are in both the usage and the metrics.
    pub async fn expect_counted(&self, requests: u64) -> Result<()> {
        let usage = self.admin(Method::GET, "usage").await?;
        let used = usage["users"]["alice"]["requestsToday"].as_u64().unwrap_or(0);
        let scrape = client::Request::get(&format!("{}/metrics", self.base)).with_key(KEY);
        let metrics = scrape.send(&client::http()).await?.body;
        let series = str::from_utf8(&metrics)?.lines();
        let measured: u64 = series
            .filter(|line| line.starts_with("greenroom_requests_total{"))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum();
        if used.min(measured) < requests {
            let counts = format!("{used} in the usage and {measured} in the metrics");
            return Err(format!("{requests} requests left only {counts}").into());
        }
        Ok(())
    }

    /// Fails unless at least so many of the provider's answers were counted and priced.
    pub async fn expect_charged(&self, answers: u64) -> Result<()> {
        let usage = &self.admin(Method::GET, "usage").await?["users"]["alice"];
        let counted = usage["tokensOutToday"].as_u64() >= Some(answers * provider::OUTPUT_TOKENS);
        if counted && usage["costTodayUSD"].as_f64() > Some(0.0) {
            Ok(())
        } else {
            Err(format!("{answers} answers were not charged in full: {usage}").into())
        }
    }

    /// Returns the URL of the MCP endpoint.
    pub fn url(&self) -> String {
        format!("{}/mcp", self.base)
    }

    /// Lists the tools as the benchmark's user.
    pub async fn list_tools(&self, http: &awc::Client) -> Result<client::Reply> {
        Client::Bare.request(&self.url(), 1, "tools/list", json!({})).send(http).await
    }

    /// Lists the tools as the user who has tool search.
    pub async fn list_for_search(&self, http: &awc::Client) -> Result<client::Reply> {
        self.as_searcher("tools/list", json!({})).send(http).await
    }

    /// Searches the tools for `query`.
    pub async fn search(&self, http: &awc::Client, query: &str) -> Result<client::Reply> {
        let params = json!({"name": "search_tools", "arguments": {"query": query}});
        self.as_searcher("tools/call", params).send(http).await
    }

    fn as_searcher(&self, method: &str, params: Value) -> client::Request {
        Client::Bare.request(&self.url(), 1, method, params).with_key(SEARCH_KEY)
    }

    /// Calls the admin API and returns its JSON.
    pub async fn admin(&self, method: Method, path: &str) -> Result<Value> {
        let request = client::http().request(method, format!("{}/admin/api/{path}", self.base));
        let mut response = request.bearer_auth(KEY).send().await?;
        let body: Value = response.json().await?;
        if response.status().is_success() {
            Ok(body)
        } else {
            Err(format!("{path}: {body}").into())
        }
    }
}
