//! Sets up the gateway of one row, and does to it what the row's operator does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use awc::http::Method;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::caller::{Caller, HTTP, PROVIDER, STATEFUL, STDIO};
use super::rows::{self, Setting};
use super::upstream::STATEFUL_PATH;
use crate::Result;
use crate::support::client::{self, KEY};
use crate::support::gateway::Gateway;
use crate::support::mock::{self, Mock};

const BUDGET: &str = "64MiB";
const USER_KEY: &str = "a-key-for-the-well-behaved-user";
const ABUSER_KEY: &str = "a-key-for-the-abuser-on-loopback";
const AUDIT_LOG: &str = "audit.jsonl";
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A gateway with an admin, a well-behaved user and an abuser.
pub struct Deployment {
    pub gateway: Gateway,
    pub admin: Caller,
    pub user: Caller,
    pub abuser: Caller,
    setting: Setting,
    config: Value,
    /// The pipe that stands for stderr or the audit log. Nothing reads it.
    pipe: Option<File>,
    folder: TempDir,
}

fn config(setting: Setting, upstream: SocketAddr) -> Result<Value> {
    let mut config = json!({
        "listen": "127.0.0.1:0",
        "dataDir": "data",
        "timeouts": {"drain": "1s"},
        "capacity": {"requestBytes": BUDGET, "replyBytes": BUDGET},
        "mcpServers": {
            HTTP: {"url": format!("http://{upstream}/mcp"), "protocol": "legacy"},
            STDIO: {"command": std::env::current_exe()?, "args": ["--abuse-mock"], "protocol": "legacy"},
            STATEFUL: {
                "url": format!("http://{upstream}{STATEFUL_PATH}"),
                "protocol": "legacy",
                "isolation": "session",
                "maxInstances": rows::INSTANCES,
            },
        },
        // The mock has no list of models, so the gateway passes on every name.
        "providers": {
            PROVIDER: {"type": "openai", "baseUrl": format!("http://{upstream}")},
        },
        "groups": {"team": {}},
        "users": [
            {"name": "admin-user", "apiKey": KEY, "admin": true},
            {"name": "user", "apiKey": USER_KEY, "group": "team"},
            {"name": "abuser", "apiKey": ABUSER_KEY, "group": "team"},
        ],
    });
    match setting {
        Setting::Usual | Setting::Removal | Setting::BlockedStderr => {}
        Setting::DefaultBudgets => config["capacity"] = json!({}),
        Setting::ManyTools => {
            let address = Mock::new(5_000, mock::ANSWER).serve_http()?;
            config["mcpServers"]["many"] = json!({"url": format!("http://{address}/mcp")});
        }
        Setting::RateLimit => config["users"][2]["limits"] = json!({"requestsPerMinute": 1}),
        Setting::FewInFlight => {
            for server in [HTTP, STDIO] {
                config["mcpServers"][server]["maxInFlight"] = json!(rows::IN_FLIGHT);
            }
        }
        Setting::FewRequests => config["capacity"]["requests"] = json!(rows::REQUESTS),
        Setting::FewConnections => config["capacity"]["connections"] = json!(rows::CONNECTIONS),
        Setting::AuditLog | Setting::BlockedAuditLog => {
            config["telemetry"] = json!({"auditLog": AUDIT_LOG});
        }
    }
    Ok(config)
}

/// Makes a named pipe, and opens both of its ends so that a writer waits and does not fail.
fn named_pipe(path: &Path) -> Result<File> {
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn fill(mut pipe: &File) -> Result<()> {
    loop {
        match pipe.write(b"\n") {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

impl Deployment {
    /// Returns once the gateway lists the tools of the mocks at `upstream`.
    pub async fn start(setting: Setting, upstream: SocketAddr) -> Result<Self> {
        let (folder, config) = (tempfile::tempdir()?, config(setting, upstream)?);
        fs::write(folder.path().join("config.json"), config.to_string())?;
        let stderr = folder.path().join("gateway.log");
        let pipe = (setting == Setting::BlockedStderr).then(|| named_pipe(&stderr)).transpose()?;
        let gateway = Gateway::launch(folder.path())?;
        gateway.list_tools(&client::http()).await?.result()?;
        let address = gateway.base.trim_start_matches("http://").parse()?;
        let [admin, user, abuser] = [KEY, USER_KEY, ABUSER_KEY].map(|key| Caller { address, key });
        Ok(Self { gateway, admin, user, abuser, setting, config, pipe, folder })
    }

    /// Returns the sum of the budgets for request and reply bytes that are in force.
    pub async fn budget_megabytes(&self) -> Result<f64> {
        let config = self.gateway.admin(Method::GET, "config").await?;
        let capacity = &config.get("config").unwrap_or(&config)["capacity"];
        let budget = |key| capacity[key].as_f64().ok_or("the config shows no budget");
        Ok((budget("requestBytes")? + budget("replyBytes")?) / 1e6)
    }

    /// Blocks stderr or the audit log, if the setting asks for that.
    pub fn block_log(&mut self) -> Result<()> {
        if self.setting == Setting::BlockedAuditLog {
            let path = self.folder.path().join("pipe");
            self.pipe = Some(named_pipe(&path)?);
            fs::rename(path, self.folder.path().join(AUDIT_LOG))?;
        }
        self.pipe.as_ref().map_or(Ok(()), fill)
    }

    /// Takes the abuser out of the config, and reloads it.
    pub async fn remove_abuser(&self) -> Result<()> {
        let mut config = self.config.clone();
        config["users"].as_array_mut().and_then(Vec::pop);
        fs::write(self.folder.path().join("config.json"), config.to_string())?;
        self.gateway.admin(Method::POST, "reload").await.map(drop)
    }

    /// Returns the size of the audit log, less its entries for calls.
    pub fn audited_refusal_bytes(&self) -> Result<usize> {
        let log = fs::read_to_string(self.folder.path().join(AUDIT_LOG))?;
        Ok(log.lines().filter(|line| !line.contains(r#""type":"call""#)).map(str::len).sum())
    }

    /// Stops the gateway, and returns false if it had to be killed.
    pub fn stop(&mut self) -> bool {
        self.gateway.process.stop_within(STOP_TIMEOUT)
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        self.stop();
    }
}
