//! The provider's signing keys: found by discovery, refreshed, and kept through its outages.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use awc::http::Method;
use greenroom_config::KeySource;
use greenroom_net::CallError;
use greenroom_net::http::{EgressPolicy, Origin, Target, successful_body};
use greenroom_storage::{Store, Table};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::error::ISSUER_PAUSE;

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 100;
/// For discovery and the keys together.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_secs(30);

pub struct Issuer {
    pub source: KeySource,
    /// None until the provider has answered once.
    keys: ArcSwapOption<KeySet>,
    /// Held through a fetch. Has the end of the last one that a token caused.
    turn: Arc<Mutex<Option<Instant>>>,
    saved: Table,
}

pub struct KeySet {
    published: Vec<Value>,
    keys: Vec<(Jwk, DecodingKey)>,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("{0}: {1}")]
    Call(Box<Url>, CallError),
    #[error("{0} does not give the JSON that it should")]
    Malformed(Box<Url>),
    #[error("it calls itself {0:?}, and `oidc.issuer` must be exactly that")]
    OtherIssuer(String),
    #[error("its `jwks_uri` is not HTTPS")]
    Plain,
    #[error("no answer within {PATIENCE:?}")]
    Late,
}

impl KeySet {
    /// Leaves out shared secrets, keys for encryption, and kinds that we do not know.
    fn new(published: Vec<Value>) -> Self {
        let signs = |key: &&Value| key["kty"] != "oct" && key["use"] != "enc";
        let keys = published.iter().filter(signs).filter_map(|key| {
            let jwk = Jwk::deserialize(key).ok()?;
            DecodingKey::from_jwk(&jwk).ok().map(|key| (jwk, key))
        });
        Self { keys: keys.take(MAX_KEYS).collect(), published }
    }

    pub fn fitting<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = |Jwk { common, .. }: &Jwk| {
            (header.kid.is_none() || common.key_id == header.kid)
                && common.key_algorithm.is_none_or(|it| it.to_string().parse() == Ok(header.alg))
        };
        self.keys.iter().filter(move |(jwk, _)| fits(jwk)).map(|(_, key)| key)
    }
}

impl Issuer {
    pub fn start(source: KeySource, store: &Store) -> Arc<Self> {
        let saved = store.shelf("issuers");
        let known = saved.get(&source.issuer).ok().flatten();
        let keys = ArcSwapOption::from_pointee(known.map(KeySet::new));
        let issuer = Arc::new(Self { source, keys, turn: Arc::default(), saved });
        actix::spawn(Self::keep_fresh(Arc::downgrade(&issuer)));
        issuer
    }

    /// The same `Arc` for as long as the provider publishes the same keys.
    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.keys.load_full()
    }

    /// The keys, fetched anew if that is due and none is for this header.
    pub async fn keys_for(self: &Arc<Self>, header: &Header) -> Option<Arc<KeySet>> {
        let suitable = || self.keys().filter(|keys| keys.fitting(header).next().is_some());
        if let Some(keys) = suitable() {
            return Some(keys);
        }
        let mut turn = self.turn.clone().lock_owned().await;
        if suitable().is_none() && turn.is_none_or(|last| last.elapsed() >= ISSUER_PAUSE) {
            let issuer = self.clone();
            // On a task of its own, so that hanging up does not earn a caller another fetch.
            let fetch = actix::spawn(async move {
                issuer.refresh().await;
                *turn = Some(Instant::now());
            });
            let _ = fetch.await;
        }
        self.keys()
    }

    async fn keep_fresh(issuer: Weak<Self>) {
        while let Some(issuer) = issuer.upgrade() {
            let turn = issuer.turn.clone().lock_owned().await;
            let usual = issuer.source.refresh;
            let wait = if issuer.refresh().await { usual } else { usual.min(RETRY) };
            drop((turn, issuer));
            sleep(wait).await;
        }
    }

    async fn refresh(&self) -> bool {
        let issuer = &self.source.issuer;
        match timeout(PATIENCE, self.fetch()).await.unwrap_or(Err(FetchError::Late)) {
            Ok(published) if self.keys().is_some_and(|it| it.published == published) => {}
            Ok(published) => {
                if let Err(error) = self.saved.put(issuer, &published) {
                    tracing::warn!(
                        "the identity provider's keys will not outlast a restart: {error}"
                    );
                }
                let set = KeySet::new(published);
                tracing::info!(issuer, keys = set.keys.len(), "has the identity provider's keys");
                self.keys.store(Some(set.into()));
            }
            Err(error) => {
                tracing::warn!(issuer, "cannot fetch the identity provider's keys: {error}");
                return false;
            }
        }
        true
    }

    async fn fetch(&self) -> Result<Vec<Value>, FetchError> {
        #[derive(Deserialize)]
        struct Published {
            keys: Vec<Value>,
        }
        let own = &self.source.url;
        let path = own.path().trim_end_matches('/');
        let found = match self.discover(format!("{path}/.well-known/openid-configuration")).await {
            Ok(url) => url,
            Err(first) => {
                let path = format!("/.well-known/oauth-authorization-server{path}");
                self.discover(path).await.map_err(|second| match first {
                    FetchError::Call(_, CallError::Status(404)) => second,
                    first => first,
                })?
            }
        };
        let reach = Origin::of(own).await.reach(&found).ok_or(FetchError::Plain)?;
        Ok(self.get::<Published>(found, Some(reach)).await?.keys)
    }

    /// Where the document at this path says that the keys are.
    async fn discover(&self, path: String) -> Result<Url, FetchError> {
        #[derive(Deserialize)]
        struct Metadata {
            issuer: String,
            jwks_uri: Url,
        }
        let mut url = self.source.url.clone();
        url.set_path(&path);
        let Metadata { issuer, jwks_uri } = self.get(url, None).await?;
        if issuer != self.source.issuer {
            return Err(FetchError::OtherIssuer(issuer.chars().take(200).collect()));
        }
        Ok(jwks_uri)
    }

    /// `reach` is for a URL that the provider gave, and not the config.
    async fn get<T: DeserializeOwned>(
        &self,
        url: Url,
        reach: Option<EgressPolicy>,
    ) -> Result<T, FetchError> {
        let body = async {
            let roots = self.source.extra_roots.as_deref();
            let target = Target::new(&url, [("accept", "application/json")], roots);
            let mut target = target.map_err(CallError::Unreachable)?;
            if let Some(reach) = reach {
                target = target.within(reach);
            }
            successful_body(target.request(Method::GET).send().await?, MAX_DOCUMENT_BYTES).await
        };
        match body.await {
            Ok(body) => {
                serde_json::from_slice(&body).map_err(|_| FetchError::Malformed(url.into()))
            }
            Err(error) => Err(FetchError::Call(url.into(), error)),
        }
    }
}
