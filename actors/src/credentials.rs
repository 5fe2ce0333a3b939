//! What an instance shows its server on somebody's behalf: a user's own values, or an OAuth token.

use std::sync::Arc;

use awc::http::header::HeaderValue;
use futures_util::future::LocalBoxFuture;
use greenroom_net::CallError;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::user::UserAttributes;

/// Finds a principal under the config in force.
pub type UserLookup = Box<dyn Fn(&str) -> Option<Arc<UserAttributes>> + Send + Sync>;

/// Gives the tokens for a server with `oauth`: one principal's, or with None, those that all share.
pub type TokenSources =
    Box<dyn Fn(&Arc<ServerSpec>, Option<&Arc<str>>) -> Arc<dyn TokenSource> + Send + Sync>;

/// Is called on any thread, for each request. Where a login would help, the error is
/// [`CallError::Unauthorized`] or [`CallError::NeedsScope`].
pub trait TokenSource: Send + Sync {
    /// The value of `Authorization`.
    fn token(&self) -> LocalBoxFuture<'_, Result<HeaderValue, CallError>>;

    /// True if the request should be sent again, with a new token.
    fn refused(&self, refusal: Refusal) -> LocalBoxFuture<'_, Result<bool, CallError>>;
}

/// A server has answered 401 or 403, and so has not run the request.
pub struct Refusal {
    pub status: u16,
    /// Each `WWW-Authenticate` header.
    pub challenges: Vec<HeaderValue>,
    pub token: HeaderValue,
    /// This was the second try, and there will be no third.
    pub repeated: bool,
}
