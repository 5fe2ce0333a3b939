//! Serves `/v1/mcp/servers/{name}/login` and `logout`, for any user with a key or a token.

use std::collections::HashMap;

use actix_web::HttpRequest;
use actix_web::http::header::HOST;
use actix_web::web::{Json, Path, Payload};
use greenroom_access::web::read_body;
use greenroom_api::{LoggedOut, LoginLink, LoginStatus};
use greenroom_telemetry::RequestId;
use serde::Deserialize;

use super::attempts::FlowOwner;
use super::error::LoginError;
use super::flow::OpenAttempt;
use super::request::LoginRequest;
use crate::service::OAuthService;

const MAX_BODY_BYTES: usize = 64 << 10;

type Reply<T> = Result<Json<T>, LoginError>;

async fn login_request(request: &HttpRequest, server: &str) -> Result<LoginRequest, LoginError> {
    let service = OAuthService::of(request);
    let origin = service.authenticator.directory().public_url.allowed_origin(request);
    let identity = match origin {
        Ok(_) => service.authenticator.identify(request, Some(server)).await,
        Err(error) => Err(error),
    };
    match identity {
        Ok(identity) => LoginRequest::new(service, &identity.principal, server),
        Err(error) => {
            let (principal, reason) = (service.authenticator.caller(request), error.reason());
            let delay =
                service.telemetry.note_refusal(request, principal, reason, error.to_string());
            delay.wait().await;
            Err(error.into())
        }
    }
}

/// Returns where the browser of this request finds the gateway.
pub fn base_url_of(request: &HttpRequest) -> String {
    OAuthService::of(request).base_url(request.headers().get(HOST))
}

/// Tells the caller whether they are logged in to the server.
pub async fn status(request: HttpRequest, server: Path<String>) -> Reply<LoginStatus> {
    login_request(&request, &server).await?.status().await.map(Json)
}

/// Makes a link at which the caller can log in.
pub async fn link(request: HttpRequest, server: Path<String>) -> Reply<LoginLink> {
    let caller = login_request(&request, &server).await?;
    Ok(Json(caller.link(&base_url_of(&request), None).await?.reply()))
}

/// Ends the caller's login, or for an admin the shared one.
pub async fn log_out(request: HttpRequest, server: Path<String>) -> Reply<LoggedOut> {
    login_request(&request, &server).await?.log_out(&RequestId::of(&request)).await.map(Json)
}

/// Takes the code that a link's page shows.
pub async fn confirm(
    request: HttpRequest,
    server: Path<String>,
    body: Payload,
) -> Reply<LoginStatus> {
    #[derive(Deserialize)]
    struct CodeBody {
        code: String,
    }
    let caller = login_request(&request, &server).await?;
    let body = read_body(caller.service.admission, None, &request, body, MAX_BODY_BYTES).await;
    let typed = body.ok().and_then(|body| serde_json::from_slice::<CodeBody>(&body).ok());
    caller.accept_code(&typed.ok_or(LoginError::WrongCode)?.code).await?;
    caller.status().await.map(Json)
}

/// Begins a login in a terminal, and returns the provider's own URL.
pub async fn begin(request: HttpRequest, server: Path<String>) -> Reply<LoginLink> {
    let caller = login_request(&request, &server).await?;
    Ok(Json(caller.begin_in_terminal(&base_url_of(&request)).await?.reply()))
}

/// Finishes a login in a terminal, with the address at which the browser ended.
pub async fn finish(
    request: HttpRequest,
    server: Path<String>,
    body: Payload,
) -> Reply<LoginStatus> {
    let caller = login_request(&request, &server).await?;
    let body = read_body(caller.service.admission, None, &request, body, MAX_BODY_BYTES).await;
    let response =
        body.ok().and_then(|body| pasted_response(&body)).ok_or(LoginError::NoResponse)?;
    let open = OpenAttempt::by_response(caller.service, &response).await?;
    if open.login.principal.id() != caller.principal.id() || open.attempt.server != *server {
        return Err(LoginError::BegunElsewhere);
    }
    open.finish(&FlowOwner::Terminal, response, RequestId::of(&request)).await?;
    caller.status().await.map(Json)
}

/// Reads the provider's response from a pasted address. An address bar may leave out the scheme, and a
/// person may add quotes, so only the query counts.
fn pasted_response(body: &[u8]) -> Option<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct UrlBody {
        url: String,
    }
    let UrlBody { url } = serde_json::from_slice(body).ok()?;
    let url = url.trim().trim_matches(['"', '\'', '<', '>']);
    let query = url.split_once('?')?.1.split('#').next()?;
    Some(parse_response(query)).filter(|response| response.contains_key("state"))
}

/// Parses the query with which a provider sends the browser back.
pub fn parse_response(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}
