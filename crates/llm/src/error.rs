//! Lists every way in which a model call can fail, and puts each on the wire.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use greenroom_access::AuthError;
use greenroom_access::web::BodyError;
use greenroom_llm_format::{ApiFormat, InvalidParameter, errors};
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_storage::{Exceeded, Refusal, StoreError};
use greenroom_util::pool::Overloaded;

/// The reason why a model call failed.
#[derive(Debug, thiserror::Error)]
pub enum LlmError {
    #[error(transparent)]
    Denied(#[from] AuthError),
    #[error("there is no such route")]
    NoRoute,
    #[error("the gateway does not forward this path; a provider's `paths` can open it")]
    PathNotForwarded,
    #[error("this route takes {0} requests")]
    Method(&'static str),
    /// The caller is told the same of a model that they may not use.
    #[error("the model {0:?} does not exist, or you may not use it")]
    NoModel(String),
    /// The caller is told the same of an id that is somebody else's.
    #[error("the stored object {0:?} does not exist, or you may not use it")]
    NoObject(String),
    #[error("the stored object {0:?} is shared, so you may not change it")]
    ReadOnly(String),
    #[error("the gateway cannot reach its records of who owns stored objects")]
    Storage,
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the request's body did not arrive")]
    Stalled,
    #[error("{}", BodyError::Compressed)]
    Compressed,
    #[error("{}", .0.message)]
    Rejected(InvalidParameter),
    #[error("{0}")]
    Limit(Exceeded),
    #[error("{0} has no price in `pricing`, so it cannot be used under a cost limit")]
    Unpriced(Arc<str>),
    #[error("overloaded: {0}")]
    Overloaded(Overloaded),
    #[error("this request needs Redis, which is unavailable")]
    Outage,
    #[error("the gateway is shutting down")]
    ShuttingDown,
    #[error("provider {provider}: {cause}")]
    Upstream { provider: String, cause: CallError },
    #[error(
        "provider {0} refused the gateway's own credentials; its operator should check `apiKey`"
    )]
    Credentials(String),
    /// The provider answered with an error. Its words may quote the prompt, so they are for the
    /// caller alone.
    #[error("provider {}: upstream returned HTTP {}", .0.provider, .0.status.as_u16())]
    ProviderError(Box<ProviderError>),
}

/// A provider's own error, with its secrets masked.
#[derive(Debug)]
pub struct ProviderError {
    pub provider: String,
    pub status: StatusCode,
    pub format: ApiFormat,
    pub body: String,
    pub retry_after: Option<HeaderValue>,
}

impl From<BodyError> for LlmError {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge(limit) => Self::TooLarge(limit),
            BodyError::Stalled => Self::Stalled,
            BodyError::Compressed => Self::Compressed,
            BodyError::Overloaded(limit) => Self::Overloaded(limit),
            BodyError::Refused(refusal) => refusal.into(),
            BodyError::Denied(denial) => denial.into(),
        }
    }
}

impl From<Refusal> for LlmError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Limit(exceeded) => Self::Limit(exceeded),
            Refusal::Outage(_) => Self::Outage,
        }
    }
}

impl From<StoreError> for LlmError {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::Outage(_)) {
            return Self::Outage;
        }
        tracing::warn!("cannot use the records of stored objects: {error}");
        Self::Storage
    }
}

impl From<InvalidParameter> for LlmError {
    fn from(rejected: InvalidParameter) -> Self {
        Self::Rejected(rejected)
    }
}

/// Returns the error for an invalid parameter.
pub fn rejected(param: &str, message: impl Into<String>) -> LlmError {
    LlmError::Rejected(InvalidParameter { param: param.into(), message: message.into() })
}

impl LlmError {
    /// Returns the status, the API's own code, and why the gateway itself refused, if it did.
    fn wire(&self) -> (StatusCode, Option<&'static str>, Option<&'static str>) {
        match self {
            Self::Denied(error) => (
                error.status(),
                (error.status() == StatusCode::UNAUTHORIZED).then_some("invalid_api_key"),
                Some(error.reason()),
            ),
            Self::NoRoute | Self::PathNotForwarded => {
                (StatusCode::NOT_FOUND, None, Some("unknown_name"))
            }
            Self::NoModel(_) => {
                (StatusCode::NOT_FOUND, Some("model_not_found"), Some("unknown_name"))
            }
            Self::NoObject(_) => (StatusCode::NOT_FOUND, Some("not_found"), Some("unknown_name")),
            Self::ReadOnly(_) => (StatusCode::FORBIDDEN, None, Some("invalid")),
            Self::Method(_) => (StatusCode::METHOD_NOT_ALLOWED, None, Some("invalid")),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None, Some("too_large")),
            Self::Stalled => (StatusCode::REQUEST_TIMEOUT, None, Some("invalid")),
            Self::Compressed => (StatusCode::UNSUPPORTED_MEDIA_TYPE, None, Some("invalid")),
            Self::Rejected(_) => (StatusCode::BAD_REQUEST, None, Some("invalid")),
            Self::Limit(_) => {
                (StatusCode::TOO_MANY_REQUESTS, Some("rate_limit_exceeded"), Some("limit"))
            }
            Self::Unpriced(_) => (StatusCode::FORBIDDEN, Some("model_not_priced"), Some("limit")),
            Self::Overloaded(_) | Self::ShuttingDown => {
                (StatusCode::SERVICE_UNAVAILABLE, None, Some("overloaded"))
            }
            Self::Outage | Self::Storage => (StatusCode::SERVICE_UNAVAILABLE, None, Some("outage")),
            Self::Upstream { cause: CallError::TimedOut, .. } => {
                (StatusCode::GATEWAY_TIMEOUT, None, None)
            }
            Self::Upstream { .. } | Self::Credentials(_) => (StatusCode::BAD_GATEWAY, None, None),
            Self::ProviderError(error) => (error.status, None, None),
        }
    }

    /// Returns the label of the cause, if the gateway itself refused the call.
    pub fn refusal(&self) -> Option<&'static str> {
        self.wire().2
    }

    /// Returns the error's body in the client's format.
    pub fn body(&self, format: ApiFormat) -> Json {
        let (status, code, _) = self.wire();
        let shaped =
            |message: &str, param| errors::body(format, status.as_u16(), message, code, param);
        match self {
            Self::ProviderError(error) => {
                if error.format == format
                    && let Ok(own) = Json::parse(&error.body.as_str().into())
                    && own.at(&["error", "message"]).is_some()
                {
                    return own;
                }
                let message = errors::message(error.body.as_bytes());
                shaped(&message.unwrap_or_else(|| self.to_string()), None)
            }
            Self::Rejected(InvalidParameter { param, message }) => {
                shaped(message, Some(param.as_str()))
            }
            _ => shaped(&self.to_string(), None),
        }
    }

    /// Returns the error's HTTP response in the client's format.
    pub fn respond(&self, format: ApiFormat) -> HttpResponse {
        let mut response = HttpResponse::build(self.wire().0);
        let extra = match self {
            Self::Denied(error) => error.header(),
            Self::Method(allowed) => Some((header::ALLOW, HeaderValue::from_static(allowed))),
            Self::Limit(exceeded) => Some((header::RETRY_AFTER, exceeded.retry_after.into())),
            Self::Overloaded(_) | Self::Outage | Self::ShuttingDown => {
                Some((header::RETRY_AFTER, 1.into()))
            }
            Self::ProviderError(error) => {
                error.retry_after.clone().map(|wait| (header::RETRY_AFTER, wait))
            }
            _ => None,
        };
        if let Some(extra) = extra {
            response.insert_header(extra);
        }
        response.content_type("application/json").body(self.body(format).into_bytes())
    }
}
