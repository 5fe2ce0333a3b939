//! Defines the replies about MCP servers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::login::LoginReport;

/// Every server of one node, sorted by name.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServerList {
    pub servers: Vec<ServerReport>,
}

/// The state of one server on one node.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerReport {
    pub name: String,
    /// The transport is `stdio`, `http`, `sse` or `tunnel`.
    pub transport: String,
    /// The state is `idle`, `starting`, `ready`, `backoff`, `failed`, `stopped`, `detached` or `unauthorized`.
    pub state: String,
    pub protocol_version: Option<String>,
    pub pid: Option<u32>,
    /// This names the other node that has this singleton or slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_on: Option<String>,
    pub restarts: u64,
    /// This counts the tools that the server lists.
    pub tools: usize,
    /// This estimates how many tokens the tools that its config offers add to a prompt.
    pub tokens: usize,
    /// This counts the changes that this node withholds. It is present only with `approval: required`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<usize>,
    pub in_flight: usize,
    /// This counts the instances that serve a single user or session.
    pub instances: usize,
    pub last_error: Option<String>,
    /// This says what to do about `lastError`, or about a slot that is `detached`.
    pub advice: Option<String>,
    /// This is the version that the server gives for itself.
    pub version: Option<String>,
    pub previous_version: Option<String>,
    pub last_exit: Option<LastExit>,
    /// This is when the server will be started again, in milliseconds since 1970.
    pub next_retry: Option<u64>,
    /// This is present only for a server with `oauth`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuthReport>,
    /// This is present only for a stdio server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxReport>,
}

/// A summary of the logins to a server.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OAuthReport {
    /// The mode is `shared`, `user` or `clientCredentials`.
    pub mode: String,
    /// This counts the logins. It is null while they cannot be read.
    pub logins: Option<usize>,
    pub shared: Option<LoginReport>,
}

/// The last time that a server's process or connection ended.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastExit {
    /// This is when it ended, in milliseconds since 1970.
    pub at: u64,
    pub cause: String,
}

/// The sandbox that a server gets on this node.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxReport {
    /// False if the config has `sandbox: false`.
    pub enabled: bool,
    /// These kernel features confine the server: any of `namespace`, `landlock` and `seccomp`. The
    /// list is empty for `sandbox: false`, and where this machine cannot confine it.
    pub mechanisms: Vec<String>,
    /// The server may read only these paths. The list is null if reading is not narrowed.
    pub read: Option<Vec<String>>,
    /// The server may change only these paths. The list is null if writing is not narrowed.
    pub write: Option<Vec<String>>,
    /// True if the server may use the network.
    pub network: bool,
    /// The server cannot create or rename files in these folders, since the gateway's own are there.
    pub no_new_files_in: Vec<String>,
    /// Each warning says what weakens the sandbox or hinders the server, and what to do about it.
    pub warnings: Vec<String>,
}

/// A server's recent output and lifecycle events.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServerLog {
    /// The oldest line comes first.
    pub lines: Vec<LogLine>,
    /// This is the id of the node whose log it is. It is present only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// One line of a server's log.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// Later lines have higher numbers.
    pub seq: u64,
    /// This is when the line was written, in milliseconds since 1970.
    pub at: u64,
    /// The source is `stderr`, `stdout`, `log` or `gateway`.
    pub source: String,
    pub text: String,
}

/// Returns true if a server in this state is out of service, and not by the choice of the operator
/// or of a slot's user. A state from a later release counts as down.
pub fn is_down(state: &str) -> bool {
    !matches!(state, "ready" | "idle" | "starting" | "stopped" | "detached")
}

impl ServerReport {
    /// Returns true if the server is out of service, and not by anybody's choice.
    pub fn is_down(&self) -> bool {
        self.is_down_when(&self.state)
    }

    /// Returns true if this server would be down in `state`, which may be its state on another node.
    pub fn is_down_when(&self, state: &str) -> bool {
        is_down(state) && !(state == "unauthorized" && self.has_user_logins())
    }

    /// Returns true if each user chooses whether to log in, so that having no login is no fault.
    pub fn has_user_logins(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.mode == "user")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{ErrorCode, Rollout};

    #[test]
    fn the_reply_of_a_later_release_is_read() {
        let reply = json!({
            "name": "fx", "transport": "quic", "state": "hibernating", "restarts": 0, "tools": 1,
            "tokens": 9, "inFlight": 0, "instances": 0, "more": {"a": 1},
            "oauth": {"mode": "device", "more": 1},
            "nodes": [{"id": "a", "ok": false, "outcome": "deferred", "pid": 7}],
            "error": "text", "code": "fromALaterRelease",
        });
        let read: Rollout<ServerReport> = serde_json::from_str(&reply.to_string()).unwrap();
        assert!(read.report.is_down());
        assert_eq!((&*read.nodes[0].outcome, &read.nodes[0].reply["pid"]), ("deferred", &json!(7)));
        assert_eq!(read.code, Some(ErrorCode::Other));
    }
}
