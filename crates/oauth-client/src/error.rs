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
    Unanswered(&'static str, CallError),
    #[error("{0} answered HTTP {1}")]
    Status(&'static str, u16),
    #[error("{0} gave an answer that cannot be read")]
    Garbled(&'static str),
    #[error("{0}")]
    Unfit(&'static str),
    #[error("{0} refused: {1}")]
    Refused(&'static str, Code),
    #[error("the stored logins are unavailable")]
    Store(#[from] StoreError),
}

/// The `error` of a provider's answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Code(String);

impl Code {
    pub fn new(code: &str) -> Self {
        let is_plain = (1..=40).contains(&code.len())
            && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        Self(if is_plain { code } else { "an unknown error" }.into())
    }

    /// Of a JSON body.
    pub fn within(body: &[u8]) -> Option<Self> {
        Some(Self::new(serde_json::from_slice::<serde_json::Value>(body).ok()?["error"].as_str()?))
    }
}

impl OAuthError {
    fn code(&self) -> &str {
        if let Self::Refused(_, Code(code)) = self { code } else { "" }
    }

    /// The second is GitHub's word for the first.
    pub(super) fn ends_the_grant(&self) -> bool {
        matches!(self.code(), "invalid_grant" | "bad_refresh_token")
    }

    pub(super) fn disowns_the_client(&self) -> bool {
        matches!(self.code(), "invalid_client" | "unauthorized_client")
    }
}

impl From<OAuthError> for CallError {
    fn from(error: OAuthError) -> Self {
        Self::Down(format!("no OAuth token: {error}"))
    }
}
