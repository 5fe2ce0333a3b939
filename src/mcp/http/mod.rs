//! What every MCP request over HTTP goes through before its body is looked at.

pub(super) mod streamable;

use actix_web::http::Method;
use actix_web::http::header::{self, HeaderMap};
use actix_web::{HttpRequest, HttpResponse, web};
use greenroom_protocol::{mirror, sse};
use percent_encoding::percent_decode_str;

use super::error::{Manner, McpError, Reply};
use super::visit::Visit;
use super::{directory, respond, sse_entrance};
use crate::access::{self, metadata};
use crate::gateway::Gateway;

use crate::tunnel::Guest;
use crate::web::cors;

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

pub async fn handle(request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let gateway = Gateway::of(&request);
    let check =
        if Guest::of(&request).is_some() { access::local_origin } else { access::allowed_origin };
    let origin = check(request.headers(), &gateway.live.load().config);
    let response = match origin {
        Ok(Some(_)) if request.method() == Method::OPTIONS => {
            Ok(cors::preflight(request.headers()))
        }
        Err(denial) => Err(denial.into()),
        Ok(_) => enter(gateway, &request, payload).await,
    };
    let mut response = response.unwrap_or_else(|error| refuse(&request, error));
    if let Ok(Some(origin)) = origin {
        cors::allow(origin, response.headers_mut());
    }
    response
}

async fn enter(
    gateway: &'static Gateway,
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
        let pass = match Guest::of(request) {
            Some(guest) => guest.pass(&gateway.live.load())?,
            None => access::identify(request, server.as_deref()).await?,
        };
        let routes = &pass.principal.routes;
        let selection = request.uri().query().and_then(|query| routes.select(query));
        let route = routes.narrowed(server.as_deref(), selection).ok_or(McpError::NoServer)?;
        let streams = entrance == Entrance::Sse || accepts_events(headers);
        Visit::new(request, pass, route, streams)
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
        _ => visit.gateway.live.load().config.sizes.request,
    };
    Ok(crate::web::read_body(visit.gateway, headers, payload, limit).await?)
}

/// `*/*`, as curl sends it, is not taken for a yes.
fn accepts_events(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::ACCEPT)
        .any(|value| value.to_str().is_ok_and(|text| text.contains(sse::MEDIA_TYPE)))
}

fn refuse(request: &HttpRequest, error: McpError) -> HttpResponse {
    let gateway = Gateway::of(request);
    if let Some(reason) = error.refusal() {
        let live = gateway.live.load();
        let principal = match Guest::of(request) {
            Some(guest) => guest.pass(&live).ok().map(|pass| pass.principal.id().clone()),
            None => live.access.caller(request, &live.config),
        };
        gateway.note_refusal(request, principal, reason, error.to_string());
    }
    let challenge = match error {
        McpError::Denied(denial) if Guest::of(request).is_none() => {
            metadata::challenge(denial, request, &gateway.live.load())
        }
        _ => None,
    };
    let mut response = respond::json(Reply::refusal(error, Manner::LEGACY));
    if let Some(challenge) = challenge {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
