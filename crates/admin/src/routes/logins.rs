//! Serves the routes by which an admin logs in to servers and out, and sees who else has.

use actix_web::http::header::HOST;
use actix_web::web::{Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use greenroom_api::{ErrorReply, LoggedOut, LoginLink, LoginList, LoginStatus};
use greenroom_config::principal_id;
use greenroom_oauth_client::{GrantOwner, LoginError, LoginRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::servers::ServerPath;
use crate::auth::Admin;
use crate::error::AdminError;

type Reply<T> = Result<Json<T>, AdminError>;

fn own_login(admin: &Admin, server: &str) -> Result<LoginRequest, LoginError> {
    LoginRequest::new(admin.service.dependencies.oauth, &admin.identity.principal, server)
}

/// Finds a server that has `oauth`, whether or not the admin's own group may use it.
fn shared_owner(admin: &Admin, server: &str) -> Result<GrantOwner, AdminError> {
    let spec = admin.service.server(server)?.spec;
    if spec.oauth.is_none() {
        return Err(LoginError::NoLogin(server.into()).into());
    }
    Ok(GrantOwner { spec, owner: None })
}

/// Says whether the admin is logged in to a server.
#[utoipa::path(get, path = "/admin/api/servers/{name}/login", params(ServerPath), responses((status = OK, body = LoginStatus), (status = NOT_FOUND, body = ErrorReply)))]
pub(super) async fn login_status(admin: Admin, server: Path<ServerPath>) -> Reply<LoginStatus> {
    Ok(Json(own_login(&admin, &server.name)?.status().await?))
}

/// Makes a link at which the admin logs in: for everybody in the mode `shared`, or else for themselves.
#[utoipa::path(post, path = "/admin/api/servers/{name}/login", params(ServerPath), responses((status = OK, body = LoginLink), (status = NOT_FOUND, body = ErrorReply)))]
pub(super) async fn link(
    admin: Admin,
    request: HttpRequest,
    server: Path<ServerPath>,
) -> Result<HttpResponse, AdminError> {
    let oauth = admin.service.dependencies.oauth;
    let base = admin.service.client_url(oauth.base_url(request.headers().get(HOST)));
    let link = own_login(&admin, &server.name)?.link(&base, None).await?;
    let reply = link.reply();
    Ok(oauth.trust_browser(&link, HttpResponse::Ok().json(reply)))
}

/// Lists every login to a server, and who made it.
#[utoipa::path(get, path = "/admin/api/servers/{name}/logins", params(ServerPath), responses((status = OK, body = LoginList), (status = NOT_FOUND, body = ErrorReply)))]
pub(super) async fn all(admin: Admin, server: Path<ServerPath>) -> Reply<LoginList> {
    let spec = shared_owner(&admin, &server.name)?.spec;
    let logins = admin.service.dependencies.oauth.logins(&spec).await?;
    Ok(Json(LoginList { logins }))
}

/// The query parameter that says whose login to end.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogoutQuery {
    /// This is a login's `owner`, or the name of a user, even one who was removed. Without it, the
    /// admin's own login or the shared one is ended.
    user: Option<String>,
}

/// Revokes a login, and forgets it.
#[utoipa::path(post, path = "/admin/api/servers/{name}/logout", params(ServerPath, LogoutQuery), responses((status = OK, body = LoggedOut), (status = NOT_FOUND, body = ErrorReply)))]
pub(super) async fn log_out(
    admin: Admin,
    server: Path<ServerPath>,
    query: Query<LogoutQuery>,
) -> Reply<LoggedOut> {
    let Some(user) = query.user.as_deref() else {
        return Ok(Json(own_login(&admin, &server.name)?.log_out(&admin.request_id).await?));
    };
    let (oauth, shared) = (admin.service.dependencies.oauth, shared_owner(&admin, &server.name)?);
    let owners = oauth.owners_of(&server.name).await.map_err(LoginError::from)?;
    let configured = principal_id::user_id(user);
    let find = |wanted: &str| owners.iter().find(|id| ***id == *wanted);
    let by_id = find(user).or_else(|| find(&configured));
    let found = by_id.or_else(|| owners.iter().find(|id| principal_id::subject(id) == user));
    let owner = GrantOwner { owner: Some(found.cloned().unwrap_or(configured)), ..shared };
    Ok(Json(oauth.log_out(&admin.request_id, &admin.identity.principal, &owner).await?))
}
