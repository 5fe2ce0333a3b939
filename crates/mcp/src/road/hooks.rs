//! Takes a call past the hooks that match it, on its way to its server and back.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_config::{Hook, Phase};
use greenroom_protocol::{Json, Object, era, mirror};
use greenroom_telemetry as telemetry;
use serde_json::json;

use super::{Answer, Trip, failure, tasks};
use crate::ambiguity::{Miscased, check_case, repeats_a_key};
use crate::call::Inbox;
use crate::error::McpError;
use crate::hook::{self, Verdict};

/// What the record of a call says of a denial. The hook's own reason may quote the call, so it is not kept.
#[derive(Clone, Copy)]
pub struct Veto {
    pub reason: &'static str,
    pub hook: usize,
}

impl Trip {
    pub(super) fn hooks(&self, server: usize, tool: &str) -> impl Iterator<Item = &Hook> {
        let all = self.visit.principal().policy.rules.hooks.iter();
        all.filter(move |hook| hook.tools.matches(self.name(server), tool))
    }

    pub(super) async fn call_hooked(
        &self,
        server: usize,
        tool: &ByteString,
        mut request: Request,
        inbox: &Inbox,
    ) -> Answer {
        self.journey.borrow_mut().server = Some(server);
        let spec = &self.route().servers[server].spec;
        let hooks = |phase| self.hooks(server, tool).filter(move |hook| hook.phase == phase);
        // Look-alikes of the key go with it, so the server reads no arguments that the hooks did not.
        let given = request.params.take("arguments").filter(|it| !it.is_null());
        let not_an_object = || McpError::InvalidParams("`arguments` must be an object".into());
        let mut arguments = given.unwrap_or(Json::EMPTY).object().ok_or_else(not_an_object)?;
        // Fixed values are put in last, so no hook can undo them or quote them to the caller.
        let fixed = spec.curation.overrides.get(&tool[..]).into_iter();
        fixed.flat_map(|it| it.arguments.iter()).for_each(|(name, _)| drop(arguments.take(name)));
        let mut arguments = self.unambiguous(server, tool, &arguments)?;

        for hook in hooks(Phase::Before) {
            let message = self.message(hook, server, tool, &arguments);
            match self.consult(hook, &message, spec.sizes.request).await {
                Ok(Verdict::Arguments(new)) => arguments = new,
                Ok(_) => {}
                Err(denial) => return Ok(Ok(denial)),
            }
        }
        request.params.set("arguments", arguments.clone());
        spec.curation.fix_arguments(tool, &mut request.params);
        let may_be_task = hooks(Phase::After).next().is_none();
        let outcome = self.forward_checked(server, request, may_be_task, inbox).await?;

        let mut outcome = self.fit_to_era(server, tool, outcome);
        let (Ok(answer) | Err(answer)) = &outcome;
        if let Some(hook) = hooks(Phase::After).next()
            && repeats_a_key(answer)
        {
            return Ok(Ok(self.veto(hook, "hook_error", Some("it repeats a key".into()))));
        }
        for hook in hooks(Phase::After) {
            let message = match outcome.clone() {
                Ok(result) => self.message(hook, server, tool, &arguments).with("result", result),
                Err(error) => self.message(hook, server, tool, &arguments).with("error", error),
            };
            match self.consult(hook, &message, spec.sizes.result).await {
                Ok(Verdict::Outcome(new)) => outcome = new,
                Ok(_) => {}
                Err(denial) => return Ok(Ok(denial)),
            }
        }
        Ok(outcome)
    }

    /// Refuses arguments that the server might not read as a hook does, whatever `onError` says.
    fn unambiguous(
        &self,
        server: usize,
        tool: &ByteString,
        arguments: &Object,
    ) -> Result<Json, McpError> {
        let whole = arguments.to_json();
        if repeats_a_key(&whole) {
            return Err(McpError::InvalidParams("an object in `arguments` repeats a key".into()));
        }
        let tool = self.tool(server, tool);
        match tool.map_or(Ok(()), |tool| check_case(whole.clone(), &tool.definition)) {
            Err(Miscased::Parameter(name)) => Err(McpError::InvalidParams(format!(
                "`arguments` has `{}` in another case",
                telemetry::excerpt(&name)
            ))),
            Err(Miscased::TooIntricate) => Err(McpError::InvalidParams(
                "`arguments` is nested too deeply to be checked".into(),
            )),
            Ok(()) => Ok(whole),
        }
    }

    /// The result of a task would be fetched past the hooks. So where that matters none is asked for,
    /// and one that the server begins anyway never becomes the caller's.
    async fn forward_checked(
        &self,
        server: usize,
        mut request: Request,
        may_be_task: bool,
        inbox: &Inbox,
    ) -> Answer {
        let mut caller = self.caller.clone();
        // These repeat the arguments as they were. The server's are made anew from those that it gets.
        caller.headers.retain(|(name, _)| !name.as_str().starts_with(mirror::PARAM_PREFIX));
        if !may_be_task {
            request.params.take("task");
            let mut capabilities = caller.capabilities.object().unwrap_or_default();
            era::drop_tasks_extension(&mut capabilities);
            caller.capabilities = capabilities.to_json();
        }
        Ok(match self.send(server, &caller, &request, inbox).await? {
            Ok(result) if tasks::begins_one(&result) => Ok(match may_be_task {
                true => self.claim_task(server, &request.method, result).await,
                false => failure("The server began a task, which this tool may not do here."),
            }),
            outcome => outcome,
        })
    }

    fn message(&self, hook: &Hook, server: usize, tool: &str, arguments: &Json) -> Object {
        let account = &self.visit.principal().account;
        let caller = json!({
            "id": account.principal,
            "user": greenroom_config::principal_id::subject(&account.principal),
            "group": account.group,
        });
        Object::default()
            .with("phase", Json::of(&hook.phase))
            .with("requestId", Json::of(&self.visit.id))
            .with("caller", Json::of(&caller))
            .with("server", Json::of(self.name(server)))
            .with("tool", Json::of(tool))
            .with("arguments", arguments.clone())
    }

    /// The error is the result that the model gets in place of the tool's.
    async fn consult(&self, hook: &Hook, message: &Object, limit: usize) -> Result<Verdict, Json> {
        let (reason, cause) = match hook::ask(hook, message, limit).await {
            Ok(Verdict::Deny(cause)) => ("hook", cause),
            Ok(verdict) => return Ok(verdict),
            Err(error) => {
                if telemetry::may_log_failure() {
                    let (id, number) = (&self.visit.id, hook.number);
                    tracing::warn!(request_id = %id, "hook {number} failed: {error}");
                }
                if hook.allows_on_error {
                    return Ok(Verdict::Allow);
                }
                ("hook_error", Some("it could not be checked".into()))
            }
        };
        Err(self.veto(hook, reason, cause))
    }

    fn veto(&self, hook: &Hook, reason: &'static str, cause: Option<String>) -> Json {
        self.journey.borrow_mut().veto = Some(Veto { reason, hook: hook.number });
        // A model that took a withheld result for a failure would do the deed again.
        let what = match hook.phase {
            Phase::Before => "The call was denied",
            Phase::After => "The tool ran, but its result was withheld",
        };
        failure(&cause.map_or(format!("{what}."), |cause| format!("{what}: {cause}")))
    }
}
