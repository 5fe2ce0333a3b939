//! Puts a server's question to a modern client, as an input-required result, and takes the call up
//! again when the client returns.
//!
//! If the server can go on from a checkpoint, the client carries that and nothing is kept. Otherwise
//! the call stays as a task on its worker, and the client carries the number that it is parked under.

use std::collections::HashMap;
use std::sync::Arc;

use bytestring::ByteString;
use greenroom_actors::{InputRequest, Request};
use greenroom_cluster::NodeId;
use greenroom_protocol::{Json, Object, capability, mirror};
use greenroom_util::clock;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Leg;
use crate::builtin::wrapped_name;
use crate::call::Call;
use crate::error::McpError;
use crate::road::{Answer, Detour, Trip};
use crate::service::McpService;
use crate::visit::Visit;

const STATE: &str = "requestState";
const ANSWERS: &str = "inputResponses";
const LIFETIME_SECONDS: u64 = 3600;
const MAX_PARKED: usize = 10_000;

/// The request that comes back, with its `inputResponses`.
type Return = (Leg, Object);

#[derive(Default)]
pub struct Parked(Mutex<HashMap<u128, oneshot::Sender<Return>>>);

#[derive(Serialize, Deserialize)]
struct State {
    expires: u64,
    carries: Carried,
    /// Where the call is parked, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<NodeId>,
}

#[derive(Serialize, Deserialize)]
enum Carried {
    /// The server that asked, and its own `requestState`.
    Checkpoint {
        server: Arc<str>,
        state: Option<Json>,
    },
    Parked(u128),
    /// The questions were ours, made by [`pages_to_visit`].
    Pages,
    /// So was this one, and its page is our own.
    Login(Detour),
}

/// What a state is good for: one user's requests for one thing.
pub struct Binding {
    gateway: &'static McpService,
    principal: Arc<str>,
    route: Option<Arc<str>>,
    method: ByteString,
    subject: ByteString,
}

fn input_required(asks: &Object) -> Object {
    Object::default()
        .with("resultType", Json::of("input_required"))
        .with("inputRequests", asks.to_json())
}

fn declines(answers: &Json) -> bool {
    answers.object().unwrap_or_default().iter().any(|(_, answer)| {
        let action = answer.at(&["action"]).and_then(|action| action.string());
        matches!(action.as_deref(), Some("decline" | "cancel"))
    })
}

/// The state that a request carries, if that is good for it.
fn state_of(visit: &Visit, method: &ByteString, params: &Object) -> Option<State> {
    let sealed = params.get(STATE)?;
    Binding::of(visit, method, params).open(sealed)
}

/// The node that has the call to which a request returns.
pub fn parked_at(visit: &Visit, method: &str, params: &Object) -> Option<NodeId> {
    state_of(visit, &method.into(), params)?.node
}

/// Whether a request only brings answers to a call that is under way.
pub fn resumes_parked(visit: &Visit, method: &ByteString, params: &Object) -> bool {
    state_of(visit, method, params).is_some_and(|state| matches!(state.carries, Carried::Parked(_)))
}

impl Binding {
    pub(super) fn of(visit: &Visit, method: &ByteString, params: &Object) -> Self {
        Self {
            gateway: visit.gateway,
            principal: visit.principal().id().clone(),
            route: visit.route.name.clone(),
            method: method.clone(),
            subject: wrapped_name(&visit.route, params)
                .or_else(|| mirror::subject(method, params))
                .unwrap_or_default(),
        }
    }

    fn open(&self, sealed: &Json) -> Option<State> {
        let state: State = self.gateway.sealer.open(&self.parts(), sealed.string()?.as_bytes())?;
        (state.expires > clock::now()).then_some(state)
    }

    fn parts(&self) -> [&str; 5] {
        [
            "request state",
            &self.principal,
            self.route.as_deref().unwrap_or_default(),
            &self.method,
            &self.subject,
        ]
    }

    fn seal(&self, carries: Carried) -> Json {
        let cluster = self.gateway.cluster.filter(|_| matches!(carries, Carried::Parked(_)));
        let node = cluster.map(|cluster| cluster.id.clone());
        let state = State { expires: clock::now() + LIFETIME_SECONDS, carries, node };
        Json::of(&self.gateway.sealer.seal(&self.parts(), &state))
    }

    /// Opens the state that a request carries, if any. Gives the leg back unless it has been refused or
    /// handed to its parked call.
    pub(super) fn enter(&self, trip: &Trip, request: &mut Request, leg: Leg) -> Option<Leg> {
        let Some(sealed) = request.params.take(STATE).filter(|state| !state.is_null()) else {
            return Some(leg);
        };
        let stranded = match self.open(&sealed).map(|state| state.carries) {
            Some(Carried::Checkpoint { server, state }) => match trip.route().position(&server) {
                None => Some(leg),
                asker => {
                    trip.journey.borrow_mut().asker = asker;
                    request.params = std::mem::take(&mut request.params).with_some(STATE, state);
                    return Some(leg);
                }
            },
            Some(carried @ (Carried::Pages | Carried::Login(_))) => {
                if let Carried::Login(detour) = carried {
                    trip.journey.borrow_mut().detour = Some(detour);
                }
                if request.params.take(ANSWERS).is_some_and(|answers| declines(&answers)) {
                    leg.finish(trip, Err(McpError::Declined));
                    return None;
                }
                return Some(leg);
            }
            Some(Carried::Parked(number)) => {
                let back = (leg, request.params.object(ANSWERS).unwrap_or_default());
                let parked = self.gateway.clients.parked.0.lock().remove(&number);
                match parked {
                    Some(call) => call.send(back).err().map(|(leg, _)| leg),
                    None => Some(back.0),
                }
            }
            None => Some(leg),
        };
        if let Some(leg) = stranded {
            let why = "requestState is not valid for this request, has been used, or has expired";
            leg.finish(trip, Err(McpError::InvalidParams(why.into())));
        }
        None
    }

    /// Ends this leg with the question. Returns the next leg, if the call is to go on in this task.
    pub(super) async fn ask(
        &self,
        question: InputRequest,
        call: &mut Call,
        mut leg: Leg,
    ) -> Option<Leg> {
        if let Some(checkpoint) = question.checkpoint {
            let server = call.trip.server_name().unwrap_or_default();
            let state =
                self.seal(Carried::Checkpoint { server, state: checkpoint.get(STATE).cloned() });
            leg.finish(&call.trip, Ok(Ok(checkpoint.with(STATE, state).to_json())));
            return None;
        }
        let parked = &self.gateway.clients.parked.0;
        let patience = call.trip.call_timeout();
        loop {
            let (number, (back, returned)) =
                (u128::from_be_bytes(greenroom_util::random()), oneshot::channel());
            if parked.lock().len() >= MAX_PARKED {
                leg.finish(&call.trip, Err(McpError::Overloaded("too many calls await an answer")));
                return None;
            }
            parked.lock().insert(number, back);
            let state = self.seal(Carried::Parked(number));
            leg.finish(
                &call.trip,
                Ok(Ok(input_required(&question.asks).with(STATE, state).to_json())),
            );
            let returned = tokio::select! {
                returned = tokio::time::timeout(patience, returned) => returned,
                never = call.idle() => never,
            };
            parked.lock().remove(&number);
            let (next, answers) = returned.ok()?.ok()?;
            leg = next;
            // A client that comes back without an answer is asked again, as the spec has it.
            if question.asks.iter().all(|(key, _)| answers.get(key).is_some_and(Json::is_object)) {
                let _ = question.reply.send(Ok(answers));
                return Some(leg);
            }
        }
    }
}

/// A legacy server has refused the call until the user has been to some pages. A modern client is
/// sent there by an input-required result, and then makes the call again.
pub(super) fn pages_to_visit(trip: &Trip, binding: &Binding, error: Json) -> Answer {
    const METHOD: &str = "elicitation/create";
    let pages = error.at(&["data", "elicitations"]).and_then(|all| all.items()).unwrap_or_default();
    let Some(first) = pages.first().and_then(Json::object) else { return Ok(Err(error)) };
    if let Some(missing) = capability::missing(&trip.caller.capabilities, METHOD, &first) {
        return Err(McpError::MissingCapability(missing));
    }
    let asks = pages.into_iter().enumerate().map(|(index, params)| {
        let ask = Object::default().with("method", Json::of(METHOD)).with("params", params);
        (format!("page{index}").into(), ask.to_json())
    });
    let carried = trip.journey.borrow_mut().detour.take().map_or(Carried::Pages, Carried::Login);
    Ok(Ok(input_required(&asks.collect()).with(STATE, binding.seal(carried)).to_json()))
}
