//! Listens for changes to a server's lists and resources, in the way of its era.

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use greenroom_net::CallError;
use greenroom_protocol::era::Era;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use greenroom_util::{Backoff, next_id};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::demux::CallOwner;
use super::outgoing::Outgoing;
use super::{McpClient, http_exchange};
use crate::{Caller, Event, Sink};

const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const RELISTEN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

impl McpClient {
    /// Holds open whatever carries the server's announcements. `opened` is told when that is in
    /// place, or known not to exist. Returns if there is nothing to hold.
    pub async fn listen(&self, opened: Arc<Notify>) {
        let demux = &self.connection.demux;
        let announces =
            |kind: &Kind| self.server_info.declares(&[kind.capability(), "listChanged"]);
        let kinds: Vec<Kind> = Kind::ANNOUNCED.into_iter().filter(announces).collect();
        match (self.server_info.era, self.connection.streamable()) {
            _ if self.connection.relay().is_some() => {}
            (Era::Legacy, Some(remote)) => http_exchange::listen(remote, demux, &opened).await,
            (Era::Modern, _) if !kinds.is_empty() => {
                let filter = kinds
                    .iter()
                    .fold(Object::default(), |all, kind| all.with(kind.filter(), Json::TRUE));
                let mut backoff = RELISTEN;
                // The demultiplexer takes the announcements themselves.
                let ignore: Sink = Arc::new(drop);
                while !matches!(self.subscription(&filter, &ignore, &opened).await, Ok(Err(_))) {
                    sleep(backoff.next_pause()).await;
                }
            }
            _ => {}
        }
        opened.notify_one();
    }

    /// Runs one `subscriptions/listen`, until the server ends it.
    async fn subscription(
        &self,
        filter: &Object,
        sink: &Sink,
        opened: &Arc<Notify>,
    ) -> Result<Outcome, CallError> {
        let (opened, sink) = (opened.clone(), sink.clone());
        let sink: Sink = Arc::new(move |event| match event {
            Event::Notification { method, .. } if method == ACKNOWLEDGED => opened.notify_one(),
            other => sink(other),
        });
        let call =
            Outgoing::internal(Era::Modern, "subscriptions/listen", self.spec().sizes.result);
        let params = self.own_params(Object::default().with("notifications", filter.to_json()));
        self.exchange(&Outgoing { sink: Some(&sink), ..call }, &params).await
    }

    /// Passes updates of a resource to `sink` until `done`, and calls `accepted` once they will
    /// come. An early return is the server's refusal, or the end of the subscription.
    pub async fn watch(
        &self,
        caller: &Caller,
        uri: &ByteString,
        sink: &Sink,
        accepted: impl FnOnce(),
        done: impl Future<Output = ()>,
    ) -> Result<Outcome, CallError> {
        let spec = self.spec();
        if let Some(relay) = self.connection.relay() {
            return relay.subscribe(&spec, caller, uri, sink, accepted, done).await;
        }
        let time_limit = spec.timeouts.call;
        if self.server_info.era == Era::Modern {
            let filter = Object::default().with("resourceSubscriptions", Json::of(&[uri]));
            let opened = Arc::new(Notify::new());
            let held = async {
                timeout(time_limit, opened.notified()).await.map_err(|_| CallError::TimedOut)?;
                accepted();
                // Not before, or a subscription that was never accepted would pass as one that was.
                done.await;
                Ok(Ok(Json::EMPTY))
            };
            return tokio::select! {
                ended = self.subscription(&filter, sink, &opened) => ended,
                over = held => over,
            };
        }
        let (demux, id) = (&self.connection.demux, next_id());
        let tell = async |method| {
            let params = Object::default().with("uri", Json::of(uri));
            // What the server logs meanwhile may be about this URI, so it is the caller's request.
            let call = Outgoing::internal(Era::Legacy, method, self.spec().sizes.list);
            let call = Outgoing { owner: CallOwner::of(caller, call.id), ..call };
            timeout(time_limit, self.exchange(&call, &params))
                .await
                .unwrap_or(Err(CallError::TimedOut))
        };
        let turn =
            timeout(time_limit, self.subscribing.lock()).await.map_err(|_| CallError::TimedOut)?;
        demux.watch(id, uri.clone(), sink.clone());
        let answer = tell("resources/subscribe").await;
        if !matches!(answer, Ok(Ok(_))) {
            demux.unwatch(id);
            return answer;
        }
        drop(turn);
        accepted();
        done.await;
        // Out of turn it could undo another's subscribe. Updates that nobody watches do no harm.
        let turn = timeout(time_limit, self.subscribing.lock()).await;
        if demux.unwatch(id) && turn.is_ok() && demux.end_reason().is_none() {
            let _ = tell("resources/unsubscribe").await;
        }
        answer
    }
}
