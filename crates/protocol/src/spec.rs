//! Defines what the operator asked of one server, with every variable expanded and every default
//! filled in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::Serialize;
use url::Url;

use crate::Json;
use crate::curation::Curation;
use crate::redact::MASK;
use crate::sandbox::SandboxPolicy;
use crate::settings::{EraChoice, Isolation, Sizes, Timeouts};

/// The complete settings of one server. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq)]
pub struct ServerSpec {
    pub name: String,
    pub transport: Transport,
    pub protocol: EraChoice,
    pub isolation: Isolation,
    pub oauth: Option<OAuth>,
    /// True if each user has credentials of their own, so that the gateway has no instance for
    /// itself.
    pub personal: bool,
    /// The capabilities to declare to this server, in place of the gateway's usual ones.
    pub client_capabilities: Option<serde_json::Map<String, serde_json::Value>>,
    pub lazy: bool,
    /// True if one node of a cluster runs the server for all.
    pub singleton: bool,
    pub idle_timeout: Duration,
    /// The limit on callers' instances. The gateway's own does not count.
    pub max_instances: usize,
    pub max_in_flight: usize,
    /// True if the old process must be gone before its replacement starts.
    pub stop_first: bool,
    /// The interval at which the catalog is read again. If it is zero, every list asks the server.
    pub refresh: Duration,
    /// The time that a running server may be silent before it is probed. Zero turns probing off.
    pub health_check: Duration,
    pub timeouts: Timeouts,
    pub sizes: Sizes,
    /// The prefix of the server's names on `/mcp`.
    pub prefix: Option<String>,
    pub federate: bool,
    pub curation: Curation,
    /// True if what it offers beyond its first catalog is withheld until an admin approves it.
    pub approval: bool,
    /// Values to mask in this server's log. They are all that may be secrets.
    pub secrets: Vec<String>,
    /// Values to mask in its replies too, beside those that the transport shows to be credentials.
    pub credentials: Vec<String>,
}

/// The way in which a server is reached.
#[derive(Clone, PartialEq, Serialize)]
pub enum Transport {
    Stdio(Command),
    Http(Endpoint),
    Tunnel(Slot),
    /// The entry cannot be used, for this reason. Only this server fails.
    Invalid(String),
}

/// The command that starts a stdio server.
#[derive(Clone, PartialEq, Serialize)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    /// The server's own variables, from `env` and its `envFile`.
    pub env: BTreeMap<String, String>,
    pub inherit_env: bool,
    pub cwd: PathBuf,
    /// The sandbox's policy, or `None` for `sandbox: false`. The usual policy is not serialised, so
    /// that it changes no fingerprint.
    #[serde(skip_serializing_if = "is_usual")]
    pub sandbox: Option<SandboxPolicy>,
}

fn is_usual(sandbox: &Option<SandboxPolicy>) -> bool {
    *sandbox == Some(SandboxPolicy::default())
}

impl Command {
    /// Returns the program as it may be shown. One that is not a file may be a whole command line
    /// or a `NAME=value`, so only its first word is shown.
    pub fn shown_program(&self, is_file: impl Fn(&Path) -> bool) -> String {
        let mut words = self.program.split_inclusive([' ', '\t', '\n', '=']);
        match (words.next(), words.next()) {
            (Some(first), Some(_)) if !is_file(self.program.as_ref()) => [first, MASK].concat(),
            _ => self.program.clone(),
        }
    }

    /// Makes a command that runs in the root folder, with no variables of its own and the usual sandbox.
    pub fn new<'a>(program: &str, args: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            program: program.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            inherit_env: false,
            cwd: "/".into(),
            sandbox: Some(SandboxPolicy::default()),
        }
    }
}

/// The address and the headers of an HTTP server.
#[derive(Clone, PartialEq, Serialize)]
pub struct Endpoint {
    pub url: Url,
    /// The transport to use. With `None`, Streamable HTTP is tried, and then HTTP+SSE.
    pub flavor: Option<HttpFlavor>,
    /// The headers to send, with names in lower case and values that are legal in a header.
    pub headers: BTreeMap<String, String>,
    /// The names, in lower case, of the clients' headers that are passed on.
    pub forward_headers: Vec<String>,
    /// The text of `caFile`: PEM certificates to trust beside the system's.
    pub extra_roots: Option<String>,
}

/// The settings with which the gateway logs in to a server.
#[derive(Clone, PartialEq, Serialize)]
pub struct OAuth {
    pub mode: OAuthMode,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// A PEM key to sign with, in place of a secret.
    pub private_key: Option<String>,
    /// The URL of the gateway's client metadata, if the gateway does not publish it itself.
    pub client_metadata_url: Option<String>,
    /// The only provider that the server may name.
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
}

/// The choice of whose account a server's tokens belong to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum OAuthMode {
    Shared,
    User,
    ClientCredentials,
}

/// A place for a server that `greenroom attach` brings.
#[derive(Clone, PartialEq, Serialize)]
pub struct Slot {
    /// The name of the one user who may fill it.
    pub user: String,
    /// The headers to send, as in an [`Endpoint`], if the far side's server speaks HTTP.
    pub headers: BTreeMap<String, String>,
    pub forward_headers: Vec<String>,
    /// True if the config sets the isolation. Otherwise the far side chooses it.
    pub sets_isolation: bool,
}

/// One of MCP's two HTTP transports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum HttpFlavor {
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

impl ServerSpec {
    /// Makes a spec with the defaults of its transport.
    pub fn new(name: impl Into<String>, transport: Transport) -> Self {
        let remote = matches!(transport, Transport::Http(_));
        let name = name.into();
        Self {
            prefix: Some(name.clone()),
            name,
            transport,
            protocol: EraChoice::Auto,
            isolation: if remote { Isolation::User } else { Isolation::Shared },
            oauth: None,
            personal: false,
            client_capabilities: None,
            lazy: false,
            singleton: false,
            idle_timeout: Duration::from_secs(600),
            max_instances: if remote { 1024 } else { 32 },
            max_in_flight: 2048,
            stop_first: false,
            refresh: Duration::from_secs(60),
            health_check: Duration::from_secs(if remote { 15 } else { 5 }),
            timeouts: Timeouts::default(),
            sizes: Sizes::default(),
            federate: true,
            curation: Curation::default(),
            approval: false,
            secrets: Vec::new(),
            credentials: Vec::new(),
        }
    }

    /// Returns a digest of everything that a running instance and its catalog depend on. It gives
    /// away no secret. The rest of a spec can change under a running server.
    pub fn fingerprint(&self) -> String {
        let identity = (&self.transport, self.protocol, self.isolation, &self.client_capabilities);
        // Fingerprints are stored with catalogs, and those that commit d78d120 stored must still match.
        // So this text must not change, and a new setting may add to it only where it is used.
        let placement = if self.singleton { "singleton" } else { "" };
        let oauth = self.oauth.as_ref().map(Json::of);
        let parts =
            [Json::of(&identity).text(), placement, oauth.as_ref().map_or("", Json::text)].concat();
        hex::encode(digest(&SHA256, parts.as_bytes()))
    }

    /// Returns whether it runs without a process of ours.
    pub fn is_remote(&self) -> bool {
        matches!(self.transport, Transport::Http(_) | Transport::Tunnel(_))
    }

    /// Returns the server's slot, if it is reached through a tunnel.
    pub fn slot(&self) -> Option<&Slot> {
        if let Transport::Tunnel(slot) = &self.transport { Some(slot) } else { None }
    }

    /// Returns the names of the clients' headers that are passed on to this server.
    pub fn forward_headers(&self) -> &[String] {
        match &self.transport {
            Transport::Http(endpoint) => &endpoint.forward_headers,
            Transport::Tunnel(slot) => &slot.forward_headers,
            Transport::Stdio(_) | Transport::Invalid(_) => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_match_those_that_are_already_stored() {
        let stdio = ServerSpec::new("a", Transport::Stdio(Command::new("npx", ["-y", "server"])));
        assert_eq!(
            stdio.fingerprint(),
            "46cc9c698a852c82497b626288aac7d0ceb79c24f4d6accfeb7b3905e5416f41"
        );

        let endpoint = Endpoint {
            url: "https://example.com/mcp".parse().unwrap(),
            flavor: None,
            headers: [("x-team".into(), "a".into())].into(),
            forward_headers: Vec::new(),
            extra_roots: None,
        };
        let oauth = OAuth {
            mode: OAuthMode::ClientCredentials,
            client_id: Some("id".into()),
            client_secret: None,
            private_key: None,
            client_metadata_url: None,
            issuer: None,
            scopes: vec!["read".into()],
        };
        let http = ServerSpec {
            singleton: true,
            oauth: Some(oauth),
            ..ServerSpec::new("b", Transport::Http(endpoint))
        };
        assert_eq!(
            http.fingerprint(),
            "88b4e8adfda34eae17e416ceb153541d60f508002caee1db1104b18853ef7590"
        );
    }
}
