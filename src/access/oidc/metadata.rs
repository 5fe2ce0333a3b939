//! Tells a client where to sign in (RFC 9728).

use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::json;

use crate::access::Denial;
use crate::gateway::{Gateway, Live};
use crate::web::cors;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(web::scope(WELL_KNOWN).default_service(web::to(describe)));
}

/// Every name has a document, so that none tells which servers exist.
fn resource(path: &str) -> Option<&str> {
    let path = path.trim_end_matches('/');
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        [] => Some("/mcp"),
        ["mcp" | "sse"] | ["mcp", _] | ["mcp", _, "sse"] => Some(path),
        _ => None,
    }
}

async fn describe(request: HttpRequest) -> HttpResponse {
    let live = Gateway::of(&request).live.load();
    let path = request.uri().path().strip_prefix(WELL_KNOWN).and_then(resource);
    let mut response = match (live.config.oidc.as_ref().zip(path), request.method()) {
        (None, _) => HttpResponse::NotFound().json(json!({"error": "there is no such route"})),
        (_, &Method::OPTIONS) => cors::preflight(request.headers()),
        (Some((oidc, path)), &Method::GET | &Method::HEAD) => {
            let mut document = json!({
                "resource": live.base_url(&request) + path,
                "authorization_servers": [oidc.source.issuer],
                "bearer_methods_supported": ["header"],
            });
            if !oidc.scopes.is_empty() {
                document["scopes_supported"] = json!(oidc.scopes);
            }
            HttpResponse::Ok().json(document)
        }
        _ => HttpResponse::MethodNotAllowed().insert_header((header::ALLOW, "GET")).finish(),
    };
    let anyone = HeaderValue::from_static("*");
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, anyone);
    response
}

/// The denial's own challenge, with the way to the sign-in. None if there is none to offer.
pub fn challenge(denial: Denial, request: &HttpRequest, live: &Live) -> Option<HeaderValue> {
    let oidc = live.config.oidc.as_ref()?;
    let (_, plain) = denial.header().filter(|(name, _)| name == header::WWW_AUTHENTICATE)?;
    let path = resource(request.uri().path()).unwrap_or("/mcp");
    let url = format!("{}{WELL_KNOWN}{path}", live.base_url(request));
    let url = url.replace('"', "%22").replace('\\', "%5C");
    let mut challenge = format!(r#"{}, resource_metadata="{url}""#, plain.to_str().ok()?);
    if !oidc.scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
    }
    challenge.try_into().ok()
}
