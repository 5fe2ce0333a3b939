//! Remembers whose each task and URL elicitation is. They outlive the call that began them, and a
//! shared server cannot tell its clients apart.

use std::sync::Arc;

use greenroom_actors::Event;
use greenroom_protocol::{Json, Object, era, jsonrpc, uri};
use greenroom_storage::Claimant;
use greenroom_util::clock;

use super::task_location::{self, warn_if_unsaved};
use crate::context::RequestContext;
use crate::session::ClaimKind;

const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

const MAX_ELICITATIONS: usize = 100;

/// The member that holds a task's id.
pub const TASK_ID: &str = "taskId";

/// Returns false, cheaply, for a result that certainly names no task.
pub fn may_name_task(result: &Json) -> bool {
    result.mentions(r#""taskId""#)
}

/// Returns true if the result says that a task has begun, in the form of either era.
pub fn begins_task(result: &Json) -> bool {
    let kind = || result.at(&["resultType"])?.string();
    may_name_task(result)
        && (result.at(&["task", TASK_ID]).is_some() || kind().is_some_and(|kind| kind == "task"))
}

fn claimants(context: &RequestContext, server: usize, id: &str) -> Vec<Claimant> {
    context.http.service.claims.tasks.claimants(context.server_name(server), id, clock::now())
}

/// Returns the id by which the caller knows a task, if the task is the caller's.
pub fn alias(context: &RequestContext, server: usize, id: &str) -> Option<Arc<str>> {
    let mut claimants = claimants(context, server, id).into_iter();
    claimants.find(|it| it.principal == context.caller.principal).map(|it| it.alias)
}

fn claim_elicitation(context: &RequestContext, server: usize, params: &Object) {
    let Some(id) = params.string("elicitationId") else { return };
    let (by, sole) = (task_location::claimant(context, id[..].into()), context.is_shared(server));
    if task_location::is_cluster_wide(context, server) {
        task_location::claim_event(context, ClaimKind::Elicitation, server, &id, by.clone(), sole)
            .publish(context.http.service.peers, None);
    }
    task_location::save_claim(
        context.http.service,
        ClaimKind::Elicitation,
        context.server_name(server),
        &id,
        by,
        sole,
    );
}

/// Has a task's notifications go to the session that last asked after it.
fn follow_task(context: &RequestContext, server: usize, id: &str, by: Claimant) {
    let moves = |it: &Claimant| it.principal == by.principal && *it != by;
    if task_location::is_cluster_wide(context, server)
        && claimants(context, server, id).iter().any(moves)
    {
        task_location::claim_event(context, ClaimKind::Task, server, id, by.clone(), false)
            .publish(context.http.service.peers, None);
    }
    warn_if_unsaved(context.http.service.claims.tasks.move_to(context.server_name(server), id, by));
}

/// Makes a task that the result begins the caller's, under an id that no other of the caller's
/// tasks has. A result that describes a task gets that id too.
pub async fn claim_task(
    context: &RequestContext,
    server: usize,
    method: &str,
    result: Json,
) -> Json {
    let Some(mut outer) = result.object() else { return result };
    let nested = outer.object("task");
    let describes = method.starts_with("tasks/");
    let flat = describes || outer.string("resultType").is_some_and(|kind| kind == "task");
    let Some(id) = nested.as_ref().or(flat.then_some(&outer)).and_then(|task| task.string(TASK_ID))
    else {
        return result;
    };
    let mut alias = alias(context, server, &id).unwrap_or_else(|| {
        let taken =
            (0..context.route().servers.len()).any(|other| alias(context, other, &id).is_some());
        if taken { uri::qualify(context.server_name(server), &id).into() } else { id[..].into() }
    });
    if describes {
        follow_task(context, server, &id, task_location::claimant(context, alias.clone()));
    } else {
        let claim = |alias: &Arc<str>| {
            let (by, sole) =
                (task_location::claimant(context, alias.clone()), context.is_shared(server));
            task_location::save_claim(
                context.http.service,
                ClaimKind::Task,
                context.server_name(server),
                &id,
                by,
                sole,
            );
        };
        // The claim comes before any wait for Redis, since the task's events may come at once.
        claim(&alias);
        let registered = task_location::register_task(context, server, &id, alias.clone()).await;
        if registered != alias {
            alias = registered;
            claim(&alias);
        }
    }
    if *alias == *id {
        return result;
    }
    match nested {
        Some(task) => outer.set("task", task.with(TASK_ID, Json::of(&alias)).to_json()),
        None => outer.set(TASK_ID, Json::of(&alias)),
    }
    outer.to_json()
}

/// Makes the elicitations in an error the caller's. A server may refuse a call until the user has
/// been to some pages, and say later that they have.
pub fn claim_elicitations(context: &RequestContext, server: usize, error: Json) -> Json {
    if jsonrpc::error_code(&error) == Some(jsonrpc::URL_ELICITATION_REQUIRED) {
        let elicitations =
            error.at(&["data", "elicitations"]).and_then(|all| all.items()).unwrap_or_default();
        for params in elicitations.iter().take(MAX_ELICITATIONS).filter_map(Json::object) {
            claim_elicitation(context, server, &params);
        }
    }
    error
}

/// Returns false for an event that says it belongs to another user's task. It makes the
/// elicitations in any other event the caller's.
pub fn accepts_event(context: &RequestContext, server: usize, event: &Event) -> bool {
    let related = |params: &Object| params.get(era::META)?.at(&[RELATED_TASK, TASK_ID])?.string();
    if event
        .params()
        .iter()
        .filter_map(related)
        .any(|id| task_location::is_owned_by_another(context, server, &id))
    {
        return false;
    }
    if let Event::InputRequest(input_request) = event {
        for (.., params) in
            input_request.parts().filter(|(_, method, _)| method == "elicitation/create")
        {
            claim_elicitation(context, server, &params);
        }
    }
    true
}
