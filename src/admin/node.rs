//! The gateway itself: its health, its config and its metrics.

use std::collections::BTreeMap;

use actix_web::web::Query;
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use utoipa::ToSchema;

use super::cluster::{Acted, Action, Ask, OnNode};
use super::{Admin, AdminError, Failure};
use crate::access;
use crate::cluster::RedisHealth;
use crate::gateway::{Gateway, Reloaded};
use crate::telemetry::Health;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Whether the process answers.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK)))]
pub(super) async fn liveness() -> &'static str {
    "ok\n"
}

/// Whether to send it requests. A server that is down is no reason not to.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK), (status = SERVICE_UNAVAILABLE, description = "Shutting down, or refusing for want of Redis")))]
pub(super) async fn readiness(request: HttpRequest) -> HttpResponse {
    let gateway = Gateway::of(&request);
    match gateway.drain.is_draining() {
        true => HttpResponse::ServiceUnavailable().body("shutting down\n"),
        false if gateway.cluster.is_some_and(|it| it.is_refusing()) => {
            HttpResponse::ServiceUnavailable().body("Redis is unavailable\n")
        }
        false => HttpResponse::Ok().body("ready\n"),
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    version: &'static str,
    /// Milliseconds since 1970.
    started_at: u64,
    /// Where clients find the gateway.
    url: String,
    /// Null for the built-in config.
    config_path: Option<String>,
    data_dir: String,
    /// The user that stdio servers run as.
    uid: u32,
    /// `PATH` and `HOME`, as stdio servers get them.
    env: BTreeMap<&'static str, Option<String>>,
    draining: bool,
    /// Null for a single node.
    redis: Option<RedisHealth>,
    #[serde(flatten)]
    health: Health,
}

fn client_url(gateway: &Gateway, request: &HttpRequest) -> String {
    for_clients(gateway, gateway.live.load().base_url(request))
}

/// With `adminListen`, an admin's request has reached another port than that of the clients.
pub(super) fn for_clients(gateway: &Gateway, reached: String) -> String {
    let live = gateway.live.load();
    match url::Url::parse(&reached) {
        Ok(mut url) if live.config.admin_listen.is_some() && live.config.public_url.is_none() => {
            let _ = url.set_port(Some(gateway.address.port()));
            url.origin().ascii_serialization()
        }
        _ => reached,
    }
}

/// What is running, and whether its last reload and its store are well.
#[utoipa::path(get, path = "/admin/api/status", params(OnNode), responses((status = OK, body = NodeStatus)))]
pub(super) async fn status(
    admin: Admin,
    on: Query<OnNode>,
    request: HttpRequest,
) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Status { url: client_url(admin.gateway, &request) }).await
}

pub(super) fn about(gateway: &Gateway, url: String) -> NodeStatus {
    let live = gateway.live.load();
    NodeStatus {
        version: VERSION,
        started_at: gateway.telemetry.started_at,
        url,
        config_path: live.config.path.as_ref().map(|path| path.display().to_string()),
        data_dir: live.config.data_dir.display().to_string(),
        uid: rustix::process::geteuid().as_raw(),
        env: ["PATH", "HOME"].map(|name| (name, std::env::var(name).ok())).into(),
        draining: gateway.drain.is_draining(),
        redis: gateway.cluster.map(|it| it.redis_health()),
        health: gateway.telemetry.health(),
    }
}

/// The config in force, with defaults filled in and secrets masked.
#[utoipa::path(get, path = "/admin/api/config", params(OnNode), responses((status = OK, body = Object)))]
pub(super) async fn config(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Config).await
}

/// Has each node read its config again, and answers once the servers that it changed have restarted.
#[utoipa::path(post, path = "/admin/api/reload", params(OnNode), responses(
    (status = OK, body = Acted<Reloaded>),
    (status = BAD_GATEWAY, body = Acted<Reloaded>, description = "Only some nodes have reloaded"),
    (status = BAD_REQUEST, body = Failure, description = "Nothing has changed"),
    (status = SERVICE_UNAVAILABLE, body = Failure, description = "A file could not be read just now; the reload is retried until it applies"),
))]
pub(super) async fn reload(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin.act(&on, Action::Reload).await
}

/// Prometheus metrics. `telemetry.metricsKey` opens this route too, and no other.
#[utoipa::path(get, path = "/metrics", responses((status = OK, content_type = "text/plain", body = String)))]
pub(super) async fn metrics(request: HttpRequest) -> Result<HttpResponse, AdminError> {
    let gateway = Gateway::of(&request);
    let metrics_key = gateway.live.load().config.telemetry.metrics_key;
    if !access::offered_keys(request.headers()).flatten().any(|key| Some(key) == metrics_key) {
        Admin::of(&request).await?;
    }
    let states = super::servers::states(gateway).await;
    let text = gateway.telemetry.metrics.render(gateway, &states).map_err(AdminError::internal)?;
    Ok(HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).body(text))
}
