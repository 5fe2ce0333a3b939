//! What the admin API says of the gateway, its servers and its providers, and how a person reads it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Deserialize;

use super::output::{self, Cell, Mood, moment, span};
use crate::admin::SandboxReport;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayReport {
    pub version: String,
    pub started_at: u64,
    pub url: String,
    pub config_path: Option<PathBuf>,
    pub uid: u32,
    pub env: BTreeMap<String, Option<String>>,
    pub draining: bool,
    pub store_error: Option<String>,
    pub reload: Option<LastReload>,
    /// Only in a cluster.
    pub node: Option<String>,
}

#[derive(Deserialize)]
pub struct LastReload {
    pub at: u64,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct ServerList {
    pub servers: Vec<ServerReport>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerReport {
    pub name: String,
    pub transport: String,
    /// As text, since a newer gateway may have more states.
    pub state: String,
    pub protocol_version: Option<String>,
    pub pid: Option<u32>,
    pub restarts: u64,
    pub tools: usize,
    withheld: Option<usize>,
    pub in_flight: usize,
    version: Option<String>,
    previous_version: Option<String>,
    pub last_error: Option<String>,
    pub advice: Option<String>,
    last_exit: Option<LastExit>,
    next_retry: Option<u64>,
    oauth: Option<OAuth>,
    sandbox: Option<SandboxReport>,
}

#[derive(Deserialize)]
struct OAuth {
    mode: String,
    logins: Option<usize>,
    shared: Option<Login>,
}

#[derive(Deserialize)]
struct Login {
    by: String,
    at: u64,
}

#[derive(Deserialize)]
struct LastExit {
    at: u64,
    cause: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderReport {
    pub name: String,
    pub r#type: String,
    pub state: String,
    /// In a row.
    pub failures: u64,
    pub last_error: Option<String>,
    pub models: Vec<String>,
}

impl ProviderReport {
    pub fn is_failing(&self) -> bool {
        self.state != "healthy"
    }
}

pub fn ago(millis: u64) -> String {
    format!("{} ago", span(moment(millis), SystemTime::now()))
}

/// Whether a server is out of service, and not by the choice of the operator or of a slot's user.
pub fn is_down(state: &str) -> bool {
    !matches!(state, "ready" | "idle" | "starting" | "stopped" | "detached")
}

impl ServerReport {
    pub fn is_down(&self) -> bool {
        self.is_down_when(&self.state)
    }

    pub fn is_down_when(&self, state: &str) -> bool {
        is_down(state) && !(state == "unauthorized" && self.has_user_logins())
    }

    /// Then it is for each user to choose whether they log in.
    fn has_user_logins(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.mode == "user")
    }

    pub fn login(&self) -> Option<(&'static str, String)> {
        let OAuth { logins, shared, .. } = self.oauth.as_ref()?;
        let text = match shared {
            Some(Login { by, at }) => format!("shared, made by {} {}", output::inert(by), ago(*at)),
            None => output::count(logins.filter(|it| *it > 0 && self.has_user_logins())?, "user"),
        };
        Some(("login", text))
    }

    pub fn withheld(&self) -> Option<(&'static str, String)> {
        let changes = output::count(self.withheld.filter(|it| *it > 0)?, "change");
        let name = shlex::try_quote(&self.name).unwrap_or("NAME".into());
        Some(("withheld", format!("{changes}; review with `greenroom approve {name}`")))
    }

    /// Says in a word or two what confines the server, if it is a process of the gateway's.
    pub fn sandbox_cell(&self) -> Cell {
        let Some(sandbox) = &self.sandbox else { return Cell::maybe(None) };
        let text = match (sandbox.mechanisms.is_empty(), sandbox.read.is_some(), sandbox.network) {
            (true, ..) if sandbox.enabled => return Cell::text("unavailable").colored(Mood::Bad),
            (true, ..) => return Cell::text("off").colored(Mood::Doubtful),
            (false, false, true) => "on",
            (false, false, false) => "no network",
            (false, true, true) => "narrowed",
            (false, true, false) => "narrowed, no network",
        };
        Cell::text(text)
    }

    /// Gives the details of the server's sandbox.
    pub fn sandbox_details(&self) -> Vec<(&'static str, String)> {
        let Some(sandbox) = &self.sandbox else { return Vec::new() };
        let lists = [
            ("confined by", Some(&sandbox.mechanisms)),
            ("reads", sandbox.read.as_ref()),
            ("writes", sandbox.write.as_ref()),
            ("no new files in", Some(&sandbox.no_new_files_in)),
        ];
        let filled = |(label, list): (_, Option<&Vec<String>>)| {
            Some((label, list.filter(|it| !it.is_empty())?.join(", ")))
        };
        lists.into_iter().filter_map(filled).collect()
    }

    /// Gives what weakens the server's sandbox.
    pub fn sandbox_warnings(&self) -> &[String] {
        self.sandbox.as_ref().map_or(&[], |sandbox| &sandbox.warnings)
    }

    pub fn state_cell(&self) -> Cell {
        let cell = Cell::text(&self.state);
        match self.state.as_str() {
            _ if self.is_down() => cell.colored(Mood::Bad),
            "ready" | "idle" if self.last_error.is_none() => cell.colored(Mood::Good),
            _ => cell.colored(Mood::Doubtful),
        }
    }

    pub fn versions(&self) -> Option<String> {
        let version = self.version.as_deref();
        match &self.previous_version {
            Some(previous) => Some(format!("{} (was {previous})", version.unwrap_or("unknown"))),
            None => version.map(String::from),
        }
    }

    /// What has gone wrong, and what to do. Empty for a server with a clean record.
    pub fn troubles(&self) -> Vec<(&'static str, String)> {
        let exit = self.last_exit.as_ref().map(|exit| format!("{}: {}", ago(exit.at), exit.cause));
        let retry = self.next_retry.map(|at| format!("in {}", span(SystemTime::now(), moment(at))));
        let all = [
            ("error", self.last_error.clone()),
            ("last exit", exit),
            ("next retry", retry),
            ("next step", self.advice.clone()),
        ];
        all.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }

    pub fn print(&self) -> io::Result<()> {
        let details = [
            Some(self.transport.clone()),
            self.versions().map(|versions| format!("version {versions}")),
            self.pid.map(|pid| format!("pid {pid}")),
            (self.state == "ready").then(|| output::count(self.tools, "tool")),
        ];
        let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
        output::say(&output::inert(&format!("{}: {} ({details})", self.name, self.state)))
    }
}
