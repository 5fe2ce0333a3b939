//! What an entrance hands to an edge: who is calling, where, and how they can be answered.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{HOST, HeaderMap, HeaderValue};
use greenroom_access::{Identity, Principal};
use greenroom_actors::Headers;
use greenroom_cluster::Cluster;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::{Json, mirror};
use greenroom_telemetry::RequestId;

use super::error::Manner;
use super::route::Route;
use crate::route_table::RouteTable;
use crate::service::McpService;
use crate::tunnel::TunnelConnection;

#[derive(Clone)]
pub struct Visit {
    pub gateway: &'static McpService,
    pub id: RequestId,
    pub pass: Identity,
    pub guest: Option<TunnelConnection>,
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
    pub fn new(
        gateway: &'static McpService,
        request: &HttpRequest,
        pass: Identity,
        route: Arc<Route>,
        streams: bool,
    ) -> Self {
        let id = RequestId::of(request);
        let visit = Self::of(gateway, id, request.headers(), pass, route, streams);
        match TunnelConnection::of(request) {
            Some(guest) => Self { guest: Some(guest.clone()), host: None, ..visit },
            None => visit,
        }
    }

    pub fn of(
        gateway: &'static McpService,
        id: RequestId,
        all: &HeaderMap,
        pass: Identity,
        route: Arc<Route>,
        streams: bool,
    ) -> Self {
        let traced = era::TRACE_CONTEXT
            .into_iter()
            .map_while(|name| Some((name, Json::of(all.get(name)?.to_str().ok()?))));
        let live = gateway.table.load();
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
        let holds = move |live: &RouteTable| {
            pass.renewed(&live.directory)
                .is_some_and(|it| route.as_ref().is_none_or(|name| it.policy.allows_server(name)))
        };
        self.gateway.until_denied(holds)
    }
}

fn forwardable(headers: &HeaderMap, live: &RouteTable) -> Headers {
    let wanted = headers.iter().filter(|(name, _)| {
        name.as_str().starts_with(mirror::PARAM_PREFIX) || live.forwarded_headers.contains(name)
    });
    let mut kept: Headers = wanted
        .filter(|(_, value)| !live.directory.is_key(value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // The same credentials must look the same each time, and the map has no order.
    kept.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
    kept
}
