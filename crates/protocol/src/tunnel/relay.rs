//! Defines the calls to a server that another process supervises. Nothing here depends on an era.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

use crate::call::{Logs, Request};
use crate::jsonrpc::Outcome;
use crate::listing::Kind;
use crate::server_info::ServerInfo;
use crate::settings::{EraChoice, Isolation, Sizes, Timeouts};
use crate::{Json, Object};

/// A request to the process that has a server. Where it names no client, the gateway asks for
/// itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RelayRequest {
    /// Starts the client's instance, whose notices then come on this stream until it ends.
    Hold {
        client: Option<Client>,
        terms: SlotSettings,
    },
    List {
        client: Option<Client>,
        kind: Kind,
    },
    Notify {
        client: Option<Client>,
        method: ByteString,
        params: Object,
    },
    /// Makes a call. Closing the stream cancels it.
    Call {
        client: Client,
        request: Request,
    },
    /// Subscribes to a resource for as long as the stream lasts.
    Subscribe {
        client: Client,
        uri: ByteString,
    },
    Restart,
    Stop,
}

impl RelayRequest {
    /// Returns the client on whose behalf the request is made, if there is one.
    pub fn client(&self) -> Option<&Client> {
        match self {
            Self::Hold { client, .. } | Self::List { client, .. } | Self::Notify { client, .. } => {
                client.as_ref()
            }
            Self::Call { client, .. } | Self::Subscribe { client, .. } => Some(client),
            Self::Restart | Self::Stop => None,
        }
    }
}

/// The caller of a request, as it crosses a tunnel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub principal: Arc<str>,
    pub session: Option<u128>,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub logs: Logs,
    pub headers: Vec<(String, String)>,
}

/// The settings of a slot that only the process with the server can act on.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlotSettings {
    pub protocol: EraChoice,
    pub isolation: Option<Isolation>,
    pub client_capabilities: Option<serde_json::Map<String, serde_json::Value>>,
    pub headers: BTreeMap<String, String>,
    pub forward_headers: Vec<String>,
    pub lazy: bool,
    pub stop_first: bool,
    pub idle_timeout: Duration,
    pub max_instances: usize,
    pub max_in_flight: usize,
    pub timeouts: Timeouts,
    pub sizes: Sizes,
}

/// A message from the process that has a server, on a stream that the gateway opened.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Report {
    Progress(Object),
    Log(Object),
    Notification {
        method: ByteString,
        params: Object,
    },
    #[serde(rename = "question")]
    InputRequest {
        id: u64,
        asks: Object,
        checkpoint: Option<Object>,
    },
    /// The server no longer waits for the answer to this input request.
    Withdrawn(u64),

    Outcome(Outcome),
    Listed(Vec<Json>),
    Failed(Fault),

    /// The instance is running. The isolation is the one in effect: a server without sessions is
    /// shared.
    Held {
        #[serde(rename = "hello")]
        server_info: Arc<ServerInfo>,
        isolation: Isolation,
    },
    Changed(Kind),
    /// A notification that names a task or an elicitation.
    Owned {
        method: ByteString,
        params: Object,
    },
    /// The instance has been replaced, or stopped for being idle.
    Retired,
}

/// The reason why a relayed request failed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Overloaded,
    TimedOut,
    /// The node is shutting down, and has done nothing of what was asked.
    Leaving,
    /// The node's server needs a login.
    Unauthorized,
    /// The node's server needs a login that grants more.
    NeedsScope,
    /// The server cannot be run, and trying again cannot help.
    Unrunnable(String),
    Other(String),
}

/// A message that the gateway sends on a stream after its first request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Control {
    /// The client's answers to an input request, or `None` if it gave none.
    Answer { id: u64, answers: Option<Result<Object, Json>> },
    /// The held instance's user or session needs it no more. A stream that just breaks leaves it running.
    Release,
}
