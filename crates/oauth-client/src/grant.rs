//! What a login leaves behind, and whose it is.

use std::sync::Arc;

use greenroom_config::{self as config, KeyDigest};
use greenroom_protocol::spec::{Endpoint, OAuth, OAuthMode, ServerSpec, Transport};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::OAuthError;
use crate::exchange::{TokenIssuer, Tokens};

const MAX_SCOPES: usize = 200;
const MAX_SCOPE_BYTES: usize = 500;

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
    pub source: TokenIssuer,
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
    pub(crate) fn grant_key(&self) -> GrantKey {
        (self.spec.name.clone(), self.owner.clone())
    }

    pub(crate) fn settings(&self) -> Result<(&Endpoint, &OAuth), OAuthError> {
        match (&self.spec.transport, &self.spec.oauth) {
            (Transport::Http(endpoint), Some(oauth)) => Ok((endpoint, oauth)),
            _ => Err(OAuthError::NoLogin),
        }
    }

    pub(crate) fn roots(&self) -> Option<&str> {
        self.settings().ok()?.0.extra_roots.as_deref()
    }

    pub(crate) fn uses_client_credentials(&self) -> bool {
        self.spec.oauth.as_ref().is_some_and(|it| it.mode == OAuthMode::ClientCredentials)
    }

    /// What of the config a grant was made for. Under any other, it is not used.
    pub(crate) fn binding(&self) -> String {
        let bound = self.settings().ok().map(|(endpoint, oauth)| {
            let scopes = self.uses_client_credentials().then_some(&oauth.scopes);
            (&endpoint.url, oauth.mode, &oauth.client_id, scopes)
        });
        hex::encode(config::digest(&json!(bound).to_string()))
    }

    pub(crate) fn accepts(&self, grant: &Grant) -> bool {
        let issuer = self.spec.oauth.as_ref().and_then(|oauth| oauth.issuer.as_deref());
        let found = grant.source.issuer.trim_end_matches('/');
        grant.binding == self.binding() && issuer.is_none_or(|it| it.trim_end_matches('/') == found)
    }

    /// The config may have a newer secret than the grant.
    pub(crate) fn source(&self, grant: &Grant) -> TokenIssuer {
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
        if scopes.len() < MAX_SCOPES && scope.len() <= MAX_SCOPE_BYTES && !scopes.contains(scope) {
            scopes.push(scope.clone());
        }
    }
}

/// The tokens are forgotten already, so a failure can only be reported.
pub async fn revoke(server: &str, source: &TokenIssuer, roots: Option<&str>, tokens: &Tokens) {
    if let Err(error) = source.revoke(roots, tokens).await {
        tracing::warn!(server, "a login was forgotten, but not revoked: {error}");
    }
}
