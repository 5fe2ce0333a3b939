//! Says why no token could be had. Users read these texts, so none holds a token, a URL or a provider's
//! prose.

use greenroom_net::CallError;
use greenroom_storage::StoreError;

/// A failure to get, store or revoke a token. A `&str` names the party at fault, except in `Unusable`,
/// where it is the whole text.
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

/// The `error` of a provider's reply, in a form that is safe to show.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ErrorCode(String);

impl ErrorCode {
    /// Keeps a code that looks like one of OAuth's, and replaces any other text.
    pub fn new(code: &str) -> Self {
        let is_plain = (1..=40).contains(&code.len())
            && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        Self(if is_plain { code } else { "an unknown error" }.into())
    }

    /// Returns the `error` of a JSON body, if it has one.
    pub fn in_body(body: &[u8]) -> Option<Self> {
        Some(Self::new(serde_json::from_slice::<serde_json::Value>(body).ok()?["error"].as_str()?))
    }
}

impl OAuthError {
    fn code(&self) -> &str {
        if let Self::Refused(_, ErrorCode(code)) = self { code } else { "" }
    }

    /// Returns true if the provider will never again accept the grant. GitHub calls this
    /// `bad_refresh_token`.
    pub(crate) fn is_invalid_grant(&self) -> bool {
        matches!(self.code(), "invalid_grant" | "bad_refresh_token")
    }

    /// Returns true if the provider does not accept the client.
    pub(crate) fn is_invalid_client(&self) -> bool {
        matches!(self.code(), "invalid_client" | "unauthorized_client")
    }
}

impl From<OAuthError> for CallError {
    fn from(error: OAuthError) -> Self {
        Self::Down(format!("no OAuth token: {error}"))
    }
}
