//! Takes a request to its server by its method, for every transport and both eras.
//!
//! The functions here read a [`RequestContext`], and note what happens in a [`CallTrace`].
//! Everything that goes to a server leaves through `upstream`.

mod ambiguity;
mod hook_client;
mod hooks;
mod lists;
mod login;
mod named;
mod names;
mod ownership;
mod params;
mod resource_links;
mod resources;
mod results;
mod server_info;
mod server_links;
mod task_location;
mod tasks;
mod tool;
mod tool_limits;
mod tool_search;
mod transfer;
mod upstream;

use greenroom_actors::Request;
use greenroom_protocol::era;
use greenroom_protocol::listing::Kind;

use self::login::LoginTrigger;
pub use self::ownership::accepts_event;
pub use self::params::required;
pub use self::resources::subscribe;
pub use self::results::is_tool_error;
pub use self::server_info::describe;
pub use self::server_links::refuse_link_in_event;
pub use self::task_location::{migrate_tasks, node_of_task, save_claim};
pub use self::tool_limits::expected_limits;
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::inbox::Inbox;

/// These are all the requests that the gateway knows. No other spelling of one is sent on as an
/// unknown method, and none as a notification, since a lenient server would run it past the rules.
const KNOWN_METHODS: [&str; 20] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "completion/complete",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/list",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];

/// Returns the known method that this is a spelling of.
pub fn known_method(method: &str) -> Option<&'static str> {
    KNOWN_METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method.trim()))
}

/// Serves a request that has been charged. The servers' events go to `inbox`, and dropping the
/// future cancels it.
pub async fn dispatch(
    context: &RequestContext,
    trace: &CallTrace,
    request: Request,
    inbox: &Inbox,
) -> CallResult {
    if let Some(login) = &context.resumed_login {
        Box::pin(login::await_login(context, login)).await;
    }
    // The rarer branches are boxed, so that the future of a tool call stays small.
    let (answer, trigger) = match request.method.as_ref() {
        "tools/call" => (
            named::call_by_name(context, trace, Kind::Tools, request, inbox).await,
            LoginTrigger::Tool,
        ),
        method => {
            let trigger = if era::may_ask(method) {
                LoginTrigger::PromptOrResource
            } else {
                LoginTrigger::Other
            };
            (Box::pin(dispatch_other(context, trace, request, inbox)).await, trigger)
        }
    };
    match answer {
        Err(error) => Box::pin(login::offer_login(context, trace, error, trigger)).await,
        answer => answer,
    }
}

async fn dispatch_other(
    context: &RequestContext,
    trace: &CallTrace,
    request: Request,
    inbox: &Inbox,
) -> CallResult {
    if let Some(kind) = Kind::listed_by(&request.method) {
        return lists::list(context, kind).await.map(Ok);
    }
    match request.method.as_ref() {
        "prompts/get" => named::call_by_name(context, trace, Kind::Prompts, request, inbox).await,
        "completion/complete" => named::complete(context, trace, request, inbox).await,
        "resources/read" => resources::read(context, trace, request, inbox).await,
        "tasks/list" => tasks::list_tasks(context, trace, request, inbox).await,
        "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
            tasks::call_task(context, trace, request, inbox).await
        }
        method if context.route().is_merged() || known_method(method).is_some() => {
            Err(McpError::NoMethod(method.into()))
        }
        _ => upstream::forward(context, trace, 0, &request, inbox).await,
    }
}
