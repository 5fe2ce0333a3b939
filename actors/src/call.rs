//! A call as it is between the two edges: a request and its caller, answered by events and an
//! outcome. Nothing here says which era either side speaks.

use std::sync::Arc;

use awc::http::header::{HeaderName, HeaderValue};
use bytestring::ByteString;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::{Json, Object, capability};
use tokio::sync::oneshot;

use crate::Logs;

pub type Headers = Vec<(HeaderName, HeaderValue)>;

#[derive(Clone)]
pub struct Caller {
    pub principal: Arc<str>,
    /// Requests of one session come from one client. Any other request may be a client's only one.
    pub session: Option<u128>,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub logs: Logs,
    /// The request's headers that some server may be sent. The gateway's key is not among them.
    pub headers: Headers,
}

impl Caller {
    pub(crate) fn forwarded<'a>(
        &'a self,
        spec: &'a ServerSpec,
    ) -> impl Iterator<Item = &'a (HeaderName, HeaderValue)> {
        let wanted =
            |name: &HeaderName| spec.forward_headers().iter().any(|each| each == name.as_str());
        self.headers.iter().filter(move |(name, _)| wanted(name))
    }

    /// The forwarded headers that may tell the server who is calling: all but those for tracing.
    pub(crate) fn credentials(&self, spec: &ServerSpec) -> Headers {
        const TRACING: [&str; 5] = ["request-id", "correlation", "trace", "baggage", "idempotency"];
        let traces = |name: &HeaderName| TRACING.iter().any(|part| name.as_str().contains(part));
        self.forwarded(spec).filter(|(name, _)| !traces(name)).cloned().collect()
    }
}

/// Whom an instance of a server serves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Everyone, or where callers are isolated, only the gateway's own lists and probes.
    Shared,
    /// `secrets` keeps apart those who share a principal but forward different tokens.
    User {
        principal: Arc<str>,
        secrets: Vec<HeaderValue>,
    },
    Session {
        principal: Arc<str>,
        id: u128,
    },
}

impl Scope {
    pub fn principal(&self) -> Option<&Arc<str>> {
        match self {
            Self::Shared => None,
            Self::User { principal, .. } | Self::Session { principal, .. } => Some(principal),
        }
    }

    pub fn session(&self) -> Option<u128> {
        match self {
            Self::Session { id, .. } => Some(*id),
            Self::Shared | Self::User { .. } => None,
        }
    }
}

/// What a server says before, or apart from, a call's outcome.
pub enum Event {
    Progress(Object),
    Log(Object),
    Notification { method: ByteString, params: Object },
    InputRequest(InputRequest),
}

impl Event {
    /// The payloads in it.
    pub fn params(&self) -> Vec<Object> {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Notification { params, .. } => {
                vec![params.clone()]
            }
            Self::InputRequest(question) => question.parts().map(|(_, _, params)| params).collect(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Notification { params, .. } => {
                params.size()
            }
            Self::InputRequest(question) => question.asks.size(),
        }
    }
}

/// Takes a call's events, on any thread. It must not block: one reader serves many clients.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

/// The client's result for each key of [`InputRequest::asks`], or its error.
pub type Answers = Result<Object, Json>;

/// The server needs something from the client. Dropping the question refuses it.
pub struct InputRequest {
    /// `{method, params}` objects, by key.
    pub asks: Object,
    /// When the server keeps nothing while it waits: the input-required result with which the call
    /// can be taken up again later, instead of being held open.
    pub checkpoint: Option<Object>,
    pub reply: oneshot::Sender<Answers>,
}

impl InputRequest {
    /// The key, method and params of each ask.
    pub fn parts(&self) -> impl Iterator<Item = (ByteString, ByteString, Object)> {
        self.asks.iter().map(|(key, ask)| {
            let ask = ask.object().unwrap_or_default();
            (
                key.clone(),
                ask.string("method").unwrap_or_default(),
                ask.object("params").unwrap_or_default(),
            )
        })
    }

    /// The capabilities that a client would need for this, beyond those it `declared`.
    pub fn missing(&self, declared: &Json) -> Option<Json> {
        self.parts().find_map(|(_, method, params)| capability::missing(declared, &method, &params))
    }

    pub fn refuse(self, error: Json) {
        let _ = self.reply.send(Err(error));
    }
}
