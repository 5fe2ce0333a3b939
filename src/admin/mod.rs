//! The routes for the operator.

mod activity;
mod approval;
mod backup;
mod cluster;
mod dashboard;
mod events;
mod logins;
mod node;
mod openapi;
mod sandbox;
mod servers;
mod usage;

use std::sync::Arc;

use actix_web::http::{StatusCode, header};
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError, dev, web};
use futures_util::future::LocalBoxFuture;
use greenroom_storage::{Outage, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::cluster::{Ask, serve};
pub use self::sandbox::SandboxReport;
use crate::access::{self, Denial, Pass};
use crate::cluster::NodeId;
use crate::gateway::Gateway;
use crate::telemetry::{Denied, RequestId};

/// How the refusal of an unknown node begins.
pub const NO_NODE: &str = "there is no node";

/// The probes, which need no key.
pub fn probes(config: &mut web::ServiceConfig) {
    config.route("/healthz", web::to(node::liveness)).route("/readyz", web::to(node::readiness));
}

pub fn routes(config: &mut web::ServiceConfig) {
    let invalid = |error: &dyn std::error::Error| AdminError::Invalid(error.to_string()).into();
    let api = web::scope("/admin/api")
        .app_data(web::QueryConfig::default().error_handler(move |error, _| invalid(&error)))
        .service(web::resource("/servers").get(servers::list))
        .service(web::resource("/servers/{name}").get(servers::show))
        .service(web::resource("/servers/{name}/logs").get(servers::logs))
        .service(web::resource("/servers/{name}/tools").get(servers::tools))
        .service(web::resource("/servers/{name}/call").post(servers::call))
        .service(web::resource("/servers/{name}/start").post(servers::start))
        .service(web::resource("/servers/{name}/stop").post(servers::stop))
        .service(web::resource("/servers/{name}/restart").post(servers::restart))
        .service(web::resource("/servers/{name}/approval").get(approval::show))
        .service(web::resource("/servers/{name}/approve").post(approval::approve))
        .service(web::resource("/servers/{name}/login").get(logins::standing).post(logins::link))
        .service(web::resource("/servers/{name}/logins").get(logins::all))
        .service(web::resource("/servers/{name}/logout").post(logins::log_out))
        .service(web::resource("/providers").get(activity::providers))
        .service(web::resource("/calls").get(activity::calls))
        .service(web::resource("/series").get(activity::series))
        .service(web::resource("/sessions").get(activity::sessions))
        .service(web::resource("/events").get(events::feed))
        .service(web::resource("/usage").get(usage::usage))
        .service(web::resource("/status").get(node::status))
        .service(web::resource("/cluster").get(cluster::survey::cluster))
        .service(web::resource("/config").get(node::config))
        .service(web::resource("/reload").post(node::reload))
        .service(web::resource("/backup").post(backup::backup))
        .service(web::resource("/openapi.json").get(openapi::document))
        .default_service(web::to(async |_: Admin| Err::<HttpResponse, _>(AdminError::NoRoute)));
    config.service(api).service(web::resource("/metrics").get(node::metrics));
    dashboard::routes(config);
}

#[derive(Debug, thiserror::Error)]
enum AdminError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("there is no such route")]
    NoRoute,
    #[error("there is no server named {0:?}")]
    NoServer(String),
    #[error("{NO_NODE} {0:?}; `greenroom status` lists them")]
    NoNode(String),
    #[error("{0:?} fits more than one node; give its whole id")]
    SeveralNodes(String),
    #[error("the node {0} did not answer")]
    Silent(NodeId),
    #[error("no other node can be reached, since Redis is unavailable: {0}")]
    CutOff(String),
    #[error("what is withheld has changed since it was shown, so nothing was approved")]
    Overtaken,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Internal(String),
    #[error("Redis is unavailable: {0}")]
    Outage(#[from] Outage),
}

impl From<StoreError> for AdminError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Outage(outage) => outage.into(),
            other => Self::internal(other),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Failure {
    error: String,
}

impl AdminError {
    fn internal(error: impl std::error::Error) -> Self {
        Self::Internal(error.to_string())
    }

    fn status(&self) -> StatusCode {
        match self {
            Self::Denied(denial) => denial.status(),
            Self::NoRoute | Self::NoServer(_) | Self::NoNode(_) => StatusCode::NOT_FOUND,
            Self::Invalid(_) | Self::SeveralNodes(_) => StatusCode::BAD_REQUEST,
            Self::Silent(_) | Self::CutOff(_) | Self::Outage(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Overtaken => StatusCode::CONFLICT,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl ResponseError for AdminError {
    fn error_response(&self) -> HttpResponse {
        let extra = match self {
            Self::Denied(denial) => denial.header(),
            Self::Outage(_) => Some((header::RETRY_AFTER, 1.into())),
            _ => None,
        };
        let mut reply = HttpResponse::build(self.status());
        if let Some(header) = extra {
            reply.insert_header(header);
        }
        reply.json(Failure { error: self.to_string() })
    }
}

/// A handler that takes this is for admins only.
struct Admin {
    gateway: &'static Gateway,
    pass: Pass,
    request_id: RequestId,
}

impl Admin {
    async fn of(request: &HttpRequest) -> Result<Self, AdminError> {
        let (gateway, id) = (Gateway::of(request), RequestId::of(request));
        let (denial, principal) = match access::identify(request, None).await {
            Ok(pass) if pass.principal.admin => return Ok(Self { gateway, pass, request_id: id }),
            Ok(pass) if pass.has_key() => (Denial::NotAdmin, Some(pass.principal.id().clone())),
            Ok(_) | Err(Denial::Host) => (Denial::NoKey, None),
            Err(denial) => (denial, access::verified_id(request)),
        };
        Err(deny(gateway, id, principal, request.path(), denial))
    }
}

fn deny(
    gateway: &Gateway,
    id: RequestId,
    principal: Option<Arc<str>>,
    path: &str,
    denial: Denial,
) -> AdminError {
    let denied = Denied { id, principal, path, reason: denial.reason(), error: denial.to_string() };
    gateway.telemetry.denied(&gateway.live.load().config.telemetry, &denied);
    denial.into()
}

impl FromRequest for Admin {
    type Error = AdminError;
    type Future = LocalBoxFuture<'static, Result<Self, AdminError>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Self::of(&request).await })
    }
}
