//! The gateway itself: its health, its config and its metrics.

use std::collections::BTreeMap;

use actix_web::web::Json;
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Admin, AdminError, Failure};
use crate::cluster::RedisHealth;
use crate::cluster::node_name;
use crate::gateway::{Gateway, Reloaded};
use crate::telemetry::Health;
use crate::{access, config};

const VERSION: &str = env!("CARGO_PKG_VERSION");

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

/// With `adminListen`, this request came to another port than that of the clients.
fn client_url(gateway: &Gateway, request: &HttpRequest) -> String {
    let live = gateway.live.load();
    let reached = live.base_url(request);
    match url::Url::parse(&reached) {
        Ok(mut url) if live.config.admin_listen.is_some() && live.config.public_url.is_none() => {
            let _ = url.set_port(Some(gateway.address.port()));
            url.origin().ascii_serialization()
        }
        _ => reached,
    }
}

/// What is running, and whether its last reload and its store are well.
#[utoipa::path(get, path = "/admin/api/status", responses((status = OK, body = NodeStatus)))]
pub(super) async fn status(Admin { gateway, .. }: Admin, request: HttpRequest) -> Json<NodeStatus> {
    let live = gateway.live.load();
    Json(NodeStatus {
        version: VERSION,
        started_at: gateway.telemetry.started_at,
        url: client_url(gateway, &request),
        config_path: live.config.path.as_ref().map(|path| path.display().to_string()),
        data_dir: live.config.data_dir.display().to_string(),
        uid: rustix::process::geteuid().as_raw(),
        env: ["PATH", "HOME"].map(|name| (name, std::env::var(name).ok())).into(),
        draining: gateway.drain.is_draining(),
        redis: gateway.cluster.map(|it| it.redis_health()),
        health: gateway.telemetry.health(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Cluster {
    nodes: Vec<Node>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: String,
    version: &'static str,
    /// Of the effective config, in which secrets are masked.
    config_hash: String,
    /// The state of each.
    servers: BTreeMap<String, &'static str>,
}

/// The nodes of this gateway, which is one.
#[utoipa::path(get, path = "/admin/api/cluster", responses((status = OK, body = Cluster)))]
pub(super) async fn cluster(Admin { gateway, .. }: Admin) -> Json<Cluster> {
    let live = gateway.live.load();
    let node = Node {
        id: gateway
            .cluster
            .map_or_else(|| node_name(gateway.address.port()), |it| it.id.to_string()),
        version: VERSION,
        config_hash: hex::encode(&config::digest(&live.config.effective().to_string())[..8]),
        servers: live
            .servers
            .iter()
            .map(|it| (it.spec.name.clone(), it.backend.status().state.name()))
            .collect(),
    };
    Json(Cluster { nodes: vec![node] })
}

/// The config in force, with defaults filled in and secrets masked.
#[utoipa::path(get, path = "/admin/api/config", responses((status = OK, body = Object)))]
pub(super) async fn config(admin: Admin) -> Json<serde_json::Value> {
    Json(admin.gateway.live.load().config.effective())
}

/// Reads the config again, and answers once the servers that it changed have restarted.
#[utoipa::path(post, path = "/admin/api/reload", responses((status = OK, body = Reloaded), (status = BAD_REQUEST, body = Failure, description = "Nothing has changed")))]
pub(super) async fn reload(admin: Admin) -> Result<Json<Reloaded>, AdminError> {
    admin.acts("reload", None);
    // On a task of its own, so that a client who leaves cannot stop it halfway.
    let reloaded = actix::spawn(admin.gateway.reload()).await.map_err(AdminError::internal)?;
    let (report, settled) = reloaded.map_err(|error| AdminError::Invalid(error.to_string()))?;
    settled.await;
    Ok(Json(report))
}

/// Prometheus metrics. `telemetry.metricsKey` opens this route too, and no other.
#[utoipa::path(get, path = "/metrics", responses((status = OK, content_type = "text/plain", body = String)))]
pub(super) async fn metrics(request: HttpRequest) -> Result<HttpResponse, AdminError> {
    let gateway = Gateway::of(&request);
    let metrics_key = gateway.live.load().config.telemetry.metrics_key;
    if !access::offered_keys(request.headers()).any(|key| Some(key) == metrics_key) {
        Admin::of(&request)?;
    }
    let text = gateway.telemetry.metrics.render(gateway).map_err(AdminError::internal)?;
    Ok(HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).body(text))
}
