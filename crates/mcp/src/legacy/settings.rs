//! What a session asks to be told: its log level and its subscriptions. Every node knows both, and
//! one holds each subscription, which moves with the standing stream.

use bytestring::ByteString;
use futures_util::future::join_all;
use greenroom_actors::{Logs, Request};
use greenroom_protocol::{Json, jsonrpc};
use tokio_util::sync::DropGuard;

use super::Legacy;
use crate::error::McpError;
use crate::nodes::{Who, Word};
use crate::road::{self, Answer, Trip};
use crate::session::Session;

const MAX_SUBSCRIPTIONS: usize = 1000;

async fn announce(session: &Session, word: impl FnOnce() -> Word) {
    if let Some(cluster) = session.courier.cluster() {
        word().announce(cluster).await;
    }
}

async fn hold(
    trip: &Trip,
    session: &Session,
    uri: &ByteString,
) -> Result<Result<DropGuard, Json>, McpError> {
    let courier = session.courier.clone();
    let updated = move |params| {
        courier.push(jsonrpc::notification("notifications/resources/updated", &params));
    };
    trip.subscribe(uri, updated).await
}

impl Legacy {
    pub(super) async fn set_level(&self, request: &Request) -> Answer {
        let level = request.params.get("level").and_then(Json::decode);
        let level =
            level.ok_or_else(|| McpError::InvalidParams("`level` is not a log level".into()))?;
        if let Some(session) = &self.session {
            let logs = Logs::From(level);
            session.extras().logs = logs;
            announce(session, || Word::Level { who: Who::is(session), logs }).await;
        }
        Ok(Ok(Json::EMPTY))
    }

    pub(super) async fn subscribe(&self, trip: &Trip, request: &Request) -> Answer {
        let needed = McpError::InvalidRequest("this method needs a session; send initialize first");
        let session = self.session.as_ref().ok_or(needed)?;
        // A copy, which does not hold on to the request's buffer.
        let uri: ByteString = road::required(&request.params, "uri")?[..].into();
        if request.method == "resources/unsubscribe" {
            session.extras().subscriptions.remove(&uri);
            announce(session, || Word::Unsubscribed { nonce: session.nonce, uri }).await;
            return Ok(Ok(Json::EMPTY));
        }
        if session.extras().subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(McpError::InvalidRequest("a session may have at most 1000 subscriptions"));
        }
        let guard = match hold(trip, session, &uri).await? {
            Ok(guard) => guard,
            Err(refusal) => return Ok(Err(refusal)),
        };
        session.extras().subscriptions.insert(uri.clone(), Some(guard));
        announce(session, || Word::Subscribed { who: Who::is(session), uris: vec![uri] }).await;
        Ok(Ok(Json::EMPTY))
    }

    /// The standing stream has been opened on this node.
    pub async fn take_over(self, resumed: Option<(u64, u64)>) {
        let Some(session) = &self.session else { return };
        session.courier.open(Who::is(session), resumed).await;
        let wanted: Vec<ByteString> = {
            let extras = session.extras();
            let elsewhere = extras.subscriptions.iter().filter(|(_, guard)| guard.is_none());
            elsewhere.map(|(uri, _)| uri.clone()).collect()
        };
        let trip = self.trip();
        let adopted = join_all(wanted.into_iter().map(async |uri| {
            let guard = hold(&trip, session, &uri).await.ok()?.ok()?;
            *session.extras().subscriptions.get_mut(&uri)? = Some(guard);
            Some(uri)
        }));
        let uris: Vec<_> = adopted.await.into_iter().flatten().collect();
        if !uris.is_empty() {
            announce(session, || Word::Subscribed { who: Who::is(session), uris }).await;
        }
    }
}
