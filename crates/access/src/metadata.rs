//! Tells a client where to sign in (RFC 9728).

use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::json;

use crate::authenticator::Authenticator;
use crate::directory::Directory;
use crate::error::AuthError;
use crate::web::cors;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// Adds the route of the metadata documents.
pub fn routes(config: &mut web::ServiceConfig, authenticator: &'static Authenticator) {
    let handler = move |request: HttpRequest| {
        std::future::ready(describe(&request, &authenticator.directory()))
    };
    config.service(web::scope(WELL_KNOWN).default_service(web::to(handler)));
}

/// Returns the resource that a path names. Every server name has a document, so that none tells which
/// servers exist.
fn resource(path: &str) -> Option<&str> {
    let path = path.trim_end_matches('/');
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        [] => Some("/mcp"),
        ["mcp" | "sse"] | ["mcp", _] | ["mcp", _, "sse"] => Some(path),
        _ => None,
    }
}

fn describe(request: &HttpRequest, directory: &Directory) -> HttpResponse {
    let path = request.uri().path().strip_prefix(WELL_KNOWN).and_then(resource);
    let mut response = match (directory.oidc_settings().zip(path), request.method()) {
        (None, _) => HttpResponse::NotFound().json(json!({"error": "there is no such route"})),
        (_, &Method::OPTIONS) => cors::preflight(request.headers()),
        (Some((oidc, path)), &Method::GET | &Method::HEAD) => {
            let mut document = json!({
                "resource": directory.public_url.base_url(request) + path,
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

/// Returns the error's own challenge, extended with where to sign in. Returns None if there is no
/// sign-in to offer.
pub fn challenge(
    error: AuthError,
    request: &HttpRequest,
    directory: &Directory,
) -> Option<HeaderValue> {
    let oidc = directory.oidc_settings()?;
    let (_, plain) = error.header().filter(|(name, _)| name == header::WWW_AUTHENTICATE)?;
    let path = resource(request.uri().path()).unwrap_or("/mcp");
    let url = format!("{}{WELL_KNOWN}{path}", directory.public_url.base_url(request));
    let url = url.replace('"', "%22").replace('\\', "%5C");
    let mut challenge = format!(r#"{}, resource_metadata="{url}""#, plain.to_str().ok()?);
    if !oidc.scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
    }
    challenge.try_into().ok()
}
