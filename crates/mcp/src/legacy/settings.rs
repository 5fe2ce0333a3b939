//! Keeps what a session asks to be told: its log level and its subscriptions. Every node knows
//! both, and one holds each subscription, which moves with the standalone stream.

use bytestring::ByteString;
use futures_util::future::join_all;
use greenroom_actors::{Logs, Request};
use greenroom_protocol::{Json, jsonrpc};
use tokio_util::sync::DropGuard;

use super::LegacyAdapter;
use crate::context::{CallTrace, RequestContext};
use crate::dispatch;
use crate::error::{CallResult, McpError};
use crate::session::{Session, SessionEvent};

const MAX_SUBSCRIPTIONS: usize = 1000;

async fn hold(
    context: &RequestContext,
    trace: &CallTrace,
    session: &Session,
    uri: &ByteString,
) -> Result<Result<DropGuard, Json>, McpError> {
    let router = session.router.clone();
    let updated = move |params| {
        router.push(jsonrpc::notification("notifications/resources/updated", &params));
    };
    dispatch::subscribe(context, trace, uri, updated).await
}

impl LegacyAdapter {
    /// Serves `logging/setLevel`.
    pub(super) async fn set_level(&self, request: &Request) -> CallResult {
        let level = request.params.get("level").and_then(Json::decode);
        let level =
            level.ok_or_else(|| McpError::InvalidParams("`level` is not a log level".into()))?;
        if let Some(session) = &self.session {
            let logs = Logs::From(level);
            session.state().logs = logs;
            SessionEvent::Level { session_ref: session.to_ref(), logs }
                .publish_acked(session.router.peers())
                .await;
        }
        Ok(Ok(Json::EMPTY))
    }

    /// Serves `resources/subscribe` and `resources/unsubscribe`.
    pub(super) async fn subscribe(
        &self,
        context: &RequestContext,
        trace: &CallTrace,
        request: &Request,
    ) -> CallResult {
        let needed = McpError::InvalidRequest("this method needs a session; send initialize first");
        let session = self.session.as_ref().ok_or(needed)?;
        // This is a copy, which does not hold on to the request's buffer.
        let uri: ByteString = dispatch::required(&request.params, "uri")?[..].into();
        if request.method == "resources/unsubscribe" {
            session.state().subscriptions.remove(&uri);
            SessionEvent::Unsubscribed { nonce: session.nonce, uri }
                .publish_acked(session.router.peers())
                .await;
            return Ok(Ok(Json::EMPTY));
        }
        if session.state().subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(McpError::InvalidRequest("a session may have at most 1000 subscriptions"));
        }
        let guard = match hold(context, trace, session, &uri).await? {
            Ok(guard) => guard,
            Err(refusal) => return Ok(Err(refusal)),
        };
        session.state().subscriptions.insert(uri.clone(), Some(guard));
        SessionEvent::Subscribed { session_ref: session.to_ref(), uris: vec![uri] }
            .publish_acked(session.router.peers())
            .await;
        Ok(Ok(Json::EMPTY))
    }

    /// Moves the session's backlog and subscriptions to this node, where its standalone stream has
    /// been opened.
    pub async fn take_over(self, resumed: Option<(u64, u64)>) {
        let Some(session) = &self.session else { return };
        session.router.open(session.to_ref(), resumed).await;
        let wanted: Vec<ByteString> = {
            let state = session.state();
            let elsewhere = state.subscriptions.iter().filter(|(_, guard)| guard.is_none());
            elsewhere.map(|(uri, _)| uri.clone()).collect()
        };
        let (context, trace) = (self.context(), CallTrace::default());
        let adopted = join_all(wanted.into_iter().map(async |uri| {
            let guard = hold(&context, &trace, session, &uri).await.ok()?.ok()?;
            *session.state().subscriptions.get_mut(&uri)? = Some(guard);
            Some(uri)
        }));
        let uris: Vec<_> = adopted.await.into_iter().flatten().collect();
        if !uris.is_empty() {
            SessionEvent::Subscribed { session_ref: session.to_ref(), uris }
                .publish_acked(session.router.peers())
                .await;
        }
    }
}
