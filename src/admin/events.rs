//! The live feed. Servers are compared with how they last looked, so the feed costs nothing while
//! nobody reads it, and a slow reader holds up nobody.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_protocol::{Json, sse};
use serde::Serialize;
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::Admin;
use super::servers::{self, ServerReport};
use crate::gateway::Gateway;
use crate::telemetry::News;
use crate::web::event_stream;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const QUIET_LOOKS: usize = 100;

struct Feed {
    gateway: &'static Gateway,
    news: Receiver<News>,
    /// How each server last looked, and the last of its lines that was sent.
    seen: HashMap<Arc<str>, (Option<ServerReport>, u64)>,
}

fn write(out: &mut Vec<u8>, event: &impl Serialize) {
    out.extend(sse::message(None, Json::of(event)));
}

impl Feed {
    async fn look(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        for _ in 0..self.news.len() {
            match self.news.try_recv() {
                Ok(news) => write(&mut out, &news),
                Err(TryRecvError::Lagged(_)) => write(&mut out, &json!({"type": "lagged"})),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        for server in &self.gateway.live.load_full().servers {
            let (name, mut comparable) =
                (server.backend.name(), servers::glance(self.gateway, &server.backend));
            let (shown, seq) = self.seen.entry(name.clone()).or_default();
            for line in server.backend.journal(*seq) {
                *seq = line.seq;
                write(&mut out, &json!({"type": "log", "server": name, "line": line}));
            }
            // This is worked out from the clock, and differs by a millisecond now and then.
            comparable.next_retry = None;
            if shown.replace(comparable.clone()) != Some(comparable) {
                let report = servers::report(self.gateway, &server.backend).await;
                write(&mut out, &json!({"type": "server", "server": report}));
            }
        }
        out
    }

    async fn next(mut self) -> Option<(Bytes, Self)> {
        for _ in 0..QUIET_LOOKS {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let events = self.look().await;
            if !events.is_empty() {
                return Some((events.into(), self));
            }
        }
        Some((sse::keep_alive(), self))
    }
}

/// Server-sent events, each a JSON object whose `type` is `server`, `log`, `call`, `reload`, `admin`,
/// or `lagged` when some were skipped. They are one node's, which in a cluster a first event of type `node` names.
#[utoipa::path(get, path = "/admin/api/events", responses((status = OK, content_type = "text/event-stream", body = String)))]
pub(super) async fn feed(Admin { gateway, pass, .. }: Admin) -> HttpResponse {
    let mut feed = Feed { gateway, news: gateway.telemetry.feed.subscribe(), seen: HashMap::new() };
    feed.look().await;
    let expired = pass.expired();
    let revoked =
        gateway.until_denied(move |live| pass.renewed(&live.access).is_some_and(|it| it.admin));
    let mut opening = sse::keep_alive().to_vec();
    if let Some(cluster) = gateway.cluster {
        write(&mut opening, &json!({"type": "node", "node": cluster.id}));
    }
    let events = stream::iter([opening.into()]).chain(stream::unfold(feed, Feed::next));
    event_stream(
        events
            .take_until(expired)
            .take_until(gateway.drain.closing.run_until_cancelled(revoked))
            .map(Ok::<_, Infallible>),
    )
}
