//! Reads who a request is from. The peer's address plays no part: behind a proxy, everyone has the same.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::oidc::{self, Flaw, Token};
use super::{Access, Principal};
use crate::config::{self, Config, KeyDigest};
use crate::gateway::Gateway;

const GOOGLE_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// A timer does not follow the wall clock, by which tokens expire.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("a key is needed, as `Authorization: Bearer KEY` or `X-Api-Key: KEY`")]
    NoKey,
    #[error("the key is not known")]
    UnknownKey,
    #[error(
        "the key is not known: a key needs {} characters or more, and `greenroom key` makes one",
        config::MIN_KEY_LENGTH
    )]
    ShortKey,
    #[error("this Origin is not allowed; see allowedOrigins")]
    Origin,
    #[error("without a key, the Host must be loopback or that of publicUrl")]
    Host,
    #[error("the Host must be loopback")]
    NotLoopback,
    #[error("this needs an admin's key")]
    NotAdmin,
    #[error("this needs the gateway's own key, the one in admin.key")]
    NotOwnKey,
    #[error("the token {0}")]
    Token(#[from] Flaw),
    #[error("the token names none of the gateway's groups")]
    NoGroup,
    #[error("the token's user has been denied access")]
    Barred,
    #[error("the token cannot be checked, since the identity provider's keys could not be fetched")]
    IssuerDown,
}

impl Denial {
    pub fn status(self) -> StatusCode {
        match self {
            Self::NoKey | Self::UnknownKey | Self::ShortKey | Self::Token(_) => {
                StatusCode::UNAUTHORIZED
            }
            Self::Origin
            | Self::Host
            | Self::NotLoopback
            | Self::NotAdmin
            | Self::NotOwnKey
            | Self::NoGroup
            | Self::Barred => StatusCode::FORBIDDEN,
            Self::IssuerDown => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::NoKey | Self::UnknownKey | Self::ShortKey => "key",
            Self::Token(_) | Self::NoGroup | Self::Barred => "token",
            Self::Origin | Self::Host | Self::NotLoopback => "origin",
            Self::NotAdmin | Self::NotOwnKey => "not_admin",
            Self::IssuerDown => "outage",
        }
    }

    pub fn header(self) -> Option<(HeaderName, HeaderValue)> {
        let challenge = match self {
            Self::NoKey => r#"Bearer realm="greenroom""#,
            Self::UnknownKey | Self::ShortKey | Self::Token(_) => {
                r#"Bearer realm="greenroom", error="invalid_token""#
            }
            Self::IssuerDown => return Some((header::RETRY_AFTER, oidc::PAUSE.as_secs().into())),
            Self::Origin
            | Self::Host
            | Self::NotLoopback
            | Self::NotAdmin
            | Self::NotOwnKey
            | Self::NoGroup
            | Self::Barred => return None,
        };
        Some((header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge)))
    }
}

/// A principal, with what showed it.
#[derive(Clone)]
pub struct Pass {
    pub principal: Arc<Principal>,
    proof: Proof,
}

#[derive(Clone)]
enum Proof {
    /// None for an anonymous caller.
    Key(Option<KeyDigest>),
    /// Another node has checked the key, and goes on watching it.
    Vouched,
    Token(Arc<Token>),
}

impl Pass {
    pub fn vouched(access: &Access, principal: &str) -> Option<Self> {
        Some(Self { principal: access.principal(principal)?, proof: Proof::Vouched })
    }

    pub fn of_token(access: &Access, token: Arc<Token>) -> Result<Self, Denial> {
        let principal = access.sign_in.as_ref().ok_or(Denial::UnknownKey)?.admit(&token)?;
        Ok(Self { principal, proof: Proof::Token(token) })
    }

    /// A token counts as one.
    pub fn has_key(&self) -> bool {
        matches!(self.proof, Proof::Key(Some(_)) | Proof::Token(_))
    }

    pub fn token(&self) -> Option<&Arc<Token>> {
        if let Proof::Token(token) = &self.proof { Some(token) } else { None }
    }

    /// The same caller under another config, if the key or the token still lets them in. Expiry
    /// plays no part, so that a reply that is under way is finished.
    pub fn renewed(&self, access: &Access) -> Option<Arc<Principal>> {
        let id = self.principal.id();
        match &self.proof {
            Proof::Key(key) => access.holder(key.as_ref()).filter(|it| it.id() == id).cloned(),
            Proof::Vouched => access.principal(id),
            Proof::Token(token) => access.sign_in.as_ref()?.admit(token).ok(),
        }
    }

    pub fn under(&self, access: &Access) -> Option<Self> {
        Some(Self { principal: self.renewed(access)?, proof: self.proof.clone() })
    }

    /// Ends when the token expires, as a stream with no end of its own then should. Never, for a key.
    pub fn expired(&self) -> impl Future<Output = ()> + use<> {
        let token = self.token().cloned();
        async move {
            let Some(token) = token else { return std::future::pending().await };
            while !token.has_expired() {
                Box::pin(tokio::time::sleep(token.time_left().min(CLOCK_CHECK))).await;
            }
        }
    }
}

fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Either header may hold the key, since the other may be meant for a server.
fn offered(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    headers.get(header::AUTHORIZATION).and_then(bearer).into_iter().chain(text(headers, API_KEY))
}

/// Returns the digest of each key in the headers, or `None` for one that is too short to count.
pub fn offered_keys(headers: &HeaderMap) -> impl Iterator<Item = Option<KeyDigest>> {
    offered(headers).map(config::offered_digest)
}

/// By a key, or else by a token. `server` is the one of `/mcp/{server}`, which a token may be for alone.
pub async fn identify(request: &HttpRequest, server: Option<&str>) -> Result<Pass, Denial> {
    let (gateway, headers) = (Gateway::of(request), request.headers());
    match by_key(gateway, offered_keys(headers), headers) {
        Err(Denial::UnknownKey) => {
            Box::pin(oidc::enter(gateway, request, offered(headers), server)).await
        }
        settled => settled,
    }
}

/// Identifies the holder of a key or a token that came in a request's body.
pub async fn identify_credential(
    request: &HttpRequest,
    credential: &str,
    server: &str,
) -> Result<Pass, Denial> {
    let gateway = Gateway::of(request);
    match by_key(gateway, [config::offered_digest(credential)].into_iter(), request.headers()) {
        Err(Denial::UnknownKey) => {
            oidc::enter(gateway, request, [credential].into_iter(), Some(server)).await
        }
        settled => settled,
    }
}

/// Google's clients send the key in a header of their own, or in the query, where no token may be.
pub async fn identify_for_models(request: &HttpRequest) -> Result<Pass, Denial> {
    let (gateway, headers) = (Gateway::of(request), request.headers());
    let in_headers = || offered(headers).chain(text(headers, GOOGLE_KEY));
    let query = url::form_urlencoded::parse(request.query_string().as_bytes());
    let in_query = query
        .filter(|(name, _)| name == "key")
        .take(1)
        .map(|(_, key)| config::offered_digest(&key));
    match by_key(gateway, in_headers().map(config::offered_digest).chain(in_query), headers) {
        Err(Denial::UnknownKey) => {
            Box::pin(oidc::enter(gateway, request, in_headers(), None)).await
        }
        settled => settled,
    }
}

fn by_key(
    gateway: &Gateway,
    offered: impl Iterator<Item = Option<KeyDigest>>,
    headers: &HeaderMap,
) -> Result<Pass, Denial> {
    let live = gateway.live.load();
    live.access.identify_by(offered, headers, &live.config)
}

impl Access {
    /// The id of whoever this request has been shown to be from, for the record of its refusal.
    pub fn caller(&self, request: &HttpRequest, config: &Config) -> Option<Arc<str>> {
        let by_key = self.identify_by(offered_keys(request.headers()), request.headers(), config);
        by_key.ok().map(|pass| pass.principal.id().clone()).or_else(|| oidc::verified_id(request))
    }

    fn identify_by(
        &self,
        offered: impl Iterator<Item = Option<KeyDigest>>,
        headers: &HeaderMap,
        config: &Config,
    ) -> Result<Pass, Denial> {
        let mut offered = offered.peekable();
        if offered.peek().is_some() {
            let mut long_enough = offered.flatten().peekable();
            long_enough.peek().ok_or(Denial::ShortKey)?;
            let known = long_enough.find_map(|key| Some((self.holder(Some(&key))?, key)));
            let (principal, key) = known.ok_or(Denial::UnknownKey)?;
            return Ok(Pass { principal: principal.clone(), proof: Proof::Key(Some(key)) });
        }
        let principal = self.holder(None).ok_or(Denial::NoKey)?.clone();
        // A page whose name has been pointed at this machine sends that name as the Host.
        let host = host_url(headers).ok_or(Denial::Host)?;
        let public = config.public_url.as_ref().is_some_and(|public| public.host() == host.host());
        if is_loopback(&host) || public {
            Ok(Pass { principal, proof: Proof::Key(None) })
        } else {
            Err(Denial::Host)
        }
    }

    /// Whether a header's value is one of the gateway's keys or a token for it, which never go upstream.
    pub fn is_key(&self, value: &HeaderValue) -> bool {
        self.is_credential(bearer(value).or(value.to_str().ok()).unwrap_or_default())
    }

    pub fn is_credential(&self, text: &str) -> bool {
        self.holder(Some(&config::digest(text))).is_some()
            || self.sign_in.as_ref().is_some_and(|it| it.is_addressed(text))
    }
}

/// The `Origin` to name in CORS headers, if the request has one.
pub fn allowed_origin<'a>(
    headers: &'a HeaderMap,
    config: &Config,
) -> Result<Option<&'a HeaderValue>, Denial> {
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(None) };
    let text = origin.to_str().map_err(|_| Denial::Origin)?;
    let ours = Url::parse(text).is_ok_and(|url| {
        // A name may have been pointed at us by anybody, but an address cannot be.
        let by_address = !matches!(url.host(), Some(Host::Domain(_)) | None)
            && host_url(headers).is_some_and(|host| host.authority() == url.authority());
        let public =
            config.public_url.as_ref().is_some_and(|public| public.origin() == url.origin());
        is_loopback(&url) || by_address || public
    });
    if ours || is_listed(text, config) { Ok(Some(origin)) } else { Err(Denial::Origin) }
}

/// The same for the listener of an `attach`, where no key is asked for and `publicUrl` is not ours.
pub fn local_origin<'a>(
    headers: &'a HeaderMap,
    config: &Config,
) -> Result<Option<&'a HeaderValue>, Denial> {
    host_url(headers).filter(is_loopback).ok_or(Denial::NotLoopback)?;
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(None) };
    let text = origin.to_str().map_err(|_| Denial::Origin)?;
    let local = Url::parse(text).is_ok_and(|url| is_loopback(&url));
    if local || is_listed(text, config) { Ok(Some(origin)) } else { Err(Denial::Origin) }
}

fn is_listed(origin: &str, config: &Config) -> bool {
    config.allowed_origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin))
}

fn host_url(headers: &HeaderMap) -> Option<Url> {
    Url::parse(&format!("http://{}", headers.get(header::HOST)?.to_str().ok()?)).ok()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}
