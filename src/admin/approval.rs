//! What a server has changed, and its approval.

use std::sync::Arc;

use actix_web::web::{self, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::servers::{self, Named, ServerReport};
use super::{Admin, AdminError, Failure};
use crate::access;
use crate::approval::{self, Gate, Review};
use crate::gateway::Gateway;
use crate::mcp::Server;

const BODY_BYTES: usize = 1024;

fn find(gateway: &Gateway, name: &str) -> Result<(Server, Arc<Gate>), AdminError> {
    let server = gateway.live.load().server(name).cloned();
    let server = server.ok_or_else(|| AdminError::NoServer(name.into()))?;
    let gate = server.gate.clone().ok_or_else(|| {
        AdminError::Invalid(format!("{name:?} does not have `approval: required`"))
    })?;
    Ok((server, gate))
}

/// What is withheld on any node, as a difference from what was approved.
#[utoipa::path(get, path = "/admin/api/servers/{name}/approval", params(Named), responses(
    (status = OK, body = Review),
    (status = BAD_REQUEST, body = Failure, description = "The server needs no approval"),
    (status = NOT_FOUND, body = Failure),
))]
pub(super) async fn show(
    admin: Admin,
    server: web::Path<Named>,
) -> Result<Json<Review>, AdminError> {
    let (server, gate) = find(admin.gateway, &server.name)?;
    Ok(Json(approval::review(admin.gateway, &server, &gate).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Shown {
    /// That of the changes that were shown.
    #[serde(default, deserialize_with = "never_null")]
    #[schema(nullable = false)]
    digest: Option<String>,
}

/// A script that has failed to find the digest must not approve everything.
fn never_null<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    String::deserialize(value).map(Some)
}

#[derive(Serialize, ToSchema)]
pub struct Approved {
    #[serde(flatten)]
    server: ServerReport,
    approved: Review,
}

/// Approves what is withheld; with a `digest`, only if that is still what was shown.
#[utoipa::path(post, path = "/admin/api/servers/{name}/approve", params(Named), request_body = Option<Shown>, responses(
    (status = OK, body = Approved),
    (status = CONFLICT, body = Failure, description = "Something else is withheld now, and nothing was approved"),
    (status = BAD_REQUEST, body = Failure),
    (status = NOT_FOUND, body = Failure),
))]
pub(super) async fn approve(
    admin: Admin,
    request: actix_web::HttpRequest,
    server: web::Path<Named>,
    body: web::Payload,
) -> Result<Json<Approved>, AdminError> {
    let (server, gate) = find(admin.gateway, &server.name)?;
    let body = crate::web::read_body(admin.gateway, request.headers(), body, BODY_BYTES).await.ok();
    let shown = body.and_then(|body| match body.trim_ascii() {
        [] => Some(Shown { digest: None }),
        text => serde_json::from_slice(text).ok(),
    });
    let Shown { digest } = shown.ok_or_else(|| {
        AdminError::Invalid(r#"the body must be empty, or {"digest": "..."}"#.into())
    })?;
    // On a task of its own, so that a client who leaves cannot part an approval from its audit entry.
    let work = actix::spawn(async move {
        let gateway = admin.gateway;
        let approved = approval::approve(gateway, &server, &gate, digest.as_deref()).await?;
        let approved = approved.ok_or(AdminError::Overtaken)?;
        if !approved.changes.is_empty() {
            let user = access::subject(admin.pass.principal.id());
            let (id, name) = (&admin.request_id, &server.spec.name);
            let tools: Vec<_> = approved.changes.iter().map(|change| &change.tool).collect();
            let entry = json!({"id": id, "user": user, "server": name, "tools": tools, "digest": approved.digest});
            tracing::info!(request_id = %id, user, server = name, "an admin approved its changes");
            gateway.telemetry.audit(&gateway.live.load().config.telemetry, "approval", &entry);
        }
        let server = servers::report(gateway, &server.backend).await;
        Ok::<_, AdminError>(Json(Approved { server, approved }))
    });
    work.await.map_err(AdminError::internal)?
}
