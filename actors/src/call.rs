//! Defines a call as it passes through the gateway: its caller, its events and its outcome. Nothing
//! here depends on the era that either side speaks.

use std::sync::Arc;

use awc::http::header::{HeaderName, HeaderValue};
use bytestring::ByteString;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::{Json, Object, capability};
use greenroom_util::pool::Reservation;
use tokio::sync::oneshot;

use crate::Logs;

/// A list of HTTP headers.
pub type Headers = Vec<(HeaderName, HeaderValue)>;

/// The user and the client that a request comes from.
#[derive(Clone)]
pub struct Caller {
    pub principal: Arc<str>,
    /// The caller's session, if it has one. Requests of one session come from one client. Any other
    /// request may be a client's only one.
    pub session: Option<u128>,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub logs: Logs,
    /// The request's headers that some server may be sent. The gateway's key is not among them.
    pub headers: Headers,
    /// The reservation for the reply to a client's request. Whoever sets it must end the call once its
    /// consumer is shed.
    pub reply: Option<Arc<Reservation>>,
}

impl Caller {
    /// Returns the caller's headers that this server is configured to receive.
    pub(crate) fn forwarded<'a>(
        &'a self,
        spec: &'a ServerSpec,
    ) -> impl Iterator<Item = &'a (HeaderName, HeaderValue)> {
        let wanted =
            |name: &HeaderName| spec.forward_headers().iter().any(|each| each == name.as_str());
        self.headers.iter().filter(move |(name, _)| wanted(name))
    }

    /// Returns the forwarded headers that may tell the server who is calling: all but those for
    /// tracing.
    pub(crate) fn credentials(&self, spec: &ServerSpec) -> Headers {
        const TRACING: [&str; 5] = ["request-id", "correlation", "trace", "baggage", "idempotency"];
        let traces = |name: &HeaderName| TRACING.iter().any(|part| name.as_str().contains(part));
        self.forwarded(spec).filter(|(name, _)| !traces(name)).cloned().collect()
    }
}

/// The set of callers that an instance of a server serves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The instance serves everyone. Where callers are isolated, it serves only the gateway's own
    /// lists and probes.
    Shared,
    /// The instance serves one user. `secrets` keeps apart those who share a principal but forward
    /// different tokens.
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
    /// Returns the user whom the instance serves, unless it is shared.
    pub fn principal(&self) -> Option<&Arc<str>> {
        match self {
            Self::Shared => None,
            Self::User { principal, .. } | Self::Session { principal, .. } => Some(principal),
        }
    }

    /// Returns the session that the instance serves, if it serves only one.
    pub fn session(&self) -> Option<u128> {
        match self {
            Self::Session { id, .. } => Some(*id),
            Self::Shared | Self::User { .. } => None,
        }
    }
}

/// A message that a server sends before a call's outcome, or apart from any call.
pub enum Event {
    Progress(Object),
    Log(Object),
    Notification { method: ByteString, params: Object },
    InputRequest(InputRequest),
}

impl Event {
    /// Returns the payloads in the event.
    pub fn params(&self) -> Vec<Object> {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Notification { params, .. } => {
                vec![params.clone()]
            }
            Self::InputRequest(request) => request.parts().map(|(_, _, params)| params).collect(),
        }
    }

    /// Returns the approximate size of the event's payload in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Notification { params, .. } => {
                params.size()
            }
            Self::InputRequest(request) => request.asks.size(),
        }
    }
}

/// A callback that takes a call's events, on any thread. It must not block, since one reader serves
/// many clients.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

/// The client's result for each key of [`InputRequest::asks`], or its error.
pub type Answers = Result<Object, Json>;

/// A server's request for elicitation, sampling or roots. Dropping it refuses the request.
pub struct InputRequest {
    /// The requests, as `{method, params}` objects by key.
    pub asks: Object,
    /// The input-required result with which the call can be resumed later, instead of being held
    /// open. It is set only if the server keeps no state while it waits.
    pub checkpoint: Option<Object>,
    pub reply: oneshot::Sender<Answers>,
}

impl InputRequest {
    /// Returns the key, method and params of each request.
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

    /// Returns the capabilities that a client would need for this, beyond those it `declared`.
    pub fn missing(&self, declared: &Json) -> Option<Json> {
        self.parts().find_map(|(_, method, params)| capability::missing(declared, &method, &params))
    }

    /// Answers the request with this JSON-RPC error.
    pub fn refuse(self, error: Json) {
        let _ = self.reply.send(Err(error));
    }
}
