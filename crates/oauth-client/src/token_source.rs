//! Hands tokens to the requests of a server. A request takes one from memory, and all that find none
//! share one refresh.

use std::sync::Arc;
use std::time::Duration;

use awc::http::header::HeaderValue;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use greenroom_actors::{Refusal, TokenSource, TokenSources};
use greenroom_net::CallError;
use greenroom_util::clock::unix_millis;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::cache::{CacheEntry, InflightRefresh, Token};
use crate::challenge::Challenge;
use crate::error::OAuthError;
use crate::grant::{Grant, GrantOwner, add_scopes};
use crate::manager::TokenManager;
use crate::refresh;
use crate::store::GRANTS;

/// How long a request waits for a refresh.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the function that gives each instance of a server its source of tokens.
pub fn token_sources(manager: &'static TokenManager) -> TokenSources {
    Box::new(move |spec, owner| {
        let grant_owner = GrantOwner { spec: spec.clone(), owner: owner.cloned() };
        let entry = manager.cache_entry(&grant_owner);
        Arc::new(OwnerTokenSource { manager, grant_owner, entry })
    })
}

/// Supplies the tokens of one owner to one instance of a server.
struct OwnerTokenSource {
    manager: &'static TokenManager,
    grant_owner: GrantOwner,
    entry: Arc<Mutex<CacheEntry>>,
}

impl OwnerTokenSource {
    /// Returns the refresh that is under way, or starts one.
    fn refresh(&self, entry: &mut CacheEntry, refused: Option<HeaderValue>) -> InflightRefresh {
        let generation = entry.generation;
        let start = || {
            let (manager, grant_owner, entry) =
                (self.manager, self.grant_owner.clone(), self.entry.clone());
            let outcome = self.manager.run(move || async move {
                manager.started.wait().await;
                let result = refresh::obtain(manager, &grant_owner, refused).await;
                let mut entry = entry.lock();
                if entry.generation == generation {
                    entry.finish_refresh(&result);
                }
                result
            });
            outcome.map(|outcome| outcome?).boxed().shared()
        };
        entry.refresh.get_or_insert_with(start).clone()
    }

    /// Returns a valid token, which is not the one that was refused if the provider has another.
    async fn token_other_than(
        &self,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, CallError> {
        let is_other = |token: &Token| Some(&token.header) != refused;
        loop {
            let (refresh, joined) = {
                let (mut entry, now) = (self.entry.lock(), unix_millis());
                if let Some(token) =
                    entry.token.clone().filter(|it| now < it.expires && is_other(it))
                {
                    if now >= token.refresh_at {
                        drop(self.refresh(&mut entry, None));
                    }
                    return Ok(token.header);
                }
                let joined = entry.refresh.is_some();
                (self.refresh(&mut entry, refused.cloned()), joined)
            };
            let token =
                timeout(REFRESH_TIMEOUT, refresh).await.map_err(|_| CallError::TimedOut)??;
            // A refresh that was under way may not have known of the refusal.
            if is_other(&token) || !joined {
                return Ok(token.header);
            }
        }
    }

    /// Stores scopes that the next login must ask for. Returns true if any of them is new.
    async fn note_lacking(&self, scopes: &[String]) -> Result<bool, OAuthError> {
        let add = |grant: &mut Grant| {
            let before = grant.lacking.len();
            add_scopes(&mut grant.lacking, scopes);
            grant.lacking.len() > before
        };
        let Some(stored) = self.manager.usable_grant(&self.grant_owner).await? else {
            return Ok(false);
        };
        Ok(self.manager.store.update(GRANTS, &stored.key, add).await?)
    }

    /// Acts on a server's refusal of a token. Returns true if the request should be sent again.
    async fn recover(&self, refusal: Refusal) -> Result<bool, CallError> {
        let Refusal { status, challenges, token, repeated } = refusal;
        let (challenge, is_own) =
            (Challenge::read(&challenges), self.grant_owner.uses_client_credentials());
        if challenge.lacks_scope {
            let is_new = self.note_lacking(&challenge.scopes).await?;
            if !is_own {
                return Err(CallError::NeedsScope);
            } else if !is_new {
                return Ok(false);
            }
        } else if status != 401 {
            return Ok(false);
        }
        if !repeated {
            return self.token_other_than(Some(&token)).await.map(|_| true);
        }
        let is_newest = self.entry.lock().token.as_ref().is_none_or(|it| it.header == token);
        if is_newest && !is_own { Err(CallError::Unauthorized) } else { Ok(false) }
    }
}

impl TokenSource for OwnerTokenSource {
    fn token(&self) -> LocalBoxFuture<'_, Result<HeaderValue, CallError>> {
        self.token_other_than(None).boxed_local()
    }

    fn refused(&self, refusal: Refusal) -> LocalBoxFuture<'_, Result<bool, CallError>> {
        self.recover(refusal).boxed_local()
    }
}
