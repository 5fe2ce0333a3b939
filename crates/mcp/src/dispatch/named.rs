//! Serves the requests that name a tool or a prompt.

use greenroom_actors::Request;
use greenroom_protocol::Json;
use greenroom_protocol::listing::Kind;

use super::names::{self, Target, unknown_name};
use super::params::required;
use super::results::failure;
use super::{login, resource_links, tool, tool_search, transfer, upstream};
use crate::builtin::{Builtin, wrapper};
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::inbox::Inbox;

/// Calls one of the gateway's own tools. The request has been charged, and dropping the future cancels the call.
async fn call_builtin(
    context: &RequestContext,
    trace: &CallTrace,
    tool: Builtin,
    request: Request,
    inbox: &Inbox,
) -> CallResult {
    trace.subject.replace(Some((tool.name(), true)));
    let outcome = match tool {
        Builtin::Transfer => transfer::call(context, &request, inbox).await.map(|it| Json::of(&it)),
        Builtin::Search => tool_search::call(context, &request).await,
        Builtin::Call { .. } => return call_wrapped(context, trace, request, inbox).await,
    };
    Ok(Ok(outcome.unwrap_or_else(|cause| failure(&cause))))
}

/// Runs the call inside a `call_tool`, and suggests other names if there is no such tool.
async fn call_wrapped(
    context: &RequestContext,
    trace: &CallTrace,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let (name, arguments) = match wrapper::inner_call(&request.params) {
        Ok(inner) => inner,
        Err(cause) => return Ok(Ok(failure(cause))),
    };
    request.params.set("name", Json::of(&name));
    request.params.set("arguments", arguments);
    trace.wrapped.set(true);
    trace.subject.replace(Some((name.clone(), false)));
    match Box::pin(call_by_name(context, trace, Kind::Tools, request, inbox)).await {
        Err(error @ McpError::NoName { .. }) => {
            let (view, route) =
                (tool_search::indexed_view(context).await, context.http.route.clone());
            let suggest = move || {
                let near = view.index(&route).suggest(&name);
                let others = near.into_iter().filter(|other| **other != name);
                others.map(|other| &other[..]).collect::<Vec<&str>>().join(", ")
            };
            let near = tokio::task::spawn_blocking(suggest).await.unwrap_or_default();
            let hint = if near.is_empty() { near } else { format!(" Did you mean: {near}?") };
            Ok(Ok(failure(&format!("{error}.{hint} search_tools finds tools by what they do."))))
        }
        answer => answer,
    }
}

/// Serves `tools/call` or `prompts/get`.
pub async fn call_by_name(
    context: &RequestContext,
    trace: &CallTrace,
    kind: Kind,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let (server, own) =
        match names::resolve(context, trace, kind, &required(&request.params, "name")?).await? {
            Target::Entry { server, own, listed } => {
                trace.subject.replace(Some((own.clone(), listed)));
                (server, own)
            }
            Target::Connect(server) => return Box::pin(connect(context, trace, server)).await,
            Target::Login(server) => {
                return Box::pin(login::call_login_tool(context, trace, server, request)).await;
            }
            Target::Builtin(tool) => {
                return Box::pin(call_builtin(context, trace, tool, request, inbox)).await;
            }
        };
    if kind == Kind::Tools {
        return tool::call_tool(context, trace, server, &own, request, inbox).await;
    }
    request.params.set("name", Json::of(&own));
    Box::pin(upstream::forward(context, trace, server, &request, inbox)).await
}

/// Serves `completion/complete`, on the server of the prompt or resource that it refers to.
pub async fn complete(
    context: &RequestContext,
    trace: &CallTrace,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let mut reference = request.params.object("ref").unwrap_or_default();
    let (server, key, own) = if reference.string("type").is_some_and(|kind| kind == "ref/prompt") {
        let name = required(&reference, "name")?;
        let Target::Entry { server, own, .. } =
            names::resolve(context, trace, Kind::Prompts, &name).await?
        else {
            return Err(unknown_name(Kind::Prompts, &name));
        };
        (server, "name", own)
    } else {
        let uri = required(&reference, "uri")?;
        let (servers, own) = resource_links::locate(context, &uri).await?;
        let [server] = servers[..] else { return Err(McpError::NoResource(uri.into())) };
        (server, "uri", own)
    };
    let catalog = context.route().servers[server].backend.catalog(&context.caller);
    let info = catalog.as_ref().and_then(|catalog| catalog.server_info.as_ref());
    // `/mcp` declares completions for all of its servers. 2024-11-05 had no way to declare them.
    if context.route().is_merged()
        && info.is_some_and(|it| !it.declares(&["completions"]) && it.version != "2024-11-05")
    {
        return Ok(Ok(Json::literal(r#"{"completion":{"values":[]}}"#)));
    }
    reference.set(key, Json::of(&own));
    request.params.set("ref", reference.to_json());
    upstream::forward(context, trace, server, &request, inbox).await
}

async fn connect(context: &RequestContext, trace: &CallTrace, server: usize) -> CallResult {
    upstream::ensure_started(context, trace, server).await?;
    let text = format!(
        "{} is running. List the tools again to see what it offers.",
        context.route().servers[server].spec.name
    );
    Ok(Ok(Json::of(&serde_json::json!({"content": [{"type": "text", "text": text}]}))))
}
