//! Defines what is kept in memory for one owner: a token, and the refresh that is under way.

use awc::http::header::HeaderValue;
use futures_util::future::{BoxFuture, Shared};
use greenroom_net::CallError;
use greenroom_util::clock::unix_millis;

use crate::exchange::Tokens;
use crate::grant::{Grant, GrantOwner};

/// The pause between attempts at a refresh, while the old token is still valid.
const RETRY_PAUSE_MS: u64 = 5000;

/// An access token that is ready to be sent.
#[derive(Clone)]
pub struct Token {
    /// The value of the `Authorization` header.
    pub header: HeaderValue,
    /// The id of the grant that it came from.
    pub grant: u64,
    /// The time from which it should be refreshed, in milliseconds since 1970.
    pub refresh_at: u64,
    /// The time from which it is not sent, in milliseconds since 1970.
    pub expires: u64,
}

impl Token {
    /// Returns the token of a grant, if the grant still has one.
    pub fn of(grant_owner: &GrantOwner, grant: &Grant) -> Option<Self> {
        let Tokens { access, refresh, refresh_at, expires, .. } = grant.tokens.as_ref()?;
        let mut header = HeaderValue::try_from(format!("Bearer {access}")).ok()?;
        header.set_sensitive(true);
        let renewable = refresh.is_some() || grant_owner.uses_client_credentials();
        // The expiry of a token that cannot be replaced ends the login, so the server decides it, and
        // not this machine's clock.
        let (refresh_at, expires) =
            if renewable { (*refresh_at, *expires) } else { (u64::MAX, u64::MAX) };
        Some(Self { header, grant: grant.id, refresh_at, expires })
    }
}

/// A refresh under way, which any number of requests can await.
pub type InflightRefresh = Shared<BoxFuture<'static, Result<Token, CallError>>>;

/// The token of one owner for one server, and its refresh.
#[derive(Default)]
pub struct CacheEntry {
    pub token: Option<Token>,
    pub refresh: Option<InflightRefresh>,
    /// A count that rises with each login and logout, which outdate a refresh that is under way.
    pub generation: u64,
}

impl CacheEntry {
    /// Takes the outcome of a refresh. The old token is kept after a failure, unless a login is needed.
    pub fn finish_refresh(&mut self, result: &Result<Token, CallError>) {
        self.refresh = None;
        match (result, &mut self.token) {
            (Ok(token), cached) => *cached = Some(token.clone()),
            (Err(CallError::Unauthorized), cached) => *cached = None,
            (Err(_), Some(old)) => old.refresh_at = unix_millis() + RETRY_PAUSE_MS,
            (Err(_), None) => {}
        }
    }
}
