//! Finds a provider's endpoints, starting from a server's 401 (RFC 9728 and RFC 8414).

use awc::http::{Method, header};
use greenroom_net::http::Origin;
use greenroom_protocol::spec::{Endpoint, HttpFlavor, OAuth};
use greenroom_protocol::user::user_fields;
use serde::Deserialize;
use url::Url;

use crate::challenge::Challenge;
use crate::error::OAuthError;
use crate::http::{GuardedClient, JSON, MAX_REDIRECTS, with_timeout};

const SERVER: &str = "the server";
const RESOURCE: &str = "the server's OAuth metadata";
const PROVIDER: &str = "the provider's metadata";
/// The request that draws a 401. It opens no session, and some servers ask for a token only after the
/// handshake.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

/// What discovery has learned about a server and its provider.
pub struct Discovered {
    /// The server's origin, which limits where its URLs may lead.
    pub origin: Origin,
    /// The resource that a token is asked for (RFC 8707).
    pub resource: String,
    /// The scopes of the config, or else those that the server asks for.
    pub scopes: Vec<String>,
    pub provider: Provider,
}

#[derive(Deserialize)]
struct Resource {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// An authorization server's metadata (RFC 8414).
#[derive(Deserialize)]
pub struct Provider {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// Returns true if an optional list in the metadata has this value.
pub fn is_listed(supported: &Option<Vec<String>>, wanted: &str) -> bool {
    supported.iter().flatten().any(|each| each == wanted)
}

/// Finds the provider of a server, and the resource and scopes to ask it for.
pub async fn discover(endpoint: &Endpoint, oauth: &OAuth) -> Result<Discovered, OAuthError> {
    let (url, origin) = (&endpoint.url, Origin::of(&endpoint.url).await);
    let http = GuardedClient { origin: &origin, roots: endpoint.extra_roots.as_deref() };
    let challenge = probe(http, endpoint).await?;
    let named = challenge.as_ref().and_then(|it| it.resource_metadata.as_deref());
    let urls = match named {
        Some(location) => vec![url.join(location).map_err(|_| OAuthError::Unreadable(SERVER))?],
        None => [path_of(url), ""].map(|it| well_known(url, "oauth-protected-resource", it)).into(),
    };
    let (resource, supported, provider) = match first::<Resource>(http, RESOURCE, urls).await? {
        Some(found) if !covers(&found.resource, url) => {
            return Err(OAuthError::Unusable(
                "the server's OAuth metadata is for another resource",
            ));
        }
        Some(Resource { resource, authorization_servers, scopes_supported }) => {
            let is_wanted = |it: &&String| oauth.issuer.as_ref().is_none_or(|own| same(own, it));
            let issuer =
                authorization_servers.iter().find(is_wanted).ok_or(OAuthError::Unusable(
                    "the server names no provider, or not the `issuer` of the config",
                ))?;
            let provider = provider(http, issuer).await?;
            let missing = OAuthError::Unusable("the server's provider publishes no OAuth metadata");
            (resource, scopes_supported, provider.ok_or(missing)?)
        }
        None if named.is_some() => return Err(OAuthError::Unreadable(RESOURCE)),
        // In 2025-03-26, a server's origin is its provider.
        None => {
            let own = url.origin().ascii_serialization();
            let found = provider(http, oauth.issuer.as_ref().unwrap_or(&own)).await?;
            let assumed = challenge.is_some() && oauth.issuer.is_none();
            let found = found.or_else(|| assumed.then(|| default_endpoints(url)));
            let missing = OAuthError::Unusable("the server offers no OAuth login");
            (own + path_of(url), None, found.ok_or(missing)?)
        }
    };
    let asked = challenge.map(|it| it.scopes).unwrap_or_default();
    let choices = [oauth.scopes.clone(), asked, supported.unwrap_or_default()];
    let scopes = choices.into_iter().find(|scopes| !scopes.is_empty()).unwrap_or_default();
    Ok(Discovered { origin, resource, scopes, provider })
}

/// Sends the server a request without a token. Returns its challenge, or None if it does not answer
/// 401.
async fn probe(
    http: GuardedClient<'_>,
    endpoint: &Endpoint,
) -> Result<Option<Challenge>, OAuthError> {
    let own = endpoint.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let own = own.filter(|(name, it)| *name != "authorization" && user_fields(it).next().is_none());
    let usual = [("content-type", JSON), ("accept", "application/json, text/event-stream")];
    let mut target = http.target(SERVER, &endpoint.url, &own.chain(usual).collect::<Vec<_>>())?;
    for _ in 0..=MAX_REDIRECTS {
        let sent = match endpoint.flavor {
            Some(HttpFlavor::Sse) => target.request(Method::GET).send(),
            _ => target.request(Method::POST).send_body(PROBE),
        };
        let response = with_timeout(SERVER, async { Ok(sent.await?) }).await?;
        if response.status() == 401 {
            return Ok(Some(Challenge::read(response.headers().get_all(header::WWW_AUTHENTICATE))));
        }
        let Some(moved) = target.redirect(&response) else { break };
        target = moved;
    }
    Ok(None)
}

async fn provider(http: GuardedClient<'_>, issuer: &str) -> Result<Option<Provider>, OAuthError> {
    let url = Url::parse(issuer).map_err(|_| OAuthError::Insecure(PROVIDER))?;
    let path = path_of(&url);
    let urls = vec![
        well_known(&url, "oauth-authorization-server", path),
        well_known(&url, "openid-configuration", path),
        at(&url, &format!("{path}/.well-known/openid-configuration")),
    ];
    match first::<Provider>(http, PROVIDER, urls).await? {
        Some(found) if !same(&found.issuer, issuer) => {
            Err(OAuthError::Unusable("the provider's metadata is for another issuer"))
        }
        found => Ok(found),
    }
}

/// Compares two issuers, ignoring a final slash. Both spellings have their metadata at the same URL, so
/// neither can impersonate another issuer.
fn same(one: &str, other: &str) -> bool {
    one.strip_suffix('/').unwrap_or(one) == other.strip_suffix('/').unwrap_or(other)
}

/// Returns the first document that is found at these URLs.
async fn first<T: serde::de::DeserializeOwned>(
    http: GuardedClient<'_>,
    what: &'static str,
    mut urls: Vec<Url>,
) -> Result<Option<T>, OAuthError> {
    urls.dedup();
    for location in urls {
        if let Some(found) = http.document(what, location).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Returns the endpoints that MCP 2025-03-26 assumes. That version also demands PKCE.
fn default_endpoints(server: &Url) -> Provider {
    Provider {
        issuer: server.origin().ascii_serialization(),
        authorization_endpoint: Some(at(server, "/authorize")),
        token_endpoint: at(server, "/token"),
        registration_endpoint: Some(at(server, "/register")),
        revocation_endpoint: None,
        scopes_supported: None,
        code_challenge_methods_supported: Some(vec!["S256".into()]),
        token_endpoint_auth_methods_supported: None,
        client_id_metadata_document_supported: None,
        authorization_response_iss_parameter_supported: None,
    }
}

/// Returns true if the resource is the server, or a path above it on the same origin.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let rest = path_of(server).strip_prefix(path_of(&resource));
        resource.origin() == server.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

fn path_of(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn well_known(url: &Url, name: &str, path: &str) -> Url {
    at(url, &format!("/.well-known/{name}{path}"))
}

fn at(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_what_lies_under_it() {
        let server = "https://a.example/team/mcp/?key=1".parse().expect("a URL");
        for own in
            ["https://a.example", "https://A.example:443/team/", "https://a.example/team/mcp"]
        {
            assert!(covers(own, &server), "{own}");
        }
        for other in
            ["https://a.example/te", "https://a.example/team/mcp/x", "http://a.example", ""]
        {
            assert!(!covers(other, &server), "{other}");
        }
    }
}
