//! Serves the `tasks/` methods, for the caller's own tasks only.

use std::collections::HashSet;

use futures_util::future::join_all;
use greenroom_actors::Request;
use greenroom_protocol::{Json, Object, uri};

use super::ownership::{self, TASK_ID};
use super::params::required;
use super::{task_location, upstream};
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::forward;
use crate::inbox::Inbox;

const MAX_PAGES: usize = 100;

/// Sends a request about one task to the server that has it.
pub async fn call_task(
    context: &RequestContext,
    trace: &CallTrace,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let asked = required(&request.params, TASK_ID)?;
    let own = uri::unqualify(&asked).map_or(&*asked, |(_, own)| own);
    let claimed = (0..context.route().servers.len()).find(|server| {
        ownership::alias(context, *server, own).is_some_and(|alias| *alias == *asked)
    });
    let server = match claimed {
        Some(server) => (task_location::still_owns(context, server, own).await? != Some(false))
            .then_some(server),
        None => task_location::adopt_task(context, &asked, own).await?,
    };
    let server =
        server.ok_or_else(|| McpError::NoName { kind: "task", name: asked.to_string() })?;
    request.params.set(TASK_ID, Json::of(own));
    upstream::forward(context, trace, server, &request, inbox).await
}

/// Serves `tasks/list`, from the running servers of this node and of all others.
pub async fn list_tasks(
    context: &RequestContext,
    trace: &CallTrace,
    request: Request,
    inbox: &Inbox,
) -> CallResult {
    let view = context.view();
    let lists = |server: &usize| {
        let info = view.catalogs[*server].as_ref().and_then(|catalog| catalog.server_info.as_ref());
        info.is_some_and(|info| info.declares(&["tasks", "list"]))
    };
    let servers: Vec<usize> = (0..view.catalogs.len()).filter(lists).collect();
    if servers.is_empty() {
        return Err(McpError::NoMethod(request.method.into()));
    }
    let peers = context.http.forwarding_peers();
    if peers.has_outage() {
        return Err(McpError::Outage);
    }
    let running = servers.into_iter().filter(|server| {
        let backend = &context.route().servers[*server].backend;
        // The node that asks reaches the session's instance itself.
        backend.is_running()
            && !(context.http.forwarded && backend.scope_of(&context.caller).session().is_some())
    });
    let here = join_all(
        running.map(|server| list_own_tasks(context, trace, server, request.clone(), inbox)),
    );
    let elsewhere = join_all(
        peers
            .all()
            .into_iter()
            .map(|node| forward::list_tasks(node, &context.http, &context.caller, context.era)),
    );
    let (here, elsewhere) = tokio::join!(here, elsewhere);
    let mut seen = HashSet::new();
    let tasks = here.iter().chain(elsewhere.iter().flatten()).flatten();
    let tasks = tasks.filter(|task| seen.insert(task.at(&[TASK_ID]).and_then(|id| id.string())));
    let tasks: Vec<Json> = tasks.cloned().collect();
    Ok(Ok(Object::default().with("tasks", Json::array(&tasks)).to_json()))
}

async fn list_own_tasks(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    mut request: Request,
    inbox: &Inbox,
) -> Vec<Json> {
    let mut tasks = Vec::new();
    request.params.take("cursor");
    for _ in 0..MAX_PAGES {
        let Ok(Ok(page)) = upstream::forward(context, trace, server, &request, inbox).await else {
            break;
        };
        let listed = page.at(&["tasks"]).and_then(|all| all.items()).unwrap_or_default();
        for task in listed.iter().filter_map(Json::object) {
            if let Some(id) = task.string(TASK_ID)
                && let Some(alias) = ownership::alias(context, server, &id)
                && matches!(
                    task_location::still_owns(context, server, &id).await,
                    Ok(Some(true) | None)
                )
            {
                tasks.push(task.with(TASK_ID, Json::of(&alias)).to_json());
            }
        }
        let next = page
            .at(&["nextCursor"])
            .filter(|next| next.is_identifier() && request.params.get("cursor") != Some(next));
        let Some(cursor) = next else { break };
        request.params.set("cursor", cursor);
    }
    tasks
}
