//! Logs in to servers and out, and shows who has.

use actix_web::http::header::HOST;
use actix_web::web::{Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::servers::Named;
use super::{Admin, Failure};
use crate::access;
use crate::oauth::login::{self, Applicant, Link, LoggedOut, LoginError, LoginReport, Standing};
use crate::oauth::{self, Grantee};

type Reply<T> = Result<Json<T>, LoginError>;

impl Admin {
    fn applicant(&self, server: &Named) -> Result<Applicant, LoginError> {
        Applicant::new(self.gateway, &self.pass.principal, &server.name)
    }

    /// Whether or not the admin's own group may use the server.
    fn grantee(&self, server: &Named) -> Result<Grantee, LoginError> {
        let spec = self.gateway.live.load().server(&server.name).map(|it| it.spec.clone());
        let spec = spec.ok_or_else(|| LoginError::NoServer(server.name.clone()))?;
        if spec.oauth.is_none() {
            return Err(LoginError::NoLogin(server.name.clone()));
        }
        Ok(Grantee { spec, owner: None })
    }
}

/// Whether the admin is logged in to a server.
#[utoipa::path(get, path = "/admin/api/servers/{name}/login", params(Named), responses((status = OK, body = Standing), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn standing(admin: Admin, server: Path<Named>) -> Reply<Standing> {
    admin.applicant(&server)?.standing().await.map(Json)
}

/// A link at which the admin logs in: for everybody in the mode `shared`, or else for themselves.
#[utoipa::path(post, path = "/admin/api/servers/{name}/login", params(Named), responses((status = OK, body = Link), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn link(
    admin: Admin,
    request: HttpRequest,
    server: Path<Named>,
) -> Result<HttpResponse, LoginError> {
    let base = login::base_url(admin.gateway, request.headers().get(HOST));
    let base = super::node::for_clients(admin.gateway, base);
    let link = admin.applicant(&server)?.link(&base, None).await?;
    Ok(login::trust_browser(admin.gateway, &link, HttpResponse::Ok().json(&link)))
}

#[derive(Serialize, ToSchema)]
pub struct Logins {
    logins: Vec<LoginReport>,
}

/// Every login to a server, and who made it.
#[utoipa::path(get, path = "/admin/api/servers/{name}/logins", params(Named), responses((status = OK, body = Logins), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn all(admin: Admin, server: Path<Named>) -> Reply<Logins> {
    let logins = login::logins(admin.gateway, &admin.grantee(&server)?.spec).await?;
    Ok(Json(Logins { logins }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Whose {
    /// A login's `owner`, or the name of a user, even one who was removed. Without it, the admin's own or the shared one.
    user: Option<String>,
}

/// Revokes a login, and forgets it.
#[utoipa::path(post, path = "/admin/api/servers/{name}/logout", params(Named, Whose), responses((status = OK, body = LoggedOut), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn log_out(
    admin: Admin,
    server: Path<Named>,
    whose: Query<Whose>,
) -> Reply<LoggedOut> {
    let Some(user) = whose.user.as_deref() else {
        return admin.applicant(&server)?.log_out(&admin.request_id).await.map(Json);
    };
    let grantee = admin.grantee(&server)?;
    let (owners, configured) =
        (oauth::owners_of(admin.gateway, &server.name).await?, access::user_id(user));
    let find = |wanted: &str| owners.iter().find(|id| ***id == *wanted);
    let by_id = find(user).or_else(|| find(&configured));
    let found = by_id.or_else(|| owners.iter().find(|id| access::subject(id) == user));
    let grantee = Grantee { owner: Some(found.cloned().unwrap_or(configured)), ..grantee };
    login::log_out(admin.gateway, &admin.request_id, &admin.pass.principal, &grantee)
        .await
        .map(Json)
}
