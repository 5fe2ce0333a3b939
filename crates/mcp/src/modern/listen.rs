//! `subscriptions/listen`: a request that stays open, and carries the changes that it asked for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bytestring::ByteString;
use futures_util::future::join_all;
use greenroom_actors::Request;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, era, jsonrpc};
use parking_lot::Mutex;

use super::Leg;
use crate::error::{McpError, Reply};
use crate::outbox::Outbox;
use crate::road::Trip;
use crate::selection::Selection;

const MAX_LISTENERS: usize = 20_000;
const MAX_URIS: usize = 1000;
const URIS: &str = "resourceSubscriptions";

pub struct Listener {
    pub principal: Arc<str>,
    pub route: Option<Arc<str>>,
    pub selection: Option<Selection>,
    pub info: Option<Json>,
    pub subscriptions: usize,
    pub opened: Instant,
    kinds: Vec<Kind>,
    id: Json,
    outbox: Arc<Outbox>,
    /// Nothing may go before the acknowledgement.
    acknowledged: AtomicBool,
}

#[derive(Default)]
pub struct Listeners(Mutex<HashMap<usize, Arc<Listener>>>);

impl Listeners {
    pub fn all(&self) -> Vec<Arc<Listener>> {
        self.0.lock().values().cloned().collect()
    }

    /// Those that a change at this moment is news to.
    pub fn opened_by(&self, moment: Instant) -> Vec<Arc<Listener>> {
        self.0.lock().values().filter(|it| it.opened <= moment).cloned().collect()
    }
}

impl Listener {
    fn tagged(&self, mut params: Object) -> Object {
        params.edit(era::META, |meta| meta.set(era::SUBSCRIPTION_ID, self.id.clone()));
        params
    }

    fn send(&self, method: &str, params: Object) {
        self.outbox.push(jsonrpc::notification(method, &self.tagged(params)));
    }

    /// Tells the client which of its wishes are honoured.
    fn acknowledge(&self, uris: &[&ByteString]) {
        let honoured = self
            .kinds
            .iter()
            .fold(Object::default(), |all, kind| all.with(kind.filter(), Json::TRUE));
        let honoured = honoured.with_some(URIS, (!uris.is_empty()).then(|| Json::of(uris)));
        let params = Object::default().with("notifications", honoured.to_json());
        self.send("notifications/subscriptions/acknowledged", params);
        self.acknowledged.store(true, Ordering::Release);
    }

    pub fn list_changed(&self, kind: Kind) {
        if self.kinds.contains(&kind) {
            self.outbox.push_once(jsonrpc::notification(
                kind.announcement(),
                &self.tagged(Object::default()),
            ));
        }
    }
}

pub(super) async fn listen(trip: Trip, request: Request, leg: Leg) {
    let gateway = trip.visit.gateway;
    let listeners = &gateway.clients.listeners.0;
    let filter = request.params.object("notifications").unwrap_or_default();
    let uris: BTreeSet<ByteString> = filter.get(URIS).and_then(Json::decode).unwrap_or_default();
    if !leg.streams {
        let why = "subscriptions/listen needs `Accept: text/event-stream`";
        return leg.finish(&trip, Err(McpError::InvalidRequest(why)));
    }
    if uris.len() > MAX_URIS {
        let why = "at most 1000 resources may be subscribed to";
        return leg.finish(&trip, Err(McpError::InvalidRequest(why)));
    }
    let Some(_place) = gateway.clients.listening.try_acquire((), MAX_LISTENERS) else {
        return leg.finish(&trip, Err(McpError::Overloaded("too many streams are open")));
    };
    // For the records and for a shutdown, the request is over once it is accepted.
    let Leg { id, outbox, manner, receipt, .. } = leg;
    receipt.close(&trip, &Ok(Ok(Json::EMPTY)));
    let listener = Arc::new(Listener {
        principal: trip.caller.principal.clone(),
        route: trip.route().name.clone(),
        selection: trip.route().selection.clone(),
        info: trip.caller.info.clone(),
        subscriptions: uris.len(),
        kinds: Kind::ANNOUNCED
            .into_iter()
            .filter(|kind| filter.get(kind.filter()) == Some(&Json::TRUE))
            .collect(),
        id,
        outbox,
        opened: Instant::now(),
        acknowledged: AtomicBool::new(false),
    });
    let key = Arc::as_ptr(&listener).addr();
    let hold = async {
        let subscribe = async |uri| {
            let listener = listener.clone();
            let updated = move |params| {
                if listener.acknowledged.load(Ordering::Acquire) {
                    listener.send("notifications/resources/updated", params);
                }
            };
            Some((uri, trip.subscribe(uri, updated).await.ok()?.ok()?))
        };
        let (accepted, _subscriptions): (Vec<_>, Vec<_>) =
            join_all(uris.iter().map(subscribe)).await.into_iter().flatten().unzip();
        listener.acknowledge(&accepted);
        listeners.lock().insert(key, listener.clone());
        std::future::pending().await
    };
    tokio::select! {
        () = hold => {}
        () = trip.visit.pass.expired() => {}
        () = listener.outbox.closed() => {}
        () = gateway.admission.closing.cancelled() => {}
    }
    listeners.lock().remove(&key);
    let mut farewell = listener.tagged(Object::default());
    era::modernize(&mut farewell, false);
    listener.outbox.finish(Some(Reply::new(&listener.id, Ok(Ok(farewell.to_json())), manner)));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_change_is_news_only_to_a_stream_that_was_open_by_then() {
        let (listeners, opened) = (Listeners::default(), Instant::now());
        let listener = Listener {
            principal: "alice".into(),
            route: None,
            selection: None,
            info: None,
            subscriptions: 0,
            opened,
            kinds: vec![Kind::Tools],
            id: Json::EMPTY,
            outbox: Outbox::standing(),
            acknowledged: true.into(),
        };
        listeners.0.lock().insert(0, listener.into());
        assert_eq!(listeners.opened_by(opened).len(), 1);
        assert_eq!(listeners.opened_by(opened - Duration::from_micros(1)).len(), 0);
    }
}
