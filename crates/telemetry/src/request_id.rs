//! Gives each request the id that ties its reply to its lines in the logs.

use std::fmt;

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{HttpMessage, HttpRequest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 64;

/// The value of a request's `X-Request-Id`.
#[derive(Clone)]
pub struct RequestId(HeaderValue);

impl RequestId {
    /// Gives the request its id: the one from its client or a proxy if that is harmless in a log, or
    /// else a new one.
    pub fn assign(request: &impl HttpMessage) -> Self {
        let harmless = |id: &&HeaderValue| {
            let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
            (1..=MAX_LENGTH).contains(&id.len()) && id.as_bytes().iter().all(plain)
        };
        // The id is copied, so that the record of a call does not hold on to the request's buffer.
        let given = request
            .headers()
            .get(HEADER)
            .filter(harmless)
            .and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok());
        let id = Self(given.unwrap_or_else(|| fastrand::u64(1 << 60..).into()));
        request.extensions_mut().insert(id.clone());
        id
    }

    /// Returns the request's id, and assigns one if it has none yet.
    pub fn of(request: &HttpRequest) -> Self {
        let assigned = request.extensions().get::<Self>().cloned();
        assigned.unwrap_or_else(|| Self::assign(request))
    }

    /// Adds the id to the headers of a reply.
    pub fn stamp(self, reply: &mut HeaderMap) {
        reply.insert(HEADER, self.0);
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0.to_str().unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for RequestId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.try_into().map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
