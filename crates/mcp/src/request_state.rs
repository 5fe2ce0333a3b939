//! TODO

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

pub const REQUEST_STATE: &str = "requestState";

const LIFETIME_SECONDS: u64 = 3600;

#[derive(Serialize, Deserialize)]
pub struct RequestState {
    expires: u64,
    #[serde(rename = "carries")]
    pub continuation: Continuation,
    /// Where the call is parked, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<NodeId>,
}

#[derive(Serialize, Deserialize)]
pub enum Continuation {
    /// The server that asked, and its own `requestState`.
    Checkpoint { server: Arc<str>, state: Option<Json> },
    #[serde(rename = "Parked")]
    Suspended(u128),
    /// The questions were ours, made by [`pages_to_visit`].
    Pages,
    /// So was this one, and its page is our own.
    Login(PendingLogin),
}

/// What a state is good for: one user's requests for one thing.
pub struct StateScope {
    service: &'static ServiceState,
    principal: Arc<str>,
    route: Option<Arc<str>>,
    method: ByteString,
    subject: ByteString,
}

impl StateScope {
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

/// The state that a request carries, if that is good for it.
fn state_of(http: &HttpContext, method: &ByteString, params: &Object) -> Option<RequestState> {
    let sealed = params.get(REQUEST_STATE)?;
    StateScope::of(http, method, params).open(sealed)
}

/// The node that has the call to which a request returns.
pub fn suspended_at(http: &HttpContext, method: &str, params: &Object) -> Option<NodeId> {
    state_of(http, &method.into(), params)?.node
}

/// Whether a request only brings answers to a call that is under way.
pub fn resumes_suspended(http: &HttpContext, method: &ByteString, params: &Object) -> bool {
    state_of(http, method, params)
        .is_some_and(|state| matches!(state.continuation, Continuation::Suspended(_)))
}
