//! Takes a call past the hooks that match it, on its way to its server and back.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_config::{Hook, Phase};
use greenroom_protocol::{Json, Object, era, mirror};
use greenroom_telemetry as telemetry;
use serde_json::json;

use super::ambiguity::{CaseError, check_case, repeats_a_key};
use super::hook_client::{self, HookDecision};
use super::results::failure;
use super::{ownership, upstream};
use crate::context::{CallTrace, HookDenial, RequestContext};
use crate::error::{CallResult, McpError};
use crate::inbox::Inbox;

/// Returns the caller's hooks that apply to this tool.
pub fn matching<'a>(
    context: &'a RequestContext,
    server: usize,
    tool: &str,
) -> impl Iterator<Item = &'a Hook> {
    let all = context.http.principal().policy.rules.hooks.iter();
    all.filter(move |hook| hook.tools.matches(context.server_name(server), tool))
}

/// Calls a tool, and lets its hooks check the arguments before and the result after.
pub async fn call_with_hooks(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    tool: &ByteString,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    trace.server.set(Some(server));
    let spec = &context.route().servers[server].spec;
    let hooks = |phase| matching(context, server, tool).filter(move |hook| hook.phase == phase);
    // Look-alikes of the key go with it, so the server reads no arguments that the hooks did not.
    let given = request.params.take("arguments").filter(|it| !it.is_null());
    let not_an_object = || McpError::InvalidParams("`arguments` must be an object".into());
    let mut arguments = given.unwrap_or(Json::EMPTY).object().ok_or_else(not_an_object)?;
    // Fixed values are put in last, so no hook can undo them or quote them to the caller.
    let fixed = spec.curation.overrides.get(&tool[..]).into_iter();
    fixed.flat_map(|it| it.arguments.iter()).for_each(|(name, _)| drop(arguments.take(name)));
    let mut arguments = check_unambiguous(context, server, tool, &arguments)?;

    for hook in hooks(Phase::Before) {
        let message = hook_request(context, hook, server, tool, &arguments);
        match consult(context, trace, hook, &message, spec.sizes.request).await {
            Ok(HookDecision::Arguments(new)) => arguments = new,
            Ok(_) => {}
            Err(denial) => return Ok(Ok(denial)),
        }
    }
    request.params.set("arguments", arguments.clone());
    spec.curation.fix_arguments(tool, &mut request.params);
    let may_be_task = hooks(Phase::After).next().is_none();
    let outcome = forward_checked(context, trace, server, request, may_be_task, inbox).await?;

    let mut outcome = context.fit_to_era(server, tool, outcome);
    let (Ok(answer) | Err(answer)) = &outcome;
    if let Some(hook) = hooks(Phase::After).next()
        && repeats_a_key(answer)
    {
        return Ok(Ok(deny(trace, hook, "hook_error", Some("it repeats a key".into()))));
    }
    for hook in hooks(Phase::After) {
        let message = match outcome.clone() {
            Ok(result) => {
                hook_request(context, hook, server, tool, &arguments).with("result", result)
            }
            Err(error) => {
                hook_request(context, hook, server, tool, &arguments).with("error", error)
            }
        };
        match consult(context, trace, hook, &message, spec.sizes.result).await {
            Ok(HookDecision::Outcome(new)) => outcome = new,
            Ok(_) => {}
            Err(denial) => return Ok(Ok(denial)),
        }
    }
    Ok(outcome)
}

/// Refuses arguments that the server might not read as a hook does, whatever `onError` says.
fn check_unambiguous(
    context: &RequestContext,
    server: usize,
    tool: &ByteString,
    arguments: &Object,
) -> Result<Json, McpError> {
    let whole = arguments.to_json();
    if repeats_a_key(&whole) {
        return Err(McpError::InvalidParams("an object in `arguments` repeats a key".into()));
    }
    let tool = context.tool(server, tool);
    match tool.map_or(Ok(()), |tool| check_case(whole.clone(), &tool.definition)) {
        Err(CaseError::Parameter(name)) => Err(McpError::InvalidParams(format!(
            "`arguments` has `{}` in another case",
            telemetry::excerpt(&name)
        ))),
        Err(CaseError::TooComplex) => {
            Err(McpError::InvalidParams("`arguments` is nested too deeply to be checked".into()))
        }
        Ok(()) => Ok(whole),
    }
}

/// Sends a call whose arguments the hooks have passed. The result of a task would be fetched past
/// the hooks. So where that matters none is asked for, and one that the server begins anyway never
/// becomes the caller's.
async fn forward_checked(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    mut request: Request,
    may_be_task: bool,
    inbox: &Inbox,
) -> CallResult {
    let mut caller = context.caller.clone();
    // These headers repeat the original arguments. The server's are made from those that it gets.
    caller.headers.retain(|(name, _)| !name.as_str().starts_with(mirror::PARAM_PREFIX));
    if !may_be_task {
        request.params.take("task");
        let mut capabilities = caller.capabilities.object().unwrap_or_default();
        era::drop_tasks_extension(&mut capabilities);
        caller.capabilities = capabilities.to_json();
    }
    Ok(match upstream::send(context, trace, server, &caller, &request, inbox).await? {
        Ok(result) if ownership::begins_task(&result) => Ok(match may_be_task {
            true => ownership::claim_task(context, server, &request.method, result).await,
            false => failure("The server began a task, which this tool may not do here."),
        }),
        outcome => outcome,
    })
}

fn hook_request(
    context: &RequestContext,
    hook: &Hook,
    server: usize,
    tool: &str,
    arguments: &Json,
) -> Object {
    let account = &context.http.principal().account;
    let caller = json!({
        "id": account.principal,
        "user": greenroom_config::principal_id::subject(&account.principal),
        "group": account.group,
    });
    Object::default()
        .with("phase", Json::of(&hook.phase))
        .with("requestId", Json::of(&context.http.id))
        .with("caller", Json::of(&caller))
        .with("server", Json::of(context.server_name(server)))
        .with("tool", Json::of(tool))
        .with("arguments", arguments.clone())
}

/// Asks one hook. The error is the result that the model gets in place of the tool's.
async fn consult(
    context: &RequestContext,
    trace: &CallTrace,
    hook: &Hook,
    message: &Object,
    limit: usize,
) -> Result<HookDecision, Json> {
    let (reason, cause) = match hook_client::ask(hook, message, limit).await {
        Ok(HookDecision::Deny(cause)) => ("hook", cause),
        Ok(parse_decision) => return Ok(parse_decision),
        Err(error) => {
            if telemetry::may_log_failure(context.http.principal().id()) {
                let (id, number) = (&context.http.id, hook.number);
                tracing::warn!(request_id = %id, "hook {number} failed: {error}");
            }
            if hook.allows_on_error {
                return Ok(HookDecision::Allow);
            }
            ("hook_error", Some("it could not be checked".into()))
        }
    };
    Err(deny(trace, hook, reason, cause))
}

fn deny(trace: &CallTrace, hook: &Hook, reason: &'static str, cause: Option<String>) -> Json {
    trace.denial.set(Some(HookDenial { reason, hook: hook.number }));
    // A model that took a withheld result for a failure would do the deed again.
    let what = match hook.phase {
        Phase::Before => "The call was denied",
        Phase::After => "The tool ran, but its result was withheld",
    };
    failure(&cause.map_or(format!("{what}."), |cause| format!("{what}: {cause}")))
}
