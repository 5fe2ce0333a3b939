//! Calls to a server that another process supervises. They travel as they are between the two
//! edges, so nothing here depends on an era.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

use crate::call::{Logs, Request};
use crate::hello::ServerInfo;
use crate::jsonrpc::Outcome;
use crate::listing::Kind;
use crate::settings::{EraChoice, Isolation, Sizes, Timeouts};
use crate::{Json, Object};

/// Where there is no client, the gateway asks for itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    /// Starts the client's instance, whose news then comes on this stream until it ends.
    Hold {
        client: Option<Client>,
        terms: Terms,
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
    /// Closing the stream cancels it.
    Call {
        client: Client,
        request: Request,
    },
    /// Lasts as long as the stream.
    Subscribe {
        client: Client,
        uri: ByteString,
    },
    Restart,
    Stop,
}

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
pub struct Terms {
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
    /// The server no longer waits for the answer to this question.
    Withdrawn(u64),

    Outcome(Outcome),
    Listed(Vec<Json>),
    Failed(Fault),

    /// The isolation is the one in effect: a server without sessions is shared.
    Held {
        hello: Arc<ServerInfo>,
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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Overloaded,
    TimedOut,
    /// From a node that is shutting down, and has done nothing of what was asked.
    Leaving,
    /// From a node, whose server needs a login, or one that grants more.
    Unauthorized,
    NeedsScope,
    /// Trying again cannot help.
    Unrunnable(String),
    Other(String),
}

/// What the gateway says on a stream after its [`Ask`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Word {
    /// None: the client gave none.
    Answer { id: u64, answers: Option<Result<Object, Json>> },
    /// The held instance's user or session needs it no more. A stream that just breaks leaves it running.
    Release,
}
