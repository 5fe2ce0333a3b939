//! Gives the admin API its list of sessions, and its way to try a tool.

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse};
use greenroom_access::{AuthError, Identity};
use greenroom_protocol::jsonrpc::Message;
use greenroom_protocol::{Json, Object, era};
use greenroom_telemetry::excerpt;
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{ErrorStyle, McpError, Reply};
use crate::http::respond;
use crate::http_context::HttpContext;
use crate::legacy::LegacyAdapter;
use crate::service::McpService;

/// Describes a client's session, or its stream of changes.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionReport {
    user: String,
    /// This is `session` for a legacy session, and `listen` for a modern client's stream of
    /// changes.
    kind: &'static str,
    client: Option<String>,
    protocol_version: String,
    /// The server of its route, or null for `/mcp`.
    #[schema(value_type = Option<String>)]
    server: Option<Arc<str>>,
    streaming: bool,
    idle_seconds: u64,
    subscriptions: usize,
}

fn client_name(info: Option<&Json>) -> Option<String> {
    Some(excerpt(&info?.at(&["name"])?.string()?))
}

impl McpService {
    /// Returns the sessions and streams on this node, the most recently active first.
    pub fn sessions(&self) -> Vec<SessionReport> {
        let sessions = self.state.clients.sessions.all().into_iter().map(|session| {
            let (streaming, state) = (session.standalone.has_reader(), session.state());
            SessionReport {
                user: greenroom_config::principal_id::subject(&session.principal).into(),
                kind: "session",
                client: client_name(state.token.info.as_ref()),
                protocol_version: state.token.version.clone(),
                server: state.route.clone(),
                streaming,
                idle_seconds: state.last_seen.elapsed().as_secs(),
                subscriptions: state.subscriptions.len(),
            }
        });
        let listeners =
            self.state.clients.listeners.all().into_iter().map(|listener| SessionReport {
                user: greenroom_config::principal_id::subject(&listener.principal).into(),
                kind: "listen",
                client: client_name(listener.info.as_ref()),
                protocol_version: era::MODERN.into(),
                server: listener.route.clone(),
                streaming: true,
                idle_seconds: 0,
                subscriptions: listener.subscriptions,
            });
        let mut all: Vec<_> = sessions.chain(listeners).collect();
        all.sort_by_key(|report| report.idle_seconds);
        all
    }

    /// Calls a tool as a client without a session would, under the caller's own rules and limits.
    pub async fn try_tool(
        &'static self,
        request: &HttpRequest,
        identity: Identity,
        server: &str,
        params: Object,
    ) -> HttpResponse {
        let table = self.state.table.load_full();
        let Some((identity, routes)) = table.routes_for(identity) else {
            return respond::json(Reply::refusal(AuthError::UnknownKey.into(), ErrorStyle::LEGACY));
        };
        let Some(route) = routes.get(Some(server)).cloned() else {
            return respond::json(Reply::refusal(McpError::NoServer, ErrorStyle::LEGACY));
        };
        let mut http = match HttpContext::new(&self.state, request, identity, route, false) {
            Ok(http) => http,
            Err(error) => return respond::json(Reply::refusal(error, ErrorStyle::LEGACY)),
        };
        if table.has_admin_listener {
            http.host = None;
        }
        let (outbox, reader) = http.open_outbox(1);
        let call = Message::Request { id: Json::of(&1), method: "tools/call".into(), params };
        LegacyAdapter { http: http.clone(), session: None, outbox }.receive(Ok(call));
        respond::replies(&http, None, reader, false).await
    }
}
