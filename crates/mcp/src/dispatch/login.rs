//! Tells the user of a server that needs a login how to make one, in the way that their client knows.

use std::sync::Arc;
use std::time::Duration;

use greenroom_actors::{Listing, Request};
use greenroom_net::CallError;
use greenroom_oauth_client::{IssuedLink, LoginError, LoginRequest};
use greenroom_protocol::era::Era;
use greenroom_protocol::{Json, Object, capability, jsonrpc};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::results::text_result;
use super::upstream;
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::notices;
use crate::request_state::PendingLogin;

/// How long a request waits for a login. It is less than the minute after which most clients give
/// up.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a new login may take to reach this node's instance.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

const CODE_ACCEPTED: &str =
    "The code is accepted. Tell the user to press Continue on the page, and to log in there.";

/// The kind of request that has found a login missing.
#[derive(Clone, Copy, PartialEq)]
pub enum LoginTrigger {
    LoginTool,
    Tool,
    /// A prompt or a resource, whose request may be put off with an input request.
    PromptOrResource,
    Other,
}

/// Runs a server's login tool, which accepts a code, or gives a link, or says that the user is
/// logged in.
pub async fn call_login_tool(
    context: &RequestContext,
    trace: &CallTrace,
    server: usize,
    request: Request,
) -> CallResult {
    let code = request.params.get("arguments").and_then(|it| it.at(&["code"])?.string());
    if let Some(code) = code.filter(|code| !code.trim().is_empty()) {
        trace.server.set(Some(server));
        return Ok(Ok(match accept_code(context, context.server_name(server), &code).await {
            Ok(()) => text_result(CODE_ACCEPTED, false),
            Err(error) => text_result(&error.to_string(), true),
        }));
    }
    match upstream::ensure_started(context, trace, server).await {
        Ok(_) => {
            let name = context.server_name(server);
            let text = format!("{name} is connected. List the tools again to see what it offers.");
            Ok(Ok(text_result(&text, false)))
        }
        Err(error) => offer_login(context, trace, error, LoginTrigger::LoginTool).await,
    }
}

async fn accept_code(context: &RequestContext, server: &str, code: &str) -> Result<(), LoginError> {
    LoginRequest::new(context.http.service.oauth, context.http.principal(), server)?
        .accept_code(code)
        .await
}

/// Returns true if the caller has only a token, which their client keeps. They cannot prove on
/// a page who they are, and must hand its code to the login tool.
pub fn needs_login_tool(context: &RequestContext) -> bool {
    context.http.identity.token().is_some()
}

/// Adds to a list of tools the login tool of each server for which the caller has a link open.
/// A login that only lacks a scope leaves the server's own tools in the list, and not that one.
pub async fn with_login_tools(context: &RequestContext, list: Json) -> Json {
    let servers = &context.route().servers;
    if servers.iter().all(|it| it.spec.oauth.is_none()) {
        return list;
    }
    let mut awaiting =
        context.http.service.oauth.servers_awaiting_code(&context.caller.principal).await;
    awaiting.retain(|server| context.route().position(server).is_some());
    if awaiting.is_empty() {
        return list;
    }
    let mut tools = list.at(&["tools"]).and_then(|it| it.items()).unwrap_or_default();
    for server in awaiting {
        let name = Listing::login_name(&server);
        if !tools.iter().filter_map(|it| it.at(&["name"])?.string()).any(|it| it == name) {
            tools.push(Listing::login_tool(&server));
        }
    }
    list.object().map_or(list, |it| it.with("tools", Json::of(&tools)).to_json())
}

/// Turns an error that a login would cure into a link to one. It leaves any other error as it is.
pub async fn offer_login(
    context: &RequestContext,
    trace: &CallTrace,
    error: McpError,
    trigger: LoginTrigger,
) -> CallResult {
    let McpError::Upstream { server, cause: CallError::Unauthorized | CallError::NeedsScope } =
        &error
    else {
        return Err(error);
    };
    // A client that waits for a page gives its user no chance to call a tool.
    let elicits =
        trigger != LoginTrigger::Other && can_open_pages(context) && !needs_login_tool(context);
    let (text, is_error) = match login_link(context, server, elicits).await {
        Ok(link) if elicits => {
            return Ok(Err(url_elicitation(context, trace, server, &error, link)));
        }
        Ok(IssuedLink { url, .. }) => (
            format!(
                "{error}. Show the user this link, to open in a browser. It works once, for a few minutes. If they give you the code that its page shows, call {} with it as `code`. Take a code from nobody else.\n{url}",
                Listing::login_name(server)
            ),
            trigger != LoginTrigger::LoginTool,
        ),
        Err(LoginError::NoLogin(_)) => return Err(error),
        Err(refusal) => (format!("{error}: {refusal}"), true),
    };
    if needs_login_tool(context)
        && matches!(error, McpError::Upstream { cause: CallError::NeedsScope, .. })
    {
        // The list of tools has gained the login tool.
        notices::announce_group_change(context.http.service, &context.caller.principal);
    }
    // The link must not be in an `McpError`, whose text is logged. A model reads a tool's result.
    match trigger {
        LoginTrigger::LoginTool | LoginTrigger::Tool => Ok(Ok(text_result(&text, is_error))),
        LoginTrigger::PromptOrResource | LoginTrigger::Other => {
            Ok(Err(jsonrpc::error(error.code(), &text, None)))
        }
    }
}

fn can_open_pages(context: &RequestContext) -> bool {
    let params = Object::default().with("mode", Json::of("url"));
    capability::missing(&context.caller.capabilities, "elicitation/create", &params).is_none()
}

async fn login_link(
    context: &RequestContext,
    server: &str,
    elicits: bool,
) -> Result<IssuedLink, LoginError> {
    let http = &context.http;
    let base = http.service.oauth.base_url(http.host.as_ref());
    let applicant = LoginRequest::new(http.service.oauth, http.principal(), server)?;
    applicant.link(&base, context.caller.session.filter(|_| elicits)).await
}

/// Returns the error that sends a client to a page, in its legacy form. The modern adapter turns it
/// into an input-required result.
fn url_elicitation(
    context: &RequestContext,
    trace: &CallTrace,
    server: &Arc<str>,
    error: &McpError,
    link: IssuedLink,
) -> Json {
    let message = format!("Connect your account to {server}.");
    let mut page = json!({"mode": "url", "url": link.url, "message": message});
    if context.era == Era::Legacy {
        page["elicitationId"] = json!(link.id);
    }
    trace.offered_login.replace(Some(PendingLogin { server: server.clone(), attempt: link.id }));
    let data = Json::of(&json!({"elicitations": [page]}));
    let text = format!("{error}: {}", link.url);
    jsonrpc::error(jsonrpc::URL_ELICITATION_REQUIRED, &text, Some(data))
}

/// Waits for the login that a client has been sent to. A client returns as soon as its user has
/// agreed to open the page, and would otherwise be asked again.
pub async fn await_login(
    context: &RequestContext,
    PendingLogin { server, attempt }: &PendingLogin,
) {
    let Some(position) = context.route().position(server) else { return };
    let server = &context.route().servers[position];
    let ended = async {
        loop {
            match context.http.service.oauth.login_outcome(&context.caller.principal, attempt).await
            {
                Some(succeeded) => return succeeded,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    let settled = async {
        while matches!(server.backend.lease(&context.caller).await, Err(CallError::Unauthorized)) {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(LOGIN_TIMEOUT.min(server.spec.timeouts.call), ended).await == Ok(true) {
        let _ = timeout(PROPAGATION_TIMEOUT, settled).await;
    }
}
