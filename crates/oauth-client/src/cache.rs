//! Defines what is kept in memory for one owner: a token, and the refresh that is under way.

use awc::http::header::HeaderValue;
use futures_util::future::{BoxFuture, Shared};
use greenroom_net::CallError;
use greenroom_util::clock::unix_millis;

use crate::exchange::Tokens;
use crate::grant::{Grant, GrantOwner};

/// The pause between attempts at a refresh, while the old token is still valid.
const RETRY_PAUSE_MS: u64 = 5000;

#[derive(Clone)]
pub struct Token {
    pub header: HeaderValue,
    pub grant: u64,
    pub refresh_at: u64,
    pub expires: u64,
}

impl Token {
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

pub type InflightRefresh = Shared<BoxFuture<'static, Result<Token, CallError>>>;

#[derive(Default)]
pub struct CacheEntry {
    pub token: Option<Token>,
    pub refresh: Option<InflightRefresh>,
    /// Rises with each login and logout, which outdate an errand that is under way.
    pub generation: u64,
}

impl CacheEntry {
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
