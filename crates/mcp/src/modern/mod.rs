//! The edge for modern clients. Each request stands alone, and leaves nothing behind.

mod listen;
mod questions;
mod validate;

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_actors::{Event, Logs, Request};
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};

pub use self::listen::Listeners;
use self::questions::Binding;
pub use self::questions::{Parked, parked_at, resumes_parked};
pub use self::validate::Mirrors;
use super::call::{Call, Ears, Step};
use super::error::{Manner, McpError, Reply};
use super::outbox::Outbox;
use super::receipt::Receipt;
use super::road::{self, Answer, Profile, Trip};
use super::visit::Visit;

/// One request of a call. A call that asks questions has several, and moves from each to the next.
struct Leg {
    id: Json,
    outbox: Arc<Outbox>,
    ears: Ears,
    streams: bool,
    manner: Manner,
    receipt: Receipt,
}

impl Leg {
    fn finish(self, trip: &Trip, answer: Answer) {
        self.receipt.close(trip, &answer);
        self.outbox.finish(Some(Reply::new(&self.id, answer, self.manner)));
    }
}

/// The reply goes into the outbox. Closing that cancels the call.
pub async fn request(
    visit: Visit,
    mirrors: &Mirrors<'_>,
    id: Json,
    method: ByteString,
    params: Object,
    meta: Object,
    outbox: Arc<Outbox>,
) {
    let (profile, valid) = match validate::profile(mirrors, &method, &params, &meta) {
        Ok(profile) => (profile, Ok(())),
        Err(invalid) => (Profile::blank(Logs::None), Err(invalid)),
    };
    let (mut request, ears) = Ears::split(method, params, meta, profile.logs);
    let (streams, manner) = (visit.streams, visit.manner(Era::Modern));
    let trip = Trip::new(visit, Era::Modern, profile, None);
    let mut leg =
        Leg { receipt: Receipt::open(&trip, &id, &mut request), id, outbox, ears, streams, manner };
    if let Err(refusal) = leg.receipt.charge(&trip).await.and(valid) {
        return leg.finish(&trip, Err(refusal));
    }
    match request.method.as_ref() {
        "server/discover" => leg.finish(&trip, Ok(Ok(Box::pin(discover(&trip)).await))),
        "subscriptions/listen" => drop(actix::spawn(listen::listen(trip, request, leg))),
        method if era::is_legacy_only(method) => {
            leg.finish(&trip, Err(McpError::NoMethod(method.into())))
        }
        _ => {
            let binding = Binding::of(&trip.visit, &request.method, &request.params);
            if let Some(leg) = binding.enter(&trip, &mut request, leg) {
                let gateway = trip.visit.gateway;
                // A worker stops with its last connection, and a parked call has none.
                match gateway.cluster.filter(|_| gateway.admission.is_draining()) {
                    Some(cluster) => cluster.run(move || follow(trip, request, binding, leg)),
                    None => drop(actix::spawn(follow(trip, request, binding, leg))),
                }
            }
        }
    }
}

async fn discover(trip: &Trip) -> Json {
    let greeting = trip.greeting().await;
    let mut result = greeting.members.with("supportedVersions", era::supported_versions());
    result.edit(era::META, |meta| meta.set(era::SERVER_INFO, greeting.info));
    era::modernize(&mut result, true);
    result.to_json()
}

async fn follow(trip: Trip, request: Request, binding: Binding, mut leg: Leg) {
    let method = request.method.clone();
    let mut call = Call::start(trip.into(), request);
    let mut lacking = None;
    // In a cluster an answer can come by way of another node, so a shutdown waits for it.
    let _unfinished = call.trip.visit.gateway.cluster.and_then(|_| leg.receipt.ticket());
    loop {
        let step = tokio::select! {
            biased;
            step = call.next() => step,
            () = leg.outbox.closed() => Step::Done(Err(McpError::Cancelled)),
        };
        match step {
            Step::Event(Event::InputRequest(question)) => {
                if let Some(missing) = question.missing(&call.trip.caller.capabilities) {
                    // The server may do without. If it fails, the client is told the real cause.
                    lacking = Some(missing.clone());
                    question.refuse(McpError::MissingCapability(missing).to_json());
                } else if era::may_ask(&method) {
                    let Some(next) = Box::pin(binding.ask(question, &mut call, leg)).await else {
                        return;
                    };
                    leg = next;
                }
            }
            Step::Event(event) => {
                if leg.streams
                    && let Some(message) = leg.ears.notification(event)
                {
                    leg.outbox.push(message);
                }
            }
            Step::Done(answer) => {
                let answer = match (answer, lacking) {
                    (Ok(outcome), Some(missing)) if is_failure(&outcome) => {
                        Err(McpError::MissingCapability(missing))
                    }
                    (Ok(Ok(result)), _) => Ok(Ok(modern_result(&method, result))),
                    (Ok(Err(error)), _) => modern_error(&call.trip, &binding, error),
                    (Err(error), _) => Err(error),
                };
                return leg.finish(&call.trip, answer);
            }
        }
    }
}

fn is_failure(outcome: &jsonrpc::Outcome) -> bool {
    outcome.as_ref().ok().is_none_or(road::is_tool_error)
}

fn modern_result(method: &str, result: Json) -> Json {
    // Lists come ready for their era.
    if Kind::listed_by(method).is_some() {
        return result;
    }
    let Some(mut members) = result.object() else { return result };
    let cacheable = method == "resources/read";
    if members.get("resultType").is_some() && !cacheable {
        return result;
    }
    era::modernize(&mut members, cacheable);
    if cacheable {
        // Whatever the server thinks, here it is behind a key.
        members.set("cacheScope", Json::of("private"));
    }
    members.to_json()
}

/// Two legacy errors have another form in this era.
fn modern_error(trip: &Trip, binding: &Binding, error: Json) -> Answer {
    match jsonrpc::error_code(&error) {
        Some(jsonrpc::RESOURCE_NOT_FOUND) => {
            let members = error.object().unwrap_or_default();
            Ok(Err(members.with("code", Json::of(&jsonrpc::INVALID_PARAMS)).to_json()))
        }
        Some(jsonrpc::URL_ELICITATION_REQUIRED) => questions::pages_to_visit(trip, binding, error),
        _ => Ok(Err(error)),
    }
}
