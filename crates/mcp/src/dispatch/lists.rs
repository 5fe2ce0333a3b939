//! Answers the requests for a list of tools, prompts, resources or templates.

use std::sync::Arc;

use greenroom_actors::{Catalog, prepare_lists};
use greenroom_protocol::Json;
use greenroom_protocol::listing::Kind;

use super::login;
use crate::context::RequestContext;
use crate::error::McpError;

/// Returns the whole list of this kind. It fails only if no server of the route has one to give.
pub async fn list(context: &RequestContext, kind: Kind) -> Result<Json, McpError> {
    let route = context.route();
    if kind == Kind::Tools && route.searches() {
        return Ok(always_listed_tools(context).await);
    }
    let mut catalogs = context.settled_view().await.catalogs.clone();
    // A lazy server that has never run has only its placeholder, and has not failed.
    let has_list =
        |catalog: &Arc<Catalog>| catalog.list(kind).is_some() || catalog.server_info.is_none();
    if !catalogs.is_empty()
        && route.builtins(kind).is_empty()
        && !catalogs.iter().flatten().any(has_list)
    {
        let reasons = route.servers.iter().map(|it| {
            format!("{}: {}", it.spec.name, it.backend.unavailable_reason(&context.caller))
        });
        return Err(McpError::NoneReachable(reasons.take(5).collect::<Vec<_>>().join("; ")));
    }
    if let (Kind::Tools, Some(session)) = (kind, &context.session) {
        session.pin(route, &mut catalogs);
    }
    let list = route.view(catalogs).result(route, kind, context.era).clone();
    let adds_logins = kind == Kind::Tools && login::needs_login_tool(context);
    Ok(if adds_logins { login::with_login_tools(context, list).await } else { list })
}

/// Returns the tools that a group with `toolSearch` is listed. Only the servers that `alwaysTools`
/// could name are waited for, and pinned for a session.
async fn always_listed_tools(context: &RequestContext) -> Json {
    let route = context.route();
    let named = route.servers.iter().filter(|it| route.may_list(Kind::Tools, &it.spec.name));
    prepare_lists(named.map(|server| &server.backend), &context.caller).await;
    context.http.service.wait_for_approvals(&route.servers).await;
    if let Some(session) = &context.session {
        let all = route.catalogs(&context.caller).into_iter().zip(&route.servers);
        let named = all.map(|(catalog, server)| {
            catalog.filter(|_| route.may_list(Kind::Tools, &server.spec.name))
        });
        session.pin(route, &mut named.collect::<Vec<_>>());
    }
    context.recalled_view().result(route, Kind::Tools, context.era).clone()
}
