//! What an entrance hands to an edge: who is calling, where, and how they can be answered.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{HOST, HeaderMap, HeaderValue};
use greenroom_actors::Headers;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::{Json, mirror};

use super::error::Manner;
use super::route::Route;
use crate::access::{Pass, Principal};
use crate::cluster::Cluster;
use crate::gateway::{Gateway, Live};
use crate::telemetry::RequestId;
use crate::tunnel::Guest;

#[derive(Clone)]
pub struct Visit {
    pub gateway: &'static Gateway,
    pub id: RequestId,
    pub pass: Pass,
    pub guest: Option<Guest>,
    /// The address at which the client reached the gateway, if a link to a login may need it.
    pub host: Option<HeaderValue>,
    pub route: Arc<Route>,
    /// Those that may go on to a server.
    pub headers: Headers,
    /// From the headers, as members of `_meta`.
    pub trace_context: Vec<(&'static str, Json)>,
    /// The client can take messages before the reply.
    pub streams: bool,
    /// By another node, so it goes to no third.
    pub carried: bool,
}

impl Visit {
    pub fn new(request: &HttpRequest, pass: Pass, route: Arc<Route>, streams: bool) -> Self {
        let (gateway, id) = (Gateway::of(request), RequestId::of(request));
        let visit = Self::of(gateway, id, request.headers(), pass, route, streams);
        match Guest::of(request) {
            Some(guest) => Self { guest: Some(guest.clone()), host: None, ..visit },
            None => visit,
        }
    }

    pub fn of(
        gateway: &'static Gateway,
        id: RequestId,
        all: &HeaderMap,
        pass: Pass,
        route: Arc<Route>,
        streams: bool,
    ) -> Self {
        let traced = era::TRACE_CONTEXT
            .into_iter()
            .map_while(|name| Some((name, Json::of(all.get(name)?.to_str().ok()?))));
        let live = gateway.live.load();
        let headers = forwardable(all, &live);
        Self {
            gateway,
            id,
            pass,
            guest: None,
            host: live.has_oauth.then(|| all.get(HOST).cloned()).flatten(),
            route,
            headers,
            trace_context: traced.collect(),
            streams,
            carried: false,
        }
    }

    /// The cluster, if the request may still go to another node.
    pub fn onward(&self) -> Option<&'static Cluster> {
        self.gateway.cluster.filter(|_| !self.carried)
    }

    pub fn principal(&self) -> &Arc<Principal> {
        &self.pass.principal
    }

    pub fn manner(&self, era: Era) -> Manner {
        Manner { era, plain: !self.route.is_merged() && !self.streams }
    }

    /// Ends once a reload has taken away this key, or its access to this route.
    pub fn revoked(&self) -> impl Future<Output = ()> + use<> {
        let (pass, route) = (self.pass.clone(), self.route.name.clone());
        let holds = move |live: &Live| {
            pass.renewed(&live.access).is_some_and(|it| it.routes.get(route.as_deref()).is_some())
        };
        self.gateway.until_denied(holds)
    }
}

fn forwardable(headers: &HeaderMap, live: &Live) -> Headers {
    let wanted = headers.iter().filter(|(name, _)| {
        name.as_str().starts_with(mirror::PARAM_PREFIX) || live.forwarded.contains(name)
    });
    let mut kept: Headers = wanted
        .filter(|(_, value)| !live.access.is_key(value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // The same credentials must look the same each time, and the map has no order.
    kept.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
    kept
}
