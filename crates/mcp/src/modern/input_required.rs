//! Puts a server's input request to a modern client, as an input-required result, and takes the
//! call up again when the client returns.
//!
//! If the server can go on from a checkpoint, the client carries that and nothing is kept.
//! Otherwise the call stays as a task on its worker, and the client carries the number that it is
//! suspended under.

use greenroom_actors::{InputRequest, Request};
use greenroom_protocol::{Json, Object, capability};

use crate::call::Call;
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::request_state::{Continuation, REQUEST_STATE, StateScope};
use crate::round::Round;

const INPUT_RESPONSES: &str = "inputResponses";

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

/// Turns a legacy server's refusal, until the user has been to some pages, into an input-required
/// result. That sends a modern client there, and it then makes the call again.
pub(super) fn pages_to_visit(
    context: &RequestContext,
    trace: &CallTrace,
    scope: &StateScope,
    error: Json,
) -> CallResult {
    const METHOD: &str = "elicitation/create";
    let pages = error.at(&["data", "elicitations"]).and_then(|all| all.items()).unwrap_or_default();
    let Some(first) = pages.first().and_then(Json::object) else { return Ok(Err(error)) };
    if let Some(missing) = capability::missing(&context.caller.capabilities, METHOD, &first) {
        return Err(McpError::MissingCapability(missing));
    }
    let asks = pages.into_iter().enumerate().map(|(index, params)| {
        let ask = Object::default().with("method", Json::of(METHOD)).with("params", params);
        (format!("page{index}").into(), ask.to_json())
    });
    let continuation = trace.offered_login.take().map_or(Continuation::Pages, Continuation::Login);
    Ok(Ok(input_required(&asks.collect()).with(REQUEST_STATE, scope.seal(continuation)).to_json()))
}

/// Opens the state that a request carries, if any. Returns the round unless it has been refused, or
/// handed to its suspended call.
pub(super) fn enter(
    scope: &StateScope,
    context: &mut RequestContext,
    request: &mut Request,
    round: Round,
) -> Option<Round> {
    let Some(sealed) = request.params.take(REQUEST_STATE).filter(|state| !state.is_null()) else {
        return Some(round);
    };
    let rejected = match scope.open(&sealed).map(|state| state.continuation) {
        Some(Continuation::Checkpoint { server, state }) => match context.route().position(&server)
        {
            None => Some(round),
            position => {
                context.asking_server = position;
                request.params =
                    std::mem::take(&mut request.params).with_some(REQUEST_STATE, state);
                return Some(round);
            }
        },
        Some(continuation @ (Continuation::Pages | Continuation::Login(_))) => {
            if let Continuation::Login(login) = continuation {
                context.resumed_login = Some(login);
            }
            if request.params.take(INPUT_RESPONSES).is_some_and(|answers| declines(&answers)) {
                round.finish_undispatched(context, Err(McpError::Declined));
                return None;
            }
            return Some(round);
        }
        Some(Continuation::Suspended(number)) => {
            let resumption = (round, request.params.object(INPUT_RESPONSES).unwrap_or_default());
            let suspended = context.http.service.clients.suspended.remove(number);
            match suspended {
                Some(call) => call.send(resumption).err().map(|(round, _)| round),
                None => Some(resumption.0),
            }
        }
        None => Some(round),
    };
    if let Some(round) = rejected {
        let why = "requestState is not valid for this request, has been used, or has expired";
        round.finish_undispatched(context, Err(McpError::InvalidParams(why.into())));
    }
    None
}

/// Ends this round with the input request. Returns the next round, if the call is to go on in this
/// task.
pub(super) async fn ask(
    scope: &StateScope,
    input_request: InputRequest,
    call: &mut Call,
    mut round: Round,
) -> Option<Round> {
    if let Some(checkpoint) = input_request.checkpoint {
        let server = call.traced.server().map(|it| it.backend.name().clone()).unwrap_or_default();
        let state = scope.seal(Continuation::Checkpoint {
            server,
            state: checkpoint.get(REQUEST_STATE).cloned(),
        });
        round.finish(&call.traced, Ok(Ok(checkpoint.with(REQUEST_STATE, state).to_json())));
        return None;
    }
    let suspended = &call.traced.context.http.service.clients.suspended;
    let call_timeout = call.traced.server().map(|it| it.spec.timeouts.call).unwrap_or_default();
    let consumer = call.traced.context.http.consumer.clone();
    loop {
        let (number, resumed) = suspended.suspend();
        let state = scope.seal(Continuation::Suspended(number));
        round.finish(
            &call.traced,
            Ok(Ok(input_required(&input_request.asks).with(REQUEST_STATE, state).to_json())),
        );
        let resumed = tokio::select! {
            resumed = tokio::time::timeout(call_timeout, resumed) => resumed.ok(),
            _ = consumer.until_shed() => None,
            never = call.idle() => never,
        };
        suspended.remove(number);
        let (next, answers) = resumed?.ok()?;
        round = next;
        // A client that comes back without an answer is asked again, as the spec has it.
        if input_request.asks.iter().all(|(key, _)| answers.get(key).is_some_and(Json::is_object)) {
            let _ = input_request.reply.send(Ok(answers));
            return Some(round);
        }
    }
}
