//! Serves the routes about the gateway itself: its health, its nodes, its config and its metrics.

use actix_web::web::{Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use greenroom_access::offered_keys;
use greenroom_api::{ClusterReport, ErrorReply, NodeStatus, Reloaded, Rollout};

use crate::auth::Admin;
use crate::cluster::{self, Action, NodeQuery, NodeSelector};
use crate::error::AdminError;
use crate::report;
use crate::service::AdminService;

/// Answers as long as the process runs.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK)))]
pub(super) async fn liveness() -> &'static str {
    "ok\n"
}

/// Says whether to send this node requests. A server that is down is no reason not to.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK), (status = SERVICE_UNAVAILABLE, description = "Shutting down, or refusing for want of Redis")))]
pub(super) async fn readiness(service: &AdminService) -> HttpResponse {
    match service.admission().is_draining() {
        true => HttpResponse::ServiceUnavailable().body("shutting down\n"),
        false if service.cluster().is_some_and(|it| it.is_refusing()) => {
            HttpResponse::ServiceUnavailable().body("Redis is unavailable\n")
        }
        false => HttpResponse::Ok().body("ready\n"),
    }
}

/// Says what is running, and whether its last reload and its store are healthy.
#[utoipa::path(get, path = "/admin/api/status", params(NodeSelector), responses((status = OK, body = NodeStatus)))]
pub(super) async fn status(
    admin: Admin,
    node: Query<NodeSelector>,
    request: HttpRequest,
) -> Result<HttpResponse, AdminError> {
    let reached =
        admin.service.dependencies.authenticator.directory().public_url.base_url(&request);
    let url = admin.service.client_url(reached);
    cluster::read(admin.service, &node, NodeQuery::Status { url }).await
}

/// Lists every node of this gateway. One that has not answered within two seconds is not `reachable`.
#[utoipa::path(get, path = "/admin/api/cluster", responses((status = OK, body = ClusterReport)))]
pub(super) async fn cluster(admin: Admin) -> Json<ClusterReport> {
    Json(cluster::overview(admin.service).await)
}

/// Returns the config in force, with defaults filled in and secrets masked.
#[utoipa::path(get, path = "/admin/api/config", params(NodeSelector), responses((status = OK, body = Object)))]
pub(super) async fn config(
    admin: Admin,
    node: Query<NodeSelector>,
) -> Result<HttpResponse, AdminError> {
    cluster::read(admin.service, &node, NodeQuery::Config).await
}

/// Has each node read its config again, and answers once the servers that it changed have restarted.
#[utoipa::path(post, path = "/admin/api/reload", params(NodeSelector), responses(
    (status = OK, body = Rollout<Reloaded>),
    (status = BAD_GATEWAY, body = Rollout<Reloaded>, description = "Only some nodes have reloaded"),
    (status = BAD_REQUEST, body = ErrorReply, description = "Nothing has changed"),
    (status = SERVICE_UNAVAILABLE, body = ErrorReply, description = "A file could not be read just now; the reload is retried until it applies"),
))]
pub(super) async fn reload(
    admin: Admin,
    node: Query<NodeSelector>,
) -> Result<HttpResponse, AdminError> {
    cluster::roll_out(&admin, &node, Action::Reload).await
}

/// Returns the Prometheus metrics. `telemetry.metricsKey` opens this route too, and no other.
#[utoipa::path(get, path = "/metrics", responses((status = OK, content_type = "text/plain", body = String)))]
pub(super) async fn metrics(request: HttpRequest) -> Result<HttpResponse, AdminError> {
    let service = AdminService::of(&request);
    let metrics_key = service.telemetry().settings().metrics_key;
    if !offered_keys(request.headers()).flatten().any(|key| Some(key) == metrics_key) {
        Admin::authenticate(&request).await?;
    }
    let text = report::metrics::render(service).await?;
    Ok(HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).body(text))
}
