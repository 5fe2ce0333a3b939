//! Calls a tool whose server is known. Every call of a server's tool comes through here, by
//! whichever transport and under whichever name.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};

use super::names::unknown_name;
use super::{hooks, tool_limits, upstream};
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::inbox::Inbox;

/// Holds a call to the rules, limits and hooks, and sends it. `own` is the server's name for the
/// tool.
pub async fn call_tool(
    context: &RequestContext,
    trace: &CallTrace,
    position: usize,
    own: &ByteString,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let (route, server) = (context.route(), &context.route().servers[position]);
    if route.filters_by_definition(server)
        && !Box::pin(is_still_shown(context, trace, position, own)).await?
    {
        return Err(unknown_name(Kind::Tools, &request.params.string("name").unwrap_or_default()));
    }
    if context.era == Era::Modern {
        check_param_headers(context, trace, position, own, &request.params)?;
    }
    if !context.http.principal().policy.rules.tool_limits.is_empty() {
        Box::pin(tool_limits::charge_remaining(context, position, own)).await?;
    }
    request.params.set("name", Json::of(own));
    if hooks::matching(context, position, own).next().is_some() {
        return Box::pin(hooks::call_with_hooks(context, trace, position, own, request, inbox))
            .await;
    }
    server.spec.curation.fix_arguments(own, &mut request.params);
    let outcome = upstream::forward(context, trace, position, &request, inbox).await?;
    Ok(context.fit_to_era(position, own, outcome))
}

/// Returns true if the tool's current definition is one that the caller may use. A session may know
/// the tool from an earlier catalog than the server's. And the catalog of a server that is not
/// running is only what it had, so the tool is judged again after the start.
async fn is_still_shown(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    own: &ByteString,
) -> Result<bool, McpError> {
    let route = context.route();
    let shows =
        || context.tool(server, own).is_some_and(|it| route.shows(&route.servers[server], &it));
    Ok(shows() && upstream::ensure_started(context, trace, server).await.map(|_lease| shows())?)
}

/// Checks the headers in which a modern client repeats the arguments that its tool marks. They must
/// agree.
fn check_param_headers(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    tool: &str,
    params: &Object,
) -> Result<(), McpError> {
    let Some(catalog) = context.route().servers[server].backend.catalog(&context.caller) else {
        return Ok(());
    };
    for param in catalog.mirrored(tool) {
        let header = context.caller.headers.iter().find(|(name, _)| *name == param.header.as_str());
        // The schema of `call_tool` marks none, so its caller has sent none.
        if header.is_none() && trace.wrapped.get() {
            continue;
        }
        let text = header.map(|(_, value)| value.to_str()).transpose();
        if !text.is_ok_and(|text| param.agrees(params, text)) {
            return Err(McpError::HeaderMismatch(param.header.clone()));
        }
    }
    Ok(())
}
