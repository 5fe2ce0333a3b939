//! Checks an access token, and keeps what it says of its user.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use greenroom_config::Oidc;
use greenroom_util::clock;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::issuer::KeySet;
use crate::error::JwtError;

const MAX_TOKEN_BYTES: usize = 32 << 10;
/// OpenID Connect's own bound.
const MAX_SUBJECT: usize = 255;
/// How many seconds the provider's clock may be ahead of ours.
const SKEW: u64 = 30;

/// What a verified token says. It cannot be turned back into the token.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub(super) principal: Arc<str>,
    /// Where `groups` was read.
    pub(super) group_claim: String,
    /// All of them, since a reload may give any a meaning.
    pub(super) groups: Vec<String>,
    pub(super) audiences: Vec<String>,
    pub(super) issued: u64,
    expires: u64,
}

pub fn has_shape(text: &str) -> bool {
    text.bytes().filter(|byte| *byte == b'.').count() == 2
}

/// Whether the text claims to be a token for this gateway. Nothing is verified.
pub fn is_addressed(text: &str, settings: &Oidc) -> Result<(), JwtError> {
    let payload = text.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    let claims: Value =
        payload.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(JwtError::Malformed)?;
    if claims["iss"] != *settings.source.issuer {
        return Err(JwtError::Issuer);
    }
    if names_us(&strings(&claims["aud"]), settings) { Ok(()) } else { Err(JwtError::Audience) }
}

/// Makes the checks that need no key, so that a stray token causes no fetch.
pub fn header(text: &str, settings: &Oidc) -> Result<Header, JwtError> {
    let header = (text.len() <= MAX_TOKEN_BYTES).then(|| jsonwebtoken::decode_header(text).ok());
    let header = header.flatten().ok_or(JwtError::Malformed)?;
    if !settings.algorithms.contains(&header.alg) {
        return Err(JwtError::Algorithm);
    }
    is_addressed(text, settings).map(|()| header)
}

impl Token {
    /// `prefix` is what the id of each of the issuer's users starts with.
    pub(super) fn verify(
        text: &str,
        header: &Header,
        keys: &KeySet,
        settings: &Oidc,
        prefix: &str,
    ) -> Result<Self, JwtError> {
        let claims = signed_claims(text, header, keys)?;
        let time = |name: &str| claims[name].as_f64().map(|seconds| seconds as u64);
        // The library passes over an `nbf` that is not a number.
        if claims.get("nbf").is_some() && time("nbf").is_none() {
            return Err(JwtError::Malformed);
        }
        let subject = claim(&claims, &settings.subject_claim).as_str().filter(|it| {
            (1..=MAX_SUBJECT).contains(&it.len())
                && it.trim() == *it
                && !it.contains(char::is_control)
        });
        Ok(Self {
            principal: [prefix, subject.ok_or(JwtError::Subject)?].concat().into(),
            group_claim: settings.group_claim.clone(),
            groups: strings(claim(&claims, &settings.group_claim)),
            audiences: strings(&claims["aud"]),
            issued: time("iat").unwrap_or_else(clock::now),
            expires: time("exp").ok_or(JwtError::Endless)?,
        })
    }

    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.expires.saturating_sub(clock::now()))
    }

    pub fn has_expired(&self) -> bool {
        self.time_left().is_zero()
    }

    /// Whether it is for the whole gateway, or else for the route of this one server.
    pub(super) fn opens(&self, server: Option<&str>, settings: &Oidc) -> bool {
        self.audiences.iter().filter_map(|it| reach(it, settings)).any(|reach| match reach {
            EgressPolicy::Gateway => true,
            EgressPolicy::Server(name) => server == Some(&*name),
        })
    }
}

fn signed_claims(text: &str, header: &Header, keys: &KeySet) -> Result<Value, JwtError> {
    let mut validation = Validation::new(header.alg);
    (validation.leeway, validation.validate_nbf, validation.validate_aud) = (SKEW, true, false);
    for key in keys.fitting(header) {
        match jsonwebtoken::decode(text, key, &validation).map_err(|error| error.into_kind()) {
            Ok(decoded) => return Ok(decoded.claims),
            Err(ErrorKind::ExpiredSignature) => return Err(JwtError::Expired),
            Err(ErrorKind::ImmatureSignature) => return Err(JwtError::Early),
            Err(ErrorKind::MissingRequiredClaim(_)) => return Err(JwtError::Endless),
            Err(_) => {}
        }
    }
    Err(JwtError::Signature)
}

enum EgressPolicy<'a> {
    Gateway,
    Server(Cow<'a, str>),
}

/// Goes by the config alone. The `Host` header is the caller's to choose, and could name any resource.
fn reach<'a>(audience: &'a str, settings: &Oidc) -> Option<EgressPolicy<'a>> {
    let audience = audience.trim_end_matches('/');
    let ours = || settings.audiences.iter().map(|it| it.trim_end_matches('/'));
    if ours().any(|it| it == audience) {
        return Some(EgressPolicy::Gateway);
    }
    ours().find_map(|own| match audience.strip_prefix(own.strip_suffix("/mcp")?)? {
        "/sse" => Some(EgressPolicy::Gateway),
        path => {
            let name = path.strip_prefix("/mcp/")?;
            let name = name.strip_suffix("/sse").unwrap_or(name);
            percent_decode_str(name).decode_utf8().ok().map(EgressPolicy::Server)
        }
    })
}

pub(super) fn names_us(audiences: &[String], settings: &Oidc) -> bool {
    audiences.iter().any(|audience| reach(audience, settings).is_some())
}

/// A claim's own name may have dots, as when it is a URL.
fn claim<'a>(claims: &'a Value, path: &str) -> &'a Value {
    claims.get(path).unwrap_or_else(|| path.split('.').fold(claims, |value, key| &value[key]))
}

fn strings(value: &Value) -> Vec<String> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().filter_map(Value::as_str).map(String::from).collect()
}
