//! Keeps a provider's token, and replaces it before it expires.
//!
//! One task at a time asks for a token, however many requests want one, and it goes on if they
//! leave. A request waits for it only while there is no token that still works.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use greenroom_util::clock;
use tokio::sync::watch;
use tokio::time::timeout;

use super::token::{CredentialError, Token};

const OBTAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A token is replaced this many seconds before it expires, or after half its life if that is later.
/// One that never expires is read again this often.
const REFRESH_AHEAD: u64 = 300;
/// A token is not used in its last seconds, in which a request might not arrive.
const EXPIRY_MARGIN: u64 = 30;
/// After a failure, no token is asked for during this many seconds.
const RETRY_PAUSE: u64 = 3;
/// A provider's refusals cause a new token at most once in this many seconds.
const DISCARD_PAUSE: u64 = 30;

type Obtain = dyn Fn() -> LocalBoxFuture<'static, Result<Token, CredentialError>> + Send + Sync;

/// The token of one provider, which all workers share.
pub struct TokenCache {
    provider: String,
    obtain: Box<Obtain>,
    state: watch::Sender<State>,
}

/// All times are in seconds since 1970.
#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    usable_until: u64,
    refresh_at: u64,
    is_refreshing: bool,
    discardable_at: u64,
    failure: Option<CredentialError>,
}

impl State {
    fn usable(&self, now: u64) -> Option<Arc<Token>> {
        self.token.clone().filter(|_| now < self.usable_until)
    }

    fn is_due(&self, now: u64) -> bool {
        !self.is_refreshing && now >= self.refresh_at
    }

    fn finish(&mut self, outcome: Result<Token, CredentialError>, now: u64) {
        self.is_refreshing = false;
        let lifetime =
            outcome.as_ref().ok().and_then(|it| it.expires_at).map(|it| it.saturating_sub(now));
        let outcome = match lifetime {
            Some(0) => Err(CredentialError::unavailable("the new token has expired already")),
            _ => outcome,
        };
        match outcome {
            Ok(token) => {
                let before_end =
                    |seconds: u64| lifetime.map(|it| now.saturating_add(it - seconds.min(it / 2)));
                self.usable_until =
                    before_end(EXPIRY_MARGIN.min(lifetime.unwrap_or(0) / 10)).unwrap_or(u64::MAX);
                self.refresh_at = before_end(REFRESH_AHEAD).unwrap_or(now + REFRESH_AHEAD);
                (self.token, self.failure) = (Some(Arc::new(token)), None);
            }
            Err(failure) => {
                // Keys that never expire stop working when they are taken from their file.
                if failure.is_refusal && self.usable_until == u64::MAX {
                    self.token = None;
                }
                (self.failure, self.refresh_at) = (Some(failure), now + RETRY_PAUSE);
            }
        }
    }

    fn discard(&mut self, refused: &Arc<Token>, now: u64) -> bool {
        if !self.token.as_ref().is_some_and(|token| Arc::ptr_eq(token, refused)) {
            return true;
        } else if now < self.discardable_at {
            return false;
        }
        (self.token, self.refresh_at, self.discardable_at) = (None, 0, now + DISCARD_PAUSE);
        true
    }
}

/// Ends a refresh when it is dropped, also if its worker stops first.
struct Refresh {
    cache: Arc<TokenCache>,
    outcome: Option<Result<Token, CredentialError>>,
}

impl Drop for Refresh {
    fn drop(&mut self) {
        let outcome = self.outcome.take();
        let outcome =
            outcome.unwrap_or_else(|| Err(CredentialError::unavailable("no token came in time")));
        self.cache.state.send_modify(|state| {
            let earlier = state.failure.clone();
            state.finish(outcome, clock::now());
            if let Some(failure) = state.failure.as_ref().filter(|it| Some(*it) != earlier.as_ref())
            {
                tracing::warn!(
                    provider = self.cache.provider,
                    "cannot get a token: {}",
                    failure.message
                );
            }
        });
    }
}

impl TokenCache {
    /// Makes an empty cache, which calls `obtain` for each token.
    pub(super) fn new(
        provider: String,
        obtain: impl Fn() -> LocalBoxFuture<'static, Result<Token, CredentialError>>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { provider, obtain: Box::new(obtain), state: watch::Sender::default() })
    }

    /// Returns a token that works.
    pub async fn token(self: &Arc<Self>) -> Result<Arc<Token>, CredentialError> {
        let now = clock::now();
        let is_due = self.state.borrow().is_due(now);
        let claim = |state: &mut State| {
            state.is_due(now) && !std::mem::replace(&mut state.is_refreshing, true)
        };
        if is_due && self.state.send_if_modified(claim) {
            actix::spawn(Refresh { cache: self.clone(), outcome: None }.run());
        }
        let mut changes = self.state.subscribe();
        let settled =
            changes.wait_for(|state| state.usable(now).is_some() || !state.is_refreshing).await;
        let outcome =
            settled.ok().map(|state| state.usable(now).ok_or_else(|| state.failure.clone()));
        let none = || CredentialError::unavailable("its token is being replaced");
        outcome.unwrap_or(Err(None)).map_err(|failure| failure.unwrap_or_else(none))
    }

    /// Gives up a token that the provider has refused. Returns true if another is worth trying.
    pub fn discard(&self, refused: &Arc<Token>) -> bool {
        let mut has_another = false;
        self.state.send_modify(|state| has_another = state.discard(refused, clock::now()));
        has_another
    }
}

impl Refresh {
    async fn run(mut self) {
        self.outcome = timeout(OBTAIN_TIMEOUT, (self.cache.obtain)()).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::sync::Semaphore;

    use super::*;

    fn token(expires_at: Option<u64>) -> Result<Token, CredentialError> {
        Token::bearer("t", expires_at, None)
    }

    #[test]
    fn a_token_is_replaced_ahead_of_its_end_and_outlives_a_failed_refresh() {
        let mut state = State::default();
        state.finish(token(Some(1000 + 3600)), 1000);
        assert!(!state.is_due(4299) && state.is_due(4300));
        state.finish(Err(CredentialError::refused("no")), 4300);
        assert!(!state.is_due(4302) && state.is_due(4303));
        assert!(state.usable(4569).is_some() && state.usable(4570).is_none());

        state.finish(token(Some(5000 + 60)), 5000);
        assert!(!state.is_due(5029) && state.is_due(5030) && state.usable(5050).is_some());
        state.finish(token(Some(10)), 6000);
        assert!(state.usable(6000).is_none() && state.failure.is_some());
    }

    #[test]
    fn keys_that_never_expire_are_read_again_and_end_when_they_are_gone() {
        let mut state = State::default();
        state.finish(token(None), 1000);
        assert!(!state.is_due(1299) && state.is_due(1300));
        state.finish(Err(CredentialError::unavailable("later")), 1300);
        assert!(state.usable(1300).is_some());
        state.finish(Err(CredentialError::refused("gone")), 1400);
        assert!(state.usable(1400).is_none());
    }

    #[test]
    fn refusals_cannot_cause_a_flood_of_requests_for_tokens() {
        let mut state = State::default();
        state.finish(token(Some(9000)), 1000);
        let first = state.usable(1000).unwrap();
        assert!(state.discard(&first, 1000) && state.is_due(1000));
        state.finish(token(Some(9000)), 1000);
        let second = state.usable(1000).unwrap();
        assert!(state.discard(&first, 1001) && !state.discard(&second, 1001));
        assert!(state.usable(1001).is_some() && state.discard(&second, 1030));
    }

    #[test]
    fn requests_share_one_refresh_and_wait_only_without_a_token() {
        actix::System::new().block_on(share_one_refresh());
    }

    async fn share_one_refresh() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        static ANSWERS: Semaphore = Semaphore::const_new(0);
        let obtain = async || {
            ASKED.fetch_add(1, Ordering::Relaxed);
            ANSWERS.acquire().await.unwrap().forget();
            token(Some(clock::now() + 3600))
        };
        let cache = TokenCache::new("p".into(), move || obtain().boxed_local());
        // The request that began the refresh leaves.
        assert!(cache.token().now_or_never().is_none());
        ANSWERS.add_permits(1);
        let tokens = join_all((0..20).map(|_| cache.token())).await;
        assert!(tokens.iter().all(Result::is_ok));
        assert_eq!(ASKED.load(Ordering::Relaxed), 1);

        cache.state.send_modify(|state| state.refresh_at = 0);
        let old: Vec<_> = (0..20).map(|_| cache.token().now_or_never().unwrap().unwrap()).collect();
        ANSWERS.add_permits(1);
        cache.state.subscribe().wait_for(|state| !state.is_refreshing).await.unwrap();
        assert!(!Arc::ptr_eq(&cache.token().await.unwrap(), &old[0]));
        assert_eq!(ASKED.load(Ordering::Relaxed), 2);
    }
}
