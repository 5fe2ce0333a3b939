//! Lists the ways in which sending a request can fail.

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use greenroom_llm_format::{ApiFormat, Fault, InvalidParameter, errors};
use greenroom_net::CallError;

use crate::credential::CredentialError;

/// The reason why a request brought no successful response. Its text is safe to show.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Call(#[from] CallError),
    /// No token could be had, so nothing was sent. With `is_refusal`, the credential is wrong or
    /// missing. Otherwise its issuer did not answer.
    #[error("{message}")]
    Credential { message: String, is_refusal: bool },
    #[error("its platform has no such route")]
    NoRoute,
    /// The request cannot be put to this cloud.
    #[error(transparent)]
    Invalid(#[from] InvalidParameter),
    #[error("upstream returned HTTP {}", .0.status.as_u16())]
    Refused(Box<Refusal>),
}

/// A response whose status is 400 or above.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The headers, which have not been masked.
    pub headers: HeaderMap,
    /// The masked body, in the shape of the request's API.
    pub body: String,
    /// This is set where a cloud's own code says whose fault it is.
    pub fault: Option<Fault>,
}

impl From<CredentialError> for SendError {
    fn from(CredentialError { message, is_refusal }: CredentialError) -> Self {
        Self::Credential { message, is_refusal }
    }
}

impl Refusal {
    /// Returns the provider's words, or an empty string if it gave none.
    pub(super) fn message(&self) -> String {
        // AWS's front door spells it with a capital.
        let capitalised = || {
            let body: serde_json::Value = serde_json::from_str(&self.body).ok()?;
            body["Message"].as_str().map(Into::into)
        };
        errors::message(self.body.as_bytes()).or_else(capitalised).unwrap_or_default()
    }

    /// Puts the provider's words into the error body of a format.
    pub(super) fn reshape(&mut self, format: ApiFormat) {
        let message = self.message();
        if !message.is_empty() {
            self.body =
                errors::body(format, self.status.as_u16(), &message, None, None).text().into();
        }
    }
}

/// Returns the error for a parameter that a cloud cannot take.
pub(super) fn invalid(param: &str, problem: &str) -> SendError {
    InvalidParameter { param: param.into(), message: format!("`{param}` {problem}") }.into()
}
