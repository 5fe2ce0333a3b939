//! What a login leaves behind, and whose it is.

use std::sync::Arc;

use greenroom_config::{self as config, KeyDigest};
use greenroom_protocol::spec::{Endpoint, OAuth, OAuthMode, ServerSpec, Transport};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::exchange::{Source, Tokens};
use super::slots::{self, Stored};
use super::store::GRANTS;
use super::{OAuthError, TokenManager};

const MAX_SCOPES: usize = 200;
const MAX_SCOPE: usize = 500;

#[derive(Clone)]
pub struct GrantOwner {
    pub spec: Arc<ServerSpec>,
    /// A principal's id with `mode: user`, and otherwise None.
    pub owner: Option<Arc<str>>,
}

/// The name of a server, and an owner.
pub type GrantKey = (String, Option<Arc<str>>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// Tells one login from the next, through any number of refreshes.
    pub id: u64,
    /// See [`GrantOwner::binding`].
    pub binding: String,
    pub by: Arc<str>,
    pub at: u64,
    pub source: Source,
    /// None once they are of no more use. The rest is kept for the next login.
    pub tokens: Option<Tokens>,
    pub asked: Vec<String>,
    /// The scopes that the server has since found lacking.
    pub lacking: Vec<String>,
    /// The keys that its owner is known by. It is None until they have been recorded.
    #[serde(default)]
    pub keys: Option<Vec<KeyDigest>>,
    /// True if it will never be used again, and is kept only to be revoked.
    #[serde(default)]
    pub ended: bool,
    /// How often its revocation has failed.
    #[serde(default)]
    pub failures: u32,
}

impl GrantOwner {
    pub(super) fn seat(&self) -> GrantKey {
        (self.spec.name.clone(), self.owner.clone())
    }

    pub(super) fn settings(&self) -> Result<(&Endpoint, &OAuth), OAuthError> {
        match (&self.spec.transport, &self.spec.oauth) {
            (Transport::Http(endpoint), Some(oauth)) => Ok((endpoint, oauth)),
            _ => Err(OAuthError::NoLogin),
        }
    }

    pub(super) fn roots(&self) -> Option<&str> {
        self.settings().ok()?.0.extra_roots.as_deref()
    }

    pub(super) fn needs_no_login(&self) -> bool {
        self.spec.oauth.as_ref().is_some_and(|it| it.mode == OAuthMode::ClientCredentials)
    }

    /// What of the config a grant was made for. Under any other, it is not used.
    pub(super) fn binding(&self) -> String {
        let bound = self.settings().ok().map(|(endpoint, oauth)| {
            let scopes = self.needs_no_login().then_some(&oauth.scopes);
            (&endpoint.url, oauth.mode, &oauth.client_id, scopes)
        });
        hex::encode(config::digest(&json!(bound).to_string()))
    }

    pub(super) fn accepts(&self, grant: &Grant) -> bool {
        let issuer = self.spec.oauth.as_ref().and_then(|oauth| oauth.issuer.as_deref());
        let found = grant.source.issuer.trim_end_matches('/');
        grant.binding == self.binding() && issuer.is_none_or(|it| it.trim_end_matches('/') == found)
    }

    /// Returns true if the grant has not ended, and is for this person and this server as they now are.
    pub(super) fn may_use(&self, keyring: &TokenManager, grant: &Grant) -> bool {
        !grant.ended && self.accepts(grant) && keyring.is_owners(&self.seat(), grant)
    }

    /// Returns the newest grant that may be used.
    pub(super) async fn grant(&self, keyring: &TokenManager) -> Result<Option<Stored>, OAuthError> {
        let all = slots::read(&keyring.store, &self.seat()).await?.into_iter();
        Ok(all.filter(|it| self.may_use(keyring, &it.grant)).max_by_key(|it| it.grant.at))
    }

    /// Stores a new grant in place of the one in use, and beside any that are suspended.
    pub(super) async fn save(
        &self,
        keyring: &TokenManager,
        grant: &Grant,
    ) -> Result<(), OAuthError> {
        let (vault, seat) = (&keyring.store, self.seat());
        // The one in use is not revoked: at many providers, that would end the new one too.
        if let Some(old) = self.grant(keyring).await?.filter(|_| self.may_use(keyring, grant)) {
            vault.put(GRANTS, &old.key, grant).await?;
        } else if !slots::add(vault, &seat, grant).await?
            && let Some(Grant { source, tokens: Some(tokens), .. }) =
                slots::evict_for(vault, &seat, grant).await?
        {
            revoke(&seat.0, &source, self.roots(), &tokens).await;
        }
        Ok(())
    }

    /// The config may have a newer secret than the grant.
    pub(super) fn source(&self, grant: &Grant) -> Source {
        let mut source = grant.source.clone();
        let oauth = self.spec.oauth.as_ref().filter(|_| grant.binding == self.binding());
        if let Some(oauth) = oauth.filter(|oauth| oauth.client_id.is_some()) {
            source.client.secret.clone_from(&oauth.client_secret);
        }
        source
    }
}

/// Within bounds, since a server may name ever more.
pub fn add_scopes<'a>(scopes: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for scope in more {
        if scopes.len() < MAX_SCOPES && scope.len() <= MAX_SCOPE && !scopes.contains(scope) {
            scopes.push(scope.clone());
        }
    }
}

/// The tokens are forgotten already, so a failure can only be reported.
pub async fn revoke(server: &str, source: &Source, roots: Option<&str>, tokens: &Tokens) {
    if let Err(error) = source.revoke(roots, tokens).await {
        tracing::warn!(server, "a login was forgotten, but not revoked: {error}");
    }
}
