//! Gets a token that is good: the stored one, or a new one, which only one node asks for.

use std::cell::Cell;
use std::time::Duration;

use awc::http::header::HeaderValue;
use greenroom_net::CallError;
use greenroom_util::clock::unix_millis;
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::discovery::discover;
use super::exchange::{Source, Tokens};
use super::grant::{Grant, add_scopes, revoke};
use super::slots::{self, Stored};
use super::store::GRANTS;
use super::{GrantOwner, OAuthError, TokenManager, web};

const LOCKS: &str = "oauth-locks";
/// Longer than a provider is waited for, so that only a dead node's lock runs out.
const LOCK_LIFE: Duration = web::PATIENCE.saturating_add(Duration::from_secs(10));
const LOCK_POLL: Duration = Duration::from_millis(25);
const SAVE_PAUSE: Duration = Duration::from_millis(100);
/// How long new tokens are held in memory for a store that is down.
const SAVE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Token {
    pub header: HeaderValue,
    pub grant: u64,
    pub refresh_at: u64,
    pub expires: u64,
}

impl Token {
    fn of(grantee: &GrantOwner, grant: &Grant) -> Option<Self> {
        let Tokens { access, refresh, refresh_at, expires, .. } = grant.tokens.as_ref()?;
        let mut header = HeaderValue::try_from(format!("Bearer {access}")).ok()?;
        header.set_sensitive(true);
        let renewable = refresh.is_some() || grantee.needs_no_login();
        // The expiry of a token that cannot be replaced ends the login, so the server decides it, and
        // not this machine's clock.
        let (refresh_at, expires) =
            if renewable { (*refresh_at, *expires) } else { (u64::MAX, u64::MAX) };
        Some(Self { header, grant: grant.id, refresh_at, expires })
    }
}

pub async fn obtain(
    manager: &'static TokenManager,
    grantee: &GrantOwner,
    refused: Option<HeaderValue>,
) -> Result<Token, CallError> {
    let key = slots::key_of(&grantee.seat(), 0);
    let mut lock = Lock { manager, key, mark: fastrand::u64(..), held: false };
    let result = obtain_under(&mut lock, grantee, refused).await;
    lock.release().await;
    if let Err(error) = &result {
        tracing::warn!(server = grantee.spec.name, "no OAuth token: {error}");
    }
    result?.ok_or(CallError::Unauthorized)
}

/// None if it takes a login.
async fn obtain_under(
    lock: &mut Lock,
    grantee: &GrantOwner,
    refused: Option<HeaderValue>,
) -> Result<Option<Token>, OAuthError> {
    let (manager, deadline) = (lock.manager, Instant::now() + LOCK_LIFE * 2);
    while Instant::now() < deadline {
        let stored = grantee.grant(manager).await?;
        let token = stored.as_ref().and_then(|it| Token::of(grantee, &it.grant));
        let is_good =
            |it: &Token| unix_millis() < it.refresh_at && Some(&it.header) != refused.as_ref();
        if token.as_ref().map_or(!grantee.needs_no_login(), is_good) {
            return Ok(token);
        }
        // The grant is read again under the lock, as its last holder may have done the work.
        if !lock.held {
            lock.try_take().await?;
            continue;
        }
        let renewed = match stored {
            Some(stored) if !grantee.needs_no_login() => refresh(manager, grantee, stored).await?,
            old => Some(request_client_grant(manager, grantee, old.map(|it| it.grant)).await?),
        };
        if let Some(grant) = renewed {
            return Ok(Token::of(grantee, &grant));
        }
    }
    Err(OAuthError::Unfit("another node is taking too long to refresh it"))
}

/// None if the stored grant is no longer this one, or no longer has tokens.
async fn refresh(
    manager: &TokenManager,
    grantee: &GrantOwner,
    Stored { key, seat, grant }: Stored,
) -> Result<Option<Grant>, OAuthError> {
    let (vault, source) = (&manager.store, grantee.source(&grant));
    let Some(old) = &grant.tokens else { return Ok(None) };
    let answer = match &old.refresh {
        Some(token) => source.refresh(grantee.roots(), token).await.map(Some),
        None => Ok(None),
    };
    let new = match answer {
        Err(error) if error.ends_the_grant() => None,
        Err(error) if source.client.forget_if_disowned(vault, &error).await => None,
        answer => answer?,
    };
    let Some(mut new) = new else {
        tracing::info!(server = grantee.spec.name, user = &*grant.by, "a login has run out");
        let lapse = |it: &mut Grant| it.tokens.take().is_some_and(|tokens| tokens == *old);
        return Ok(vault.update(GRANTS, &key, lapse).await.map(|_| None)?);
    };
    new.refresh = new.refresh.or_else(|| old.refresh.clone());
    new.scopes = new.scopes.or_else(|| old.scopes.clone());

    // The old refresh token may be spent, so this one must not be lost to an outage.
    let has_ended = Cell::new(false);
    let replace = |stored: &mut Grant| {
        has_ended.set(stored.ended);
        (stored.tokens, stored.source) = (Some(new.clone()), source.clone());
        stored.id == grant.id
    };
    let deadline = Instant::now() + SAVE_TIMEOUT;
    let stored = loop {
        match vault.update(GRANTS, &key, replace).await {
            Err(_) if Instant::now() < deadline => sleep(SAVE_PAUSE).await,
            stored => break stored?,
        }
    };
    if stored && !has_ended.get() {
        return Ok(Some(Grant { tokens: Some(new), ..grant }));
    }
    // A logout in the meantime has revoked only the old tokens.
    if !stored && grantee.grant(manager).await?.is_none() {
        let ended = Grant { tokens: Some(new.clone()), ended: true, ..grant };
        if !slots::add(vault, &seat, &ended).await.unwrap_or(false) {
            revoke(&grantee.spec.name, &source, grantee.roots(), &new).await;
        }
    }
    manager.chores.sweep.notify_one();
    Ok(None)
}

/// `clientCredentials`.
async fn request_client_grant(
    manager: &TokenManager,
    grantee: &GrantOwner,
    old: Option<Grant>,
) -> Result<Grant, OAuthError> {
    let (vault, (endpoint, oauth)) = (&manager.store, grantee.settings()?);
    let found = discover(endpoint, oauth).await?;
    let client = Client::configured(vault, &endpoint.url, oauth, &found.provider).await?;
    let client = client.ok_or(OAuthError::Unfit("the server has no `clientId`"))?;
    let (id, lacking) =
        old.map_or_else(|| (fastrand::u64(..), Vec::new()), |it| (it.id, it.lacking));
    let mut asked = Vec::new();
    add_scopes(&mut asked, found.scopes.iter().chain(&lacking));
    let (by, source) = (client.id.as_str().into(), Source::new(found, client));
    let tokens = Some(
        source.client_credentials(grantee.roots(), &asked, oauth.private_key.as_deref()).await?,
    );
    let (binding, at) = (grantee.binding(), unix_millis());
    let (keys, ended, failures) = (None, false, 0);
    let grant =
        Grant { id, binding, by, at, source, tokens, asked, lacking, keys, ended, failures };
    grantee.save(manager, &grant).await?;
    Ok(grant)
}

struct Lock {
    manager: &'static TokenManager,
    key: String,
    mark: u64,
    held: bool,
}

impl Lock {
    /// Pauses if another has it.
    async fn try_take(&mut self) -> Result<(), OAuthError> {
        // After an outage, a node that could not store its new tokens goes first.
        if !self.manager.cluster.is_some_and(|cluster| cluster.is_unsettled()) {
            let records = &self.manager.records;
            self.held =
                records.swap(LOCKS, &self.key, None, Some(&self.mark), Some(LOCK_LIFE)).await?;
        }
        if !self.held {
            sleep(LOCK_POLL).await;
        }
        Ok(())
    }

    /// After a failure, it runs out by itself.
    async fn release(self) {
        if self.held {
            let _ = self.manager.records.swap(LOCKS, &self.key, Some(&self.mark), None, None).await;
        }
    }
}

/// On a single node, a lock from before its start is that of a process that has died.
pub async fn clear_locks(manager: &TokenManager) -> Result<(), OAuthError> {
    for (key, _) in manager.records.scan::<u64>(LOCKS).await? {
        manager.records.remove(LOCKS, &key).await?;
    }
    Ok(())
}
