//! What every MCP request over HTTP goes through before its body is looked at.

pub(super) mod streamable;

use actix_web::http::Method;
use actix_web::http::header::{self, HeaderMap};
use actix_web::{HttpRequest, HttpResponse, web};
use greenroom_access::web::cors;
use greenroom_access::{AuthError, metadata};
use greenroom_protocol::{mirror, sse};
use percent_encoding::percent_decode_str;

use super::error::{Manner, McpError, Reply};
use super::visit::Visit;
use super::{directory, respond, sse_entrance};
use crate::service::McpService;
use crate::tunnel::TunnelConnection;

#[derive(PartialEq)]
enum Entrance {
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
    Directory,
}

/// The entrance, and the server that the path names.
fn parse_path(path: &str) -> Option<(Entrance, Option<String>)> {
    let mut segments = path.trim_end_matches('/').split('/').skip(1);
    let decode = |name| percent_decode_str(name).decode_utf8().ok().map(Into::into);
    match [(); 4].map(|()| segments.next()) {
        [Some("mcp"), None, ..] => Some((Entrance::Streamable, None)),
        [Some("mcp"), Some(name), None, _] => Some((Entrance::Streamable, Some(decode(name)?))),
        [Some("mcp"), Some(name), Some("sse"), None] => Some((Entrance::Sse, Some(decode(name)?))),
        [Some("sse"), None, ..] => Some((Entrance::Sse, None)),
        [Some("v1"), ..] => Some((Entrance::Directory, None)),
        _ => None,
    }
}

pub async fn handle(
    gateway: &'static McpService,
    request: HttpRequest,
    payload: web::Payload,
) -> HttpResponse {
    let origin = gateway.authenticator.directory().public_url.allowed_origin(&request);
    let response = match origin {
        Ok(Some(_)) if request.method() == Method::OPTIONS => {
            Ok(cors::preflight(request.headers()))
        }
        Err(denial) => Err(denial.into()),
        Ok(_) => enter(gateway, &request, payload).await,
    };
    let mut response = response.unwrap_or_else(|error| refuse(gateway, &request, error));
    if let Ok(Some(origin)) = origin {
        cors::allow(origin, response.headers_mut());
    }
    response
}

async fn enter(
    gateway: &'static McpService,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, McpError> {
    let (entrance, server) = parse_path(request.uri().path()).ok_or(McpError::NoServer)?;
    let (method, headers) = (request.method(), request.headers());
    let in_session = headers.contains_key(mirror::SESSION);
    let allowed = match entrance {
        Entrance::Streamable => {
            method == Method::POST
                || (in_session && matches!(*method, Method::GET | Method::DELETE))
        }
        Entrance::Sse => {
            method == Method::GET || (method == Method::POST && !request.query_string().is_empty())
        }
        Entrance::Directory => method == Method::GET,
    };
    if !allowed {
        let usual = if entrance == Entrance::Streamable { "POST" } else { "GET" };
        return Err(McpError::HttpMethod(usual));
    }
    let visit = {
        let pass = gateway.authenticator.identify(request, server.as_deref()).await?;
        let live = gateway.table.load();
        let (pass, routes) = live.admit(pass).ok_or(AuthError::UnknownKey)?;
        let selection = request.uri().query().and_then(|query| routes.select(query));
        let route = routes.narrowed(server.as_deref(), selection).ok_or(McpError::NoServer)?;
        let streams = entrance == Entrance::Sse || accepts_events(headers);
        Visit::new(gateway, request, pass, route, streams)
    };
    match (entrance, method.clone()) {
        (Entrance::Streamable, Method::POST) => {
            let body = read_body(&visit, headers, payload).await?;
            streamable::post(visit, headers, body).await
        }
        (Entrance::Streamable, Method::GET) => Box::pin(streamable::get(&visit, headers)).await,
        (Entrance::Streamable, _) => streamable::delete(&visit, headers).await,
        (Entrance::Sse, Method::GET) => sse_entrance::open(&visit, request),
        (Entrance::Sse, _) => Box::pin(sse_entrance::enter(visit, request, payload)).await,
        (Entrance::Directory, _) => Ok(Box::pin(directory::list(&visit, request)).await),
    }
}

pub async fn read_body(
    visit: &Visit,
    headers: &HeaderMap,
    payload: web::Payload,
) -> Result<bytes::Bytes, McpError> {
    let limit = match &visit.route.servers[..] {
        [only] if !visit.route.is_merged() => only.spec.sizes.request,
        _ => visit.gateway.table.load().max_request_bytes,
    };
    Ok(greenroom_access::web::read_body(visit.gateway.admission, headers, payload, limit).await?)
}

/// `*/*`, as curl sends it, is not taken for a yes.
fn accepts_events(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::ACCEPT)
        .any(|value| value.to_str().is_ok_and(|text| text.contains(sse::MEDIA_TYPE)))
}

fn refuse(gateway: &McpService, request: &HttpRequest, error: McpError) -> HttpResponse {
    if let Some(reason) = error.refusal() {
        let principal = gateway.authenticator.caller(request);
        gateway.telemetry.note_refusal(request, principal, reason, error.to_string());
    }
    let challenge = match error {
        McpError::Denied(denial) if TunnelConnection::of(request).is_none() => {
            metadata::challenge(denial, request, &gateway.authenticator.directory())
        }
        _ => None,
    };
    let mut response = respond::json(Reply::refusal(error, Manner::LEGACY));
    if let Some(challenge) = challenge {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
