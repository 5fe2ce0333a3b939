//! Holds a call to its group's `toolLimits`.
//!
//! If a name does not identify its server, as with `prefix: false` on several, a refusal before that
//! server's first list still costs one request.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_storage::{Charge, ToolLimit};
use greenroom_util::clock;

use super::names;
use crate::context::RequestContext;
use crate::error::McpError;
use crate::request_state;

/// Returns the name by which a request calls a tool, if it does. For `call_tool` that is the inner
/// name.
fn tool_name(context: &RequestContext, request: &Request) -> Option<ByteString> {
    let outer = request.params.string("name").filter(|_| request.method == "tools/call")?;
    Some(context.route().wrapped_name(&request.params).unwrap_or(outer))
}

/// Returns the limits of the tool that the request will reach, as far as can be told without asking
/// a server.
pub fn expected_limits(context: &RequestContext, request: &Request) -> Vec<ToolLimit> {
    if context.http.principal().policy.rules.tool_limits.is_empty()
        || request_state::resumes_suspended(&context.http, &request.method, &request.params)
    {
        return Vec::new();
    }
    let tool = tool_name(context, request).and_then(|name| names::expected_tool(context, &name));
    tool.map(|(server, own)| limits_of(context, server, &own)).unwrap_or_default()
}

fn limits_of(context: &RequestContext, server: usize, tool: &str) -> Vec<ToolLimit> {
    let all = context.http.principal().policy.rules.tool_limits.iter();
    let matching = all.filter(|(globs, _)| globs.matches(context.server_name(server), tool));
    matching.map(|(_, limit)| limit.clone()).collect()
}

/// Charges what the request's own charge left out, because its name came to mean another tool.
pub async fn charge_remaining(
    context: &RequestContext,
    server: usize,
    tool: &str,
) -> Result<(), McpError> {
    let mut owed = limits_of(context, server, tool);
    owed.retain(|limit| !context.tool_limits.contains(limit));
    if owed.is_empty() {
        return Ok(());
    }
    let account = &context.http.principal().account;
    let charge = Charge { account, limits: &[], tools: &owed, is_request: false };
    Ok(context.http.service.quota.counters.apply(charge, clock::now()).await?)
}
