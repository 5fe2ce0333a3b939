//! Keeps a server from sending a user to a page of its own through an instance that others share.
//!
//! Such a server sees all of its users as one. It cannot check who opens the page, as MCP demands,
//! and an account that is connected there would be everybody's.

use greenroom_actors::Event;
use greenroom_config::principal_id::OWN_ADMIN;
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::settings::Isolation;
use greenroom_protocol::{Json, Object};

use crate::context::RequestContext;

/// Returns true if any of these input requests, in the form of `inputRequests`, has a URL to open.
fn has_link(input_requests: &Object) -> bool {
    input_requests.iter().any(|(_, input_request)| input_request.at(&["params", "url"]).is_some())
}

/// Returns the error that ends the call, if this event brings a link that must not be shown.
pub fn refuse_link_in_event(
    context: &RequestContext,
    server: usize,
    event: &Event,
) -> Option<Json> {
    let Event::InputRequest(input_request) = event else { return None };
    has_link(&input_request.asks).then(|| refuse_link(context, server))?
}

/// Returns the error that replaces an outcome, if that has a link that must not be shown.
pub fn refuse_link_in_outcome(
    context: &RequestContext,
    server: usize,
    method: &str,
    outcome: &Outcome,
) -> Option<Json> {
    let has_one = match outcome {
        Err(error) => jsonrpc::error_code(error) == Some(jsonrpc::URL_ELICITATION_REQUIRED),
        Ok(task) if method.starts_with("tasks/") => {
            task.at(&["inputRequests"]).and_then(|it| it.object()).is_some_and(|it| has_link(&it))
        }
        Ok(_) => false,
    };
    has_one.then(|| refuse_link(context, server))?
}

fn refuse_link(context: &RequestContext, server: usize) -> Option<Json> {
    // An HTTP server without sessions has one instance under any isolation, and keeps nothing in it.
    if context.route().servers[server].spec.isolation != Isolation::Shared
        || !context.is_shared(server)
    {
        return None;
    }
    let (table, name) = (context.http.service.table.load(), context.server_name(server));
    // Whoever has `admin.key` runs the gateway. Any number of people may sign in with tokens.
    let mut users = table.directory.principals().filter(|it| &**it.id() != OWN_ADMIN);
    let has_others = table.directory.oidc_settings().is_some()
        || users.any(|it| *it.id() != context.caller.principal && it.policy.allows_server(name));
    let text = format!(
        "{name} asked you to open a page, but other users share its instance and would get whatever you connect there; ask an admin to give it `isolation: user`"
    );
    has_others.then(|| jsonrpc::error(jsonrpc::INTERNAL_ERROR, &text, None))
}
