//! Seals and opens the `requestState` with which a modern client returns to a call.

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_cluster::NodeId;
use greenroom_protocol::{Json, Object, mirror};
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use crate::http_context::HttpContext;
use crate::state::ServiceState;

/// A login that a modern client has been sent to.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingLogin {
    pub server: Arc<str>,
    pub attempt: String,
}

/// The member of the params that holds the sealed state.
pub const REQUEST_STATE: &str = "requestState";

const LIFETIME_SECONDS: u64 = 3600;

/// What is sealed in a `requestState`.
#[derive(Serialize, Deserialize)]
pub struct RequestState {
    expires: u64,
    #[serde(rename = "carries")]
    pub continuation: Continuation,
    /// The node on which the call is suspended, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<NodeId>,
}

/// Says how a call goes on when its client returns.
#[derive(Serialize, Deserialize)]
pub enum Continuation {
    /// The server that asked can go on from its own `requestState`.
    Checkpoint { server: Arc<str>, state: Option<Json> },
    /// The call waits in memory under this number.
    #[serde(rename = "Parked")]
    Suspended(u128),
    /// The gateway has sent the client to a legacy server's pages, and the call is made again.
    Pages,
    /// The gateway has sent the client to its own login page, and the call is made again.
    Login(PendingLogin),
}

/// Limits a state to one user's requests for one tool, prompt or resource on one route.
pub struct StateScope {
    service: &'static ServiceState,
    principal: Arc<str>,
    route: Option<Arc<str>>,
    method: ByteString,
    subject: ByteString,
}

impl StateScope {
    /// Returns the scope of a request.
    pub fn of(http: &HttpContext, method: &ByteString, params: &Object) -> Self {
        Self {
            service: http.service,
            principal: http.principal().id().clone(),
            route: http.route.name.clone(),
            method: method.clone(),
            subject: http
                .route
                .wrapped_name(params)
                .or_else(|| mirror::subject(method, params))
                .unwrap_or_default(),
        }
    }

    /// Returns the state, if it was sealed in this scope and has not expired.
    pub fn open(&self, sealed: &Json) -> Option<RequestState> {
        let state: RequestState =
            self.service.sealer.open(&self.associated_data(), sealed.string()?.as_bytes())?;
        (state.expires > clock::now()).then_some(state)
    }

    fn associated_data(&self) -> [&str; 5] {
        [
            "request state",
            &self.principal,
            self.route.as_deref().unwrap_or_default(),
            &self.method,
            &self.subject,
        ]
    }

    /// Returns a `requestState` that is good in this scope for an hour.
    pub fn seal(&self, continuation: Continuation) -> Json {
        let node = self
            .service
            .peers
            .local_id()
            .filter(|_| matches!(continuation, Continuation::Suspended(_)))
            .cloned();
        let state = RequestState { expires: clock::now() + LIFETIME_SECONDS, continuation, node };
        Json::of(&self.service.sealer.seal(&self.associated_data(), &state))
    }
}

/// Returns the state that a request carries, if that is good for it.
fn state_of(http: &HttpContext, method: &ByteString, params: &Object) -> Option<RequestState> {
    let sealed = params.get(REQUEST_STATE)?;
    StateScope::of(http, method, params).open(sealed)
}

/// Returns the node that has the call to which a request returns.
pub fn suspended_at(http: &HttpContext, method: &str, params: &Object) -> Option<NodeId> {
    state_of(http, &method.into(), params)?.node
}

/// Returns true if a request only brings answers to a call that is under way.
pub fn resumes_suspended(http: &HttpContext, method: &ByteString, params: &Object) -> bool {
    state_of(http, method, params)
        .is_some_and(|state| matches!(state.continuation, Continuation::Suspended(_)))
}
