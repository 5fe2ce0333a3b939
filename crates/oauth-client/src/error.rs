//! Why no token was had. Users read these texts, so none holds a token, a URL or a provider's prose.

use greenroom_net::CallError;
use greenroom_storage::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum OAuthError {
    #[error("this server takes no login")]
    NoLogin,
    #[error("the server's config changed during the login; start again")]
    Changed,
    #[error("{0} must be an HTTPS URL")]
    Insecure(&'static str),
    #[error("no answer from {0}: {1}")]
    NoResponse(&'static str, CallError),
    #[error("{0} answered HTTP {1}")]
    Status(&'static str, u16),
    #[error("{0} gave an answer that cannot be read")]
    Unreadable(&'static str),
    #[error("{0}")]
    Unusable(&'static str),
    #[error("{0} refused: {1}")]
    Refused(&'static str, ErrorCode),
    #[error("the stored logins are unavailable")]
    Store(#[from] StoreError),
}

/// The `error` of a provider's answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ErrorCode(String);

impl ErrorCode {
    pub fn new(code: &str) -> Self {
        let is_plain = (1..=40).contains(&code.len())
            && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        Self(if is_plain { code } else { "an unknown error" }.into())
    }

    /// Of a JSON body.
    pub fn in_body(body: &[u8]) -> Option<Self> {
        Some(Self::new(serde_json::from_slice::<serde_json::Value>(body).ok()?["error"].as_str()?))
    }
}

impl OAuthError {
    fn code(&self) -> &str {
        if let Self::Refused(_, ErrorCode(code)) = self { code } else { "" }
    }

    /// The second is GitHub's word for the first.
    pub(crate) fn is_invalid_grant(&self) -> bool {
        matches!(self.code(), "invalid_grant" | "bad_refresh_token")
    }

    pub(crate) fn is_invalid_client(&self) -> bool {
        matches!(self.code(), "invalid_client" | "unauthorized_client")
    }
}

impl From<OAuthError> for CallError {
    fn from(error: OAuthError) -> Self {
        Self::Down(format!("no OAuth token: {error}"))
    }
}
