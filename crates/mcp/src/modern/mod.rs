//! Adapts the modern protocol era, in which each request stands alone and leaves nothing behind.

mod input_required;
mod listen;
mod validate;

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_access::RequestPermit;
use greenroom_actors::{Event, Logs, Request};
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc};

pub use self::validate::McpHeaders;
use crate::call::{Call, CallStep};
use crate::context::{CallTrace, RequestContext, TracedRequest};
use crate::error::{CallResult, McpError, Reply};
use crate::http_context::HttpContext;
use crate::notification_filter::NotificationFilter;
use crate::outbox::Outbox;
use crate::request_state::StateScope;
use crate::round::Round;
use crate::session::ClientInfo;
use crate::{accounting, dispatch};

impl Round {
    /// Records the request, and gives the client its reply.
    fn finish(self, traced: &TracedRequest, answer: CallResult) {
        accounting::finish(self.guard, &traced.context, &traced.trace, &answer);
        self.outbox.finish(Some(Reply::new(&self.id, answer, self.style)));
    }

    /// Records and answers a request that was not dispatched.
    fn finish_undispatched(self, context: &RequestContext, answer: CallResult) {
        accounting::finish(self.guard, context, &CallTrace::default(), &answer);
        self.outbox.finish(Some(Reply::new(&self.id, answer, self.style)));
    }
}

/// Serves one request. The reply goes into the outbox, and closing that cancels the call.
pub async fn request(
    http: HttpContext,
    mcp_headers: &McpHeaders<'_>,
    id: Json,
    method: ByteString,
    params: Object,
    meta: Object,
    outbox: Arc<Outbox>,
) {
    let (client_info, valid) = match validate::client_info(mcp_headers, &method, &params, &meta) {
        Ok(client_info) => (client_info, Ok(())),
        Err(invalid) => (ClientInfo::unknown(Logs::None), Err(invalid)),
    };
    let (mut request, filter) = NotificationFilter::split(method, params, meta, client_info.logs);
    let (streams, style) = (http.streams, http.error_style(Era::Modern));
    let mut context = RequestContext::new(http, Era::Modern, client_info, None);
    let mut round = Round {
        guard: accounting::begin(&mut context, &id, &mut request),
        id,
        outbox,
        filter,
        streams,
        style,
    };
    if let Err(refusal) = accounting::charge(&mut round.guard, &context).await.and(valid) {
        return round.finish_undispatched(&context, Err(refusal));
    }
    match request.method.as_ref() {
        "server/discover" => {
            round.finish_undispatched(&context, Ok(Ok(Box::pin(discover(&context)).await)))
        }
        "subscriptions/listen" => drop(actix::spawn(listen::listen(context, request, round))),
        method if era::is_legacy_only(method) => {
            round.finish_undispatched(&context, Err(McpError::NoMethod(method.into())))
        }
        _ => {
            let scope = StateScope::of(&context.http, &request.method, &request.params);
            if let Some(round) = input_required::enter(&scope, &mut context, &mut request, round) {
                let service = context.http.service;
                // A worker stops with its last connection, and a suspended call has none.
                match service.admission.is_draining() {
                    true => service.peers.spawn(move || follow(context, request, scope, round)),
                    false => drop(actix::spawn(follow(context, request, scope, round))),
                }
            }
        }
    }
}

async fn discover(context: &RequestContext) -> Json {
    let route_info = dispatch::describe(context).await;
    let mut result = route_info.members.with("supportedVersions", era::supported_versions());
    result.edit(era::META, |meta| meta.set(era::SERVER_INFO, route_info.info));
    era::modernize(&mut result, true);
    result.to_json()
}

/// Runs a call to its end, through as many rounds as its input requests take.
async fn follow(context: RequestContext, request: Request, scope: StateScope, mut round: Round) {
    let method = request.method.clone();
    let mut call = Call::start(TracedRequest::new(context), request);
    let mut missing_capability = None;
    // In a cluster an answer can come by way of another node, so a shutdown waits for it.
    let is_cluster = call.traced.context.http.service.peers.is_cluster();
    let _unfinished =
        round.guard.permit().filter(|_| is_cluster).map(RequestPermit::delay_shutdown);
    loop {
        let step = tokio::select! {
            biased;
            step = call.next() => step,
            () = round.outbox.closed() => CallStep::Done(Err(McpError::Cancelled)),
        };
        match step {
            CallStep::Event(Event::InputRequest(input_request)) => {
                if let Some(missing) =
                    input_request.missing(&call.traced.context.caller.capabilities)
                {
                    // The server may do without. If it fails, the client is told the real cause.
                    missing_capability = Some(missing.clone());
                    input_request.refuse(McpError::MissingCapability(missing).to_json());
                } else if era::may_ask(&method) {
                    let Some(next) =
                        Box::pin(input_required::ask(&scope, input_request, &mut call, round))
                            .await
                    else {
                        return;
                    };
                    round = next;
                }
            }
            CallStep::Event(event) => {
                if round.streams
                    && let Some(message) = round.filter.notification(event)
                {
                    round.outbox.push(message);
                }
            }
            CallStep::Done(answer) => {
                let answer = match (answer, missing_capability) {
                    (Ok(outcome), Some(missing)) if is_failure(&outcome) => {
                        Err(McpError::MissingCapability(missing))
                    }
                    (Ok(Ok(result)), _) => Ok(Ok(modern_result(&method, result))),
                    (Ok(Err(error)), _) => modern_error(&call.traced, &scope, error),
                    (Err(error), _) => Err(error),
                };
                return round.finish(&call.traced, answer);
            }
        }
    }
}

fn is_failure(outcome: &jsonrpc::Outcome) -> bool {
    outcome.as_ref().ok().is_none_or(dispatch::is_tool_error)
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

/// Translates the two legacy errors that have another form in this era.
fn modern_error(traced: &TracedRequest, scope: &StateScope, error: Json) -> CallResult {
    match jsonrpc::error_code(&error) {
        Some(jsonrpc::RESOURCE_NOT_FOUND) => {
            let members = error.object().unwrap_or_default();
            Ok(Err(members.with("code", Json::of(&jsonrpc::INVALID_PARAMS)).to_json()))
        }
        Some(jsonrpc::URL_ELICITATION_REQUIRED) => {
            input_required::pages_to_visit(&traced.context, &traced.trace, scope, error)
        }
        _ => Ok(Err(error)),
    }
}
