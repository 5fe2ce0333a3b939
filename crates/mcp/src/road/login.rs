//! Tells the user of a server that needs a login how to make one, in the way that their client knows.

use std::sync::Arc;
use std::time::Duration;

use greenroom_actors::{Listing, Request};
use greenroom_net::CallError;
use greenroom_oauth_client::{LoginError, LoginLink as Link, LoginRequest};
use greenroom_protocol::era::Era;
use greenroom_protocol::{Json, Object, capability, jsonrpc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Answer, Trip, text_result};
use crate::error::McpError;

/// Less than the minute after which most clients give up on a request.
const PATIENCE: Duration = Duration::from_secs(45);
/// For the news of a login to reach this node's instance.
const SETTLING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);

const CODE_ACCEPTED: &str =
    "The code is accepted. Tell the user to press Continue on the page, and to log in there.";

/// A login that a modern client has been sent to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Detour {
    server: Arc<str>,
    attempt: String,
}

/// The kind of request that has found a login missing.
#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    LoginTool,
    Tool,
    /// A prompt or a resource, whose request may be put off with a question.
    Reader,
    Other,
}

impl Trip {
    pub(super) async fn call_login(&self, server: usize, request: Request) -> Answer {
        let code = request.params.get("arguments").and_then(|it| it.at(&["code"])?.string());
        if let Some(code) = code.filter(|code| !code.trim().is_empty()) {
            self.journey.borrow_mut().server = Some(server);
            return Ok(Ok(match self.accept_code(self.name(server), &code).await {
                Ok(()) => text_result(CODE_ACCEPTED, false),
                Err(error) => text_result(&error.to_string(), true),
            }));
        }
        match self.wake(server).await {
            Ok(_) => {
                let name = self.name(server);
                let text =
                    format!("{name} is connected. List the tools again to see what it offers.");
                Ok(Ok(text_result(&text, false)))
            }
            Err(error) => self.offer_login(error, Asker::LoginTool).await,
        }
    }

    async fn accept_code(&self, server: &str, code: &str) -> Result<(), LoginError> {
        LoginRequest::new(self.visit.gateway.oauth, self.visit.principal(), server)?
            .accept_code(code)
            .await
    }

    /// Returns true if the caller has only a token, which their client keeps. They cannot prove on
    /// a page who they are, and must hand its code to the login tool.
    pub(super) fn needs_login_tool(&self) -> bool {
        self.visit.pass.token().is_some()
    }

    /// Adds to a list of tools the login tool of each server for which the caller has a link open.
    /// A login that only lacks a scope leaves the server's own tools in the list, and not that one.
    pub(super) async fn with_login_tools(&self, list: Json) -> Json {
        let servers = &self.route().servers;
        if servers.iter().all(|it| it.spec.oauth.is_none()) {
            return list;
        }
        let mut awaiting =
            self.visit.gateway.oauth.servers_awaiting_code(&self.caller.principal).await;
        awaiting.retain(|server| self.route().position(server).is_some());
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

    /// Leaves an error as it is unless a login would help.
    pub(super) async fn offer_login(&self, error: McpError, asker: Asker) -> Answer {
        let McpError::Upstream { server, cause: CallError::Unauthorized | CallError::NeedsScope } =
            &error
        else {
            return Err(error);
        };
        // A client that waits for a page gives its user no chance to call a tool.
        let elicits = asker != Asker::Other && self.can_open_pages() && !self.needs_login_tool();
        let (text, is_error) = match self.link(server, elicits).await {
            Ok(link) if elicits => return Ok(Err(self.elicitation(server, &error, link))),
            Ok(Link { url, .. }) => (
                format!(
                    "{error}. Show the user this link, to open in a browser. It works once, for a few minutes. If they give you the code that its page shows, call {} with it as `code`. Take a code from nobody else.\n{url}",
                    Listing::login_name(server)
                ),
                asker != Asker::LoginTool,
            ),
            Err(LoginError::NoLogin(_)) => return Err(error),
            Err(refusal) => (format!("{error}: {refusal}"), true),
        };
        if self.needs_login_tool()
            && matches!(error, McpError::Upstream { cause: CallError::NeedsScope, .. })
        {
            // The list of tools has gained the login tool.
            crate::notices::announce_regrouping(self.visit.gateway, &self.caller.principal);
        }
        // Not as an error of ours, whose text is logged. A model reads a tool's result.
        match asker {
            Asker::LoginTool | Asker::Tool => Ok(Ok(text_result(&text, is_error))),
            Asker::Reader | Asker::Other => Ok(Err(jsonrpc::error(error.code(), &text, None))),
        }
    }

    fn can_open_pages(&self) -> bool {
        let params = Object::default().with("mode", Json::of("url"));
        capability::missing(&self.caller.capabilities, "elicitation/create", &params).is_none()
    }

    async fn link(&self, server: &str, elicits: bool) -> Result<Link, LoginError> {
        let visit = &self.visit;
        let base = visit.gateway.oauth.base_url(visit.host.as_ref());
        let applicant = LoginRequest::new(visit.gateway.oauth, visit.principal(), server)?;
        applicant.link(&base, self.caller.session.filter(|_| elicits)).await
    }

    /// The legacy form, which the modern edge turns into an input-required result.
    fn elicitation(&self, server: &Arc<str>, error: &McpError, link: Link) -> Json {
        let message = format!("Connect your account to {server}.");
        let mut page = json!({"mode": "url", "url": link.url, "message": message});
        if self.era == Era::Legacy {
            page["elicitationId"] = json!(link.id);
        }
        self.journey.borrow_mut().detour =
            Some(Detour { server: server.clone(), attempt: link.id });
        let data = Json::of(&json!({"elicitations": [page]}));
        let text = format!("{error}: {}", link.url);
        jsonrpc::error(jsonrpc::URL_ELICITATION_REQUIRED, &text, Some(data))
    }

    /// A client returns as soon as its user has agreed to open the page, and would be asked again.
    pub(super) async fn await_login(&self, Detour { server, attempt }: Detour) {
        let Some(position) = self.route().position(&server) else { return };
        let server = &self.route().servers[position];
        let ended = async {
            loop {
                match self.visit.gateway.oauth.login_outcome(&self.caller.principal, &attempt).await
                {
                    Some(succeeded) => return succeeded,
                    None => sleep(POLL).await,
                }
            }
        };
        let settled = async {
            while matches!(server.backend.lease(&self.caller).await, Err(CallError::Unauthorized)) {
                sleep(POLL).await;
            }
        };
        if timeout(PATIENCE.min(server.spec.timeouts.call), ended).await == Ok(true) {
            let _ = timeout(SETTLING, settled).await;
        }
    }
}
