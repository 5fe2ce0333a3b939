//! `/v1/mcp/servers/{name}/login` and `logout`, for any user with a key or a token.

use std::collections::HashMap;

use actix_web::HttpRequest;
use actix_web::http::header::HOST;
use actix_web::web::{Json, Path, Payload};
use greenroom_access as access;
use greenroom_access::web::read_body;
use greenroom_telemetry::RequestId;
use serde::Deserialize;

use super::attempts::Holder;
use super::flow::Found;
use super::{LoggedOut, LoginError, LoginLink, LoginRequest, LoginStatus};
use crate::OAuthService;

const MAX_ANSWER_BYTES: usize = 64 << 10;

type Reply<T> = Result<Json<T>, LoginError>;

async fn applicant(request: &HttpRequest, server: &str) -> Result<LoginRequest, LoginError> {
    let service = OAuthService::of(request);
    let origin = service.authenticator.directory().public_url.allowed_origin(request);
    let pass = match origin {
        Ok(_) => service.authenticator.identify(request, Some(server)).await,
        Err(denial) => Err(denial),
    };
    let pass = pass.inspect_err(|denial| {
        let principal = access::verified_id(request);
        service.telemetry.note_refusal(request, principal, denial.reason(), denial.to_string());
    })?;
    LoginRequest::new(service, &pass.principal, server)
}

pub fn reached(request: &HttpRequest) -> String {
    OAuthService::of(request).base_url(request.headers().get(HOST))
}

pub async fn status(request: HttpRequest, server: Path<String>) -> Reply<LoginStatus> {
    applicant(&request, &server).await?.status().await.map(Json)
}

pub async fn link(request: HttpRequest, server: Path<String>) -> Reply<LoginLink> {
    applicant(&request, &server).await?.link(&reached(&request), None).await.map(Json)
}

pub async fn log_out(request: HttpRequest, server: Path<String>) -> Reply<LoggedOut> {
    applicant(&request, &server).await?.log_out(&RequestId::of(&request)).await.map(Json)
}

/// Takes the code that a link's page shows.
pub async fn confirm(
    request: HttpRequest,
    server: Path<String>,
    body: Payload,
) -> Reply<LoginStatus> {
    #[derive(Deserialize)]
    struct Typed {
        code: String,
    }
    let caller = applicant(&request, &server).await?;
    let body = read_body(caller.service.admission, request.headers(), body, MAX_ANSWER_BYTES).await;
    let typed = body.ok().and_then(|body| serde_json::from_slice::<Typed>(&body).ok());
    caller.accept_code(&typed.ok_or(LoginError::WrongCode)?.code).await?;
    caller.status().await.map(Json)
}

pub async fn begin(request: HttpRequest, server: Path<String>) -> Reply<LoginLink> {
    applicant(&request, &server).await?.begin_in_terminal(&reached(&request)).await.map(Json)
}

pub async fn finish(
    request: HttpRequest,
    server: Path<String>,
    body: Payload,
) -> Reply<LoginStatus> {
    let caller = applicant(&request, &server).await?;
    let body = read_body(caller.service.admission, request.headers(), body, MAX_ANSWER_BYTES).await;
    let answer = body.ok().and_then(|body| pasted_answer(&body)).ok_or(LoginError::NoAnswer)?;
    let found = Found::by_answer(caller.service, &answer).await?;
    if found.applicant.principal.id() != caller.principal.id() || found.attempt.server != *server {
        return Err(LoginError::Stranger);
    }
    found.finish(&Holder::Terminal, answer, RequestId::of(&request)).await?;
    caller.status().await.map(Json)
}

/// An address bar may leave out the scheme, and a person may add quotes, so only the query counts.
fn pasted_answer(body: &[u8]) -> Option<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct Pasted {
        url: String,
    }
    let Pasted { url } = serde_json::from_slice(body).ok()?;
    let url = url.trim().trim_matches(['"', '\'', '<', '>']);
    let query = url.split_once('?')?.1.split('#').next()?;
    Some(parse_answer(query)).filter(|answer| answer.contains_key("state"))
}

pub fn parse_answer(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}
