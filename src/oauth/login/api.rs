//! `/v1/mcp/servers/{name}/login` and `logout`, for any user with a key or a token.

use std::collections::HashMap;

use actix_web::HttpRequest;
use actix_web::http::header::HOST;
use actix_web::web::{Json, Path, Payload};
use serde::Deserialize;

use super::attempts::Holder;
use super::flow::Found;
use super::{Applicant, Link, LoggedOut, LoginError, Standing, base_url};
use crate::access;
use crate::gateway::Gateway;
use crate::telemetry::RequestId;
use crate::web::read_body;

const LARGEST_ANSWER: usize = 64 << 10;

type Reply<T> = Result<Json<T>, LoginError>;

async fn applicant(request: &HttpRequest, server: &str) -> Result<Applicant, LoginError> {
    let (gateway, headers) = (Gateway::of(request), request.headers());
    let live = gateway.live.load_full();
    let pass = match access::allowed_origin(headers, &live.config) {
        Ok(_) => access::identify(request, Some(server)).await,
        Err(denial) => Err(denial),
    };
    let pass = pass.inspect_err(|denial| {
        let principal = access::verified_id(request);
        gateway.note_refusal(request, principal, denial.reason(), denial.to_string());
    })?;
    Applicant::new(gateway, &pass.principal, server)
}

pub fn reached(request: &HttpRequest) -> String {
    base_url(Gateway::of(request), request.headers().get(HOST))
}

pub async fn standing(request: HttpRequest, server: Path<String>) -> Reply<Standing> {
    applicant(&request, &server).await?.standing().await.map(Json)
}

pub async fn link(request: HttpRequest, server: Path<String>) -> Reply<Link> {
    applicant(&request, &server).await?.link(&reached(&request), None).await.map(Json)
}

pub async fn log_out(request: HttpRequest, server: Path<String>) -> Reply<LoggedOut> {
    applicant(&request, &server).await?.log_out(&RequestId::of(&request)).await.map(Json)
}

/// Takes the code that a link's page shows.
pub async fn confirm(request: HttpRequest, server: Path<String>, body: Payload) -> Reply<Standing> {
    #[derive(Deserialize)]
    struct Typed {
        code: String,
    }
    let caller = applicant(&request, &server).await?;
    let body = read_body(caller.gateway, request.headers(), body, LARGEST_ANSWER).await;
    let typed = body.ok().and_then(|body| serde_json::from_slice::<Typed>(&body).ok());
    caller.accept_code(&typed.ok_or(LoginError::WrongCode)?.code).await?;
    caller.standing().await.map(Json)
}

pub async fn begin(request: HttpRequest, server: Path<String>) -> Reply<Link> {
    applicant(&request, &server).await?.begin_in_terminal(&reached(&request)).await.map(Json)
}

pub async fn finish(request: HttpRequest, server: Path<String>, body: Payload) -> Reply<Standing> {
    let caller = applicant(&request, &server).await?;
    let body = read_body(caller.gateway, request.headers(), body, LARGEST_ANSWER).await;
    let answer = body.ok().and_then(|body| pasted_answer(&body)).ok_or(LoginError::NoAnswer)?;
    let found = Found::by_answer(caller.gateway, &answer).await?;
    if found.applicant.principal.id() != caller.principal.id() || found.attempt.server != *server {
        return Err(LoginError::Stranger);
    }
    found.finish(&Holder::Terminal, answer, RequestId::of(&request)).await?;
    caller.standing().await.map(Json)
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
