//! Defines how an instance gets the credentials that it shows its server: a user's own values, or
//! an OAuth token.

use std::sync::Arc;

use awc::http::header::HeaderValue;
use futures_util::future::LocalBoxFuture;
use greenroom_net::CallError;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::user::UserAttributes;

/// A callback that finds a user's attributes in the current config.
pub type UserLookup = Box<dyn Fn(&str) -> Option<Arc<UserAttributes>> + Send + Sync>;

/// A callback that returns the token source for a server with `oauth`: one principal's, or with
/// `None`, the shared one.
pub type TokenSources =
    Box<dyn Fn(&Arc<ServerSpec>, Option<&Arc<str>>) -> Arc<dyn TokenSource> + Send + Sync>;

/// A source of OAuth access tokens, which is called on any thread for each request. Where a login
/// would help, its error is [`CallError::Unauthorized`] or [`CallError::NeedsScope`].
pub trait TokenSource: Send + Sync {
    /// Returns the value of `Authorization`.
    fn token(&self) -> LocalBoxFuture<'_, Result<HeaderValue, CallError>>;

    /// Handles a refused token. Returns true if the request should be sent again, with a new one.
    fn refused(&self, refusal: Refusal) -> LocalBoxFuture<'_, Result<bool, CallError>>;
}

/// A server's 401 or 403 response, which shows that it has not run the request.
pub struct Refusal {
    pub status: u16,
    /// Each `WWW-Authenticate` header.
    pub challenges: Vec<HeaderValue>,
    pub token: HeaderValue,
    /// True if this was the second try. There will be no third.
    pub repeated: bool,
}
