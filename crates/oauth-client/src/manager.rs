//! The tokens at hand. A request takes one from memory, and all that find none share one errand.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use awc::http::header::HeaderValue;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture, Shared};
use greenroom_actors::{Refusal, TokenSource, TokenSources};
use greenroom_cluster::Cluster;
use greenroom_net::CallError;
use greenroom_storage::Records;
use greenroom_util::clock::unix_millis;
use parking_lot::{Mutex, RwLock};
use quick_cache::sync::Cache;
use tokio::sync::{SetOnce, oneshot};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::challenge::Challenge;
use super::grant::{Grant, GrantKey, add_scopes};
use super::owners::Owners;
use super::reconcile::Chores;
use super::refresh::{self, Token};
use super::snapshot::Snapshot;
use super::store::GRANTS;
use super::{GrantOwner, GrantStore, OAuthError, web};

const MAX_HOOKS: usize = 100_000;
/// Between tries at a refresh, while the old token is still good.
const PAUSE_MS: u64 = 5000;
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct TokenManager {
    pub store: GrantStore,
    pub records: Records,
    pub cluster: Option<&'static Cluster>,
    pub snapshot: ArcSwap<Snapshot>,
    pub chores: Chores,
    pub owners: RwLock<Owners>,
    /// Is set once tokens may be handed out. Servers start before that.
    pub started: SetOnce<()>,
    /// By seat and binding.
    hooks: Cache<(GrantKey, String), Arc<Mutex<Hook>>>,
    /// The main thread, which outlasts the workers in a shutdown.
    thread: actix::ArbiterHandle,
    tasks: TaskTracker,
}

type Errand = Shared<BoxFuture<'static, Result<Token, CallError>>>;

#[derive(Default)]
struct Hook {
    token: Option<Token>,
    errand: Option<Errand>,
    /// Rises with each login and logout, which outdate an errand that is under way.
    generation: u64,
}

impl TokenManager {
    pub fn new(
        store: GrantStore,
        records: Records,
        cluster: Option<&'static Cluster>,
        snapshot: Snapshot,
    ) -> &'static Self {
        Box::leak(Box::new(Self {
            store,
            records,
            cluster,
            snapshot: ArcSwap::from_pointee(snapshot),
            chores: Chores::default(),
            owners: RwLock::default(),
            started: SetOnce::new(),
            hooks: Cache::new(MAX_HOOKS),
            thread: actix::Arbiter::current(),
            tasks: TaskTracker::new(),
        }))
    }

    pub fn token_sources(&'static self) -> TokenSources {
        Box::new(move |spec, owner| {
            let grantee = GrantOwner { spec: spec.clone(), owner: owner.cloned() };
            let key = (grantee.seat(), grantee.binding());
            let Ok(hook) =
                self.hooks.get_or_insert_with(&key, || Ok::<_, Infallible>(Arc::default()));
            Arc::new(Holder { keyring: self, grantee, hook })
        })
    }

    /// The work goes on even if nobody waits for it any more.
    pub(super) fn run<T: Send + 'static, F: Future<Output = T> + 'static, W>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, OAuthError>> + Send + use<T, F, W>
    where
        W: FnOnce() -> F + Send + 'static,
    {
        let ((done, result), running) = (oneshot::channel(), self.tasks.token());
        self.thread.spawn_fn(move || {
            actix::spawn(async move { drop((done.send(work().await), running)) });
        });
        result.map(|it| it.map_err(|_| OAuthError::Unfit("the gateway is shutting down")))
    }

    /// For a shutdown: a refresh token that a provider has just replaced is lost unless it is stored.
    pub async fn settled(&self) {
        self.tasks.close();
        let _ = timeout(web::PATIENCE, self.tasks.wait()).await;
    }

    /// Returns true unless the grant was made by another person of its owner's name.
    pub(super) fn is_owners(&self, (_, owner): &GrantKey, grant: &Grant) -> bool {
        owner.as_ref().is_none_or(|id| self.owners.read().recognises(id, grant.keys.as_deref()))
    }

    pub(super) fn drop_tokens(&self, of: impl Fn(&GrantKey) -> bool) {
        for (_, hook) in self.hooks.iter().filter(|((seat, _), _)| of(seat)) {
            let mut hook = hook.lock();
            *hook = Hook { generation: hook.generation + 1, ..Hook::default() };
        }
    }

    /// Each seat that has been asked for under a binding, with the id of the grant that it holds.
    pub(super) fn held(&self) -> Vec<(GrantKey, String, Option<u64>)> {
        let grant = |hook: &Mutex<Hook>| hook.lock().token.as_ref().map(|token| token.grant);
        self.hooks.iter().map(|((seat, binding), hook)| (seat, binding, grant(&hook))).collect()
    }
}

struct Holder {
    keyring: &'static TokenManager,
    grantee: GrantOwner,
    hook: Arc<Mutex<Hook>>,
}

impl Holder {
    /// The one under way, or a new one.
    fn errand(&self, hook: &mut Hook, refused: Option<HeaderValue>) -> Errand {
        let generation = hook.generation;
        let start = || {
            let (keyring, grantee, hook) = (self.keyring, self.grantee.clone(), self.hook.clone());
            let outcome = self.keyring.run(move || async move {
                keyring.started.wait().await;
                let result = refresh::obtain(keyring, &grantee, refused).await;
                let mut hook = hook.lock();
                if hook.generation == generation {
                    hook.conclude(&result);
                }
                result
            });
            outcome.map(|outcome| outcome?).boxed().shared()
        };
        hook.errand.get_or_insert_with(start).clone()
    }

    /// Any token but the one that was refused, if the provider has another.
    async fn token_but(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, CallError> {
        let is_other = |token: &Token| Some(&token.header) != refused;
        loop {
            let (errand, joined) = {
                let (mut hook, now) = (self.hook.lock(), unix_millis());
                if let Some(token) =
                    hook.token.clone().filter(|it| now < it.expires && is_other(it))
                {
                    if now >= token.refresh_at {
                        drop(self.errand(&mut hook, None));
                    }
                    return Ok(token.header);
                }
                let joined = hook.errand.is_some();
                (self.errand(&mut hook, refused.cloned()), joined)
            };
            let token = timeout(MAX_WAIT, errand).await.map_err(|_| CallError::TimedOut)??;
            // An errand that was under way may not have known of the refusal.
            if is_other(&token) || !joined {
                return Ok(token.header);
            }
        }
    }

    /// For the next login. True if any of them is news.
    async fn note_lacking(&self, scopes: &[String]) -> Result<bool, OAuthError> {
        let add = |grant: &mut Grant| {
            let before = grant.lacking.len();
            add_scopes(&mut grant.lacking, scopes);
            grant.lacking.len() > before
        };
        let Some(stored) = self.grantee.grant(self.keyring).await? else { return Ok(false) };
        Ok(self.keyring.store.update(GRANTS, &stored.key, add).await?)
    }

    async fn recover(&self, refusal: Refusal) -> Result<bool, CallError> {
        let Refusal { status, challenges, token, repeated } = refusal;
        let (challenge, is_own) = (Challenge::read(&challenges), self.grantee.needs_no_login());
        if challenge.lacks_scope {
            let is_news = self.note_lacking(&challenge.scopes).await?;
            if !is_own {
                return Err(CallError::NeedsScope);
            } else if !is_news {
                return Ok(false);
            }
        } else if status != 401 {
            return Ok(false);
        }
        if !repeated {
            return self.token_but(Some(&token)).await.map(|_| true);
        }
        let is_newest = self.hook.lock().token.as_ref().is_none_or(|it| it.header == token);
        if is_newest && !is_own { Err(CallError::Unauthorized) } else { Ok(false) }
    }
}

impl Hook {
    fn conclude(&mut self, result: &Result<Token, CallError>) {
        self.errand = None;
        match (result, &mut self.token) {
            (Ok(token), held) => *held = Some(token.clone()),
            (Err(CallError::Unauthorized), held) => *held = None,
            (Err(_), Some(old)) => old.refresh_at = unix_millis() + PAUSE_MS,
            (Err(_), None) => {}
        }
    }
}

impl TokenSource for Holder {
    fn token(&self) -> LocalBoxFuture<'_, Result<HeaderValue, CallError>> {
        self.token_but(None).boxed_local()
    }

    fn refused(&self, refusal: Refusal) -> LocalBoxFuture<'_, Result<bool, CallError>> {
        self.recover(refusal).boxed_local()
    }
}
