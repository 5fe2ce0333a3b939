//! Tells the user of a server that needs a login how to make one, in the way that their client knows.

use std::sync::Arc;
use std::time::Duration;

use greenroom_actors::CallError;
use greenroom_protocol::era::Era;
use greenroom_protocol::{Json, Object, capability, jsonrpc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Answer, Trip, text_result};
use crate::mcp::error::McpError;
use crate::oauth::login::{self, Applicant, Link, LoginError};

/// Less than the minute after which most clients give up on a request.
const PATIENCE: Duration = Duration::from_secs(45);
/// For the news of a login to reach this node's instance.
const SETTLING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);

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
    pub(super) async fn call_login(&self, server: usize) -> Answer {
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

    /// Leaves an error as it is unless a login would help.
    pub(super) async fn offer_login(&self, error: McpError, asker: Asker) -> Answer {
        let McpError::Upstream { server, cause: CallError::Unauthorized | CallError::NeedsScope } =
            &error
        else {
            return Err(error);
        };
        let elicits = asker != Asker::Other && self.can_open_pages();
        let (text, is_error) = match self.link(server, elicits).await {
            Ok(link) if elicits => return Ok(Err(self.elicitation(server, &error, link))),
            Ok(Link { url, .. }) => (
                format!(
                    "{error}. Show the user this link, to open in a browser. It works once, for a few minutes:\n{url}"
                ),
                asker != Asker::LoginTool,
            ),
            Err(LoginError::NoLogin(_)) => return Err(error),
            Err(refusal) => (format!("{error}: {refusal}"), true),
        };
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
        let base = login::base_url(visit.gateway, visit.host.as_ref());
        let applicant = Applicant::new(visit.gateway, visit.principal(), server)?;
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
                match login::has_ended(self.visit.gateway, &self.caller.principal, &attempt).await {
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
