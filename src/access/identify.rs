//! Reads who a request is from. The peer's address plays no part: behind a proxy, everyone has the same.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::{Access, Principal};
use crate::config::{self, Config, KeyDigest};

const GOOGLE_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("a key is needed, as `Authorization: Bearer KEY` or `X-Api-Key: KEY`")]
    NoKey,
    #[error("the key is not known")]
    UnknownKey,
    #[error("this Origin is not allowed; see allowedOrigins")]
    Origin,
    #[error("without a key, the Host must be loopback or that of publicUrl")]
    Host,
    #[error("the Host must be loopback")]
    NotLoopback,
    #[error("this needs an admin's key")]
    NotAdmin,
}

impl Denial {
    pub fn status(self) -> StatusCode {
        match self {
            Self::NoKey | Self::UnknownKey => StatusCode::UNAUTHORIZED,
            Self::Origin | Self::Host | Self::NotLoopback | Self::NotAdmin => StatusCode::FORBIDDEN,
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::NoKey | Self::UnknownKey => "key",
            Self::Origin | Self::Host | Self::NotLoopback => "origin",
            Self::NotAdmin => "not_admin",
        }
    }

    pub fn challenge(self) -> Option<(HeaderName, HeaderValue)> {
        let challenge = match self {
            Self::NoKey => r#"Bearer realm="greenroom""#,
            Self::UnknownKey => r#"Bearer realm="greenroom", error="invalid_token""#,
            Self::Origin | Self::Host | Self::NotLoopback | Self::NotAdmin => return None,
        };
        Some((header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge)))
    }
}

/// A principal, with the key that showed it.
#[derive(Clone)]
pub struct Pass {
    pub principal: Arc<Principal>,
    key: Option<KeyDigest>,
    /// Another node has checked the key, and goes on watching it.
    vouched: bool,
}

impl Pass {
    pub fn vouched(access: &Access, principal: &str) -> Option<Self> {
        Some(Self { principal: access.principal(principal)?.clone(), key: None, vouched: true })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// The same caller under another config, if the key is still theirs.
    pub fn renewed<'a>(&self, access: &'a Access) -> Option<&'a Arc<Principal>> {
        if self.vouched {
            return access.principal(self.principal.id());
        }
        access.holder(self.key.as_ref()).filter(|holder| holder.id() == self.principal.id())
    }

    pub fn under(&self, access: &Access) -> Option<Self> {
        Some(Self { principal: self.renewed(access)?.clone(), ..*self })
    }
}

fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Either header may hold the key, since the other may be meant for a server.
pub fn offered_keys(headers: &HeaderMap) -> impl Iterator<Item = KeyDigest> {
    let api_key = headers.get(API_KEY).map(|key| key.to_str().unwrap_or_default());
    headers
        .get(header::AUTHORIZATION)
        .and_then(bearer)
        .into_iter()
        .chain(api_key)
        .map(config::digest)
}

impl Access {
    pub fn identify(&self, headers: &HeaderMap, config: &Config) -> Result<Pass, Denial> {
        self.identify_by(offered_keys(headers), headers, config)
    }

    /// Google's clients send the key in a header of their own, or in the query.
    pub fn identify_for_models(
        &self,
        request: &HttpRequest,
        config: &Config,
    ) -> Result<Pass, Denial> {
        let headers = request.headers();
        let in_header =
            headers.get(GOOGLE_KEY).map(|key| config::digest(key.to_str().unwrap_or_default()));
        let query = url::form_urlencoded::parse(request.query_string().as_bytes());
        let in_query =
            query.filter(|(name, _)| name == "key").take(1).map(|(_, key)| config::digest(&key));
        self.identify_by(offered_keys(headers).chain(in_header).chain(in_query), headers, config)
    }

    fn identify_by(
        &self,
        offered: impl Iterator<Item = KeyDigest>,
        headers: &HeaderMap,
        config: &Config,
    ) -> Result<Pass, Denial> {
        let mut offered = offered.peekable();
        if offered.peek().is_some() {
            let known = offered.find_map(|key| Some((self.holder(Some(&key))?, key)));
            let (principal, key) = known.ok_or(Denial::UnknownKey)?;
            return Ok(Pass { principal: principal.clone(), key: Some(key), vouched: false });
        }
        let principal = self.holder(None).ok_or(Denial::NoKey)?.clone();
        // A page whose name has been pointed at this machine sends that name as the Host.
        let host = host_url(headers).ok_or(Denial::Host)?;
        let public = config.public_url.as_ref().is_some_and(|public| public.host() == host.host());
        if is_loopback(&host) || public {
            Ok(Pass { principal, key: None, vouched: false })
        } else {
            Err(Denial::Host)
        }
    }

    /// Whether a header's value is one of the gateway's keys, which never go upstream.
    pub fn is_key(&self, value: &HeaderValue) -> bool {
        let text = bearer(value).or(value.to_str().ok()).unwrap_or_default();
        self.holder(Some(&config::digest(text))).is_some()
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

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}
