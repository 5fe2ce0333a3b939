//! What clients have been doing lately.

use std::cmp::Reverse;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::Query;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::cluster::{Ask, OnNode};
use super::{Admin, AdminError};
use crate::gateway::Gateway;
use crate::llm::ProviderReport;
use crate::mcp::{self, SessionReport};
use crate::telemetry::{CallRecord, Point, STEP_SECONDS};
use crate::{access, clock};

const USUAL_CALLS: usize = 100;

#[derive(Clone, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// The most to give. The default is 100, and 1,000 are kept.
    limit: Option<usize>,
    server: Option<String>,
    user: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Calls {
    #[schema(value_type = Vec<CallRecord>)]
    calls: Vec<Arc<CallRecord>>,
}

impl Calls {
    pub(super) fn of(gateway: &Gateway, filter: &Filter) -> Self {
        let wanted = |call: &Arc<CallRecord>| {
            filter.server.as_deref().is_none_or(|server| call.server.as_deref() == Some(server))
                && filter
                    .user
                    .as_deref()
                    .is_none_or(|user| access::subject(&call.principal) == user)
        };
        let all = gateway.telemetry.history.lock().calls().into_iter();
        Self { calls: all.filter(wanted).take(filter.limit.unwrap_or(USUAL_CALLS)).collect() }
    }
}

/// The latest requests, newest first, without their arguments. In a cluster each has its `node`, and
/// `nodes` lists those that answered.
#[utoipa::path(get, path = "/admin/api/calls", params(Filter, OnNode), responses((status = OK, body = Calls)))]
pub(super) async fn calls(
    admin: Admin,
    filter: Query<Filter>,
    on: Query<OnNode>,
) -> Result<HttpResponse, AdminError> {
    let limit = filter.limit.unwrap_or(USUAL_CALLS);
    let latest = |calls: &mut Vec<serde_json::Value>| {
        calls.sort_by_key(|call| Reverse(call["at"].as_u64()));
        calls.truncate(limit);
    };
    admin.merge(&on, Ask::Calls(filter.into_inner()), "calls", latest).await
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    step_seconds: u64,
    points: Vec<Point>,
}

impl Series {
    pub(super) fn of(gateway: &Gateway) -> Self {
        let points = gateway.telemetry.history.lock().points(clock::now());
        Self { step_seconds: STEP_SECONDS, points }
    }
}

/// One node's requests, errors and latency over the last 15 minutes, oldest first.
#[utoipa::path(get, path = "/admin/api/series", params(OnNode), responses((status = OK, body = Series)))]
pub(super) async fn series(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Series).await
}

#[derive(Serialize, ToSchema)]
pub struct Sessions {
    sessions: Vec<SessionReport>,
}

impl Sessions {
    pub(super) fn of(gateway: &Gateway) -> Self {
        Self { sessions: mcp::sessions(gateway) }
    }
}

/// The sessions that were active within the last hour, and the open streams of modern clients. In a
/// cluster a session is listed for each `node` that knows it, and `nodes` lists those that answered.
#[utoipa::path(get, path = "/admin/api/sessions", params(OnNode), responses((status = OK, body = Sessions)))]
pub(super) async fn sessions(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin
        .merge(&on, Ask::Sessions, "sessions", |all| {
            all.sort_by_cached_key(|it| it["user"].to_string())
        })
        .await
}

#[derive(Serialize, ToSchema)]
pub struct Providers {
    providers: Vec<ProviderReport>,
}

impl Providers {
    pub(super) fn of(gateway: &Gateway) -> Self {
        Self { providers: gateway.live.load().providers.iter().map(|it| it.report()).collect() }
    }
}

/// Each provider of models, and how one node's calls to it have been going.
#[utoipa::path(get, path = "/admin/api/providers", params(OnNode), responses((status = OK, body = Providers)))]
pub(super) async fn providers(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Providers).await
}
