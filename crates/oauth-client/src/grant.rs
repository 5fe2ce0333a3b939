//! Defines the grant that a login leaves behind, and its owner.

use std::sync::Arc;

use greenroom_config::{self as config, KeyDigest};
use greenroom_protocol::spec::{Endpoint, OAuth, OAuthMode, ServerSpec, Transport};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::OAuthError;
use crate::exchange::{TokenIssuer, Tokens};

const MAX_SCOPES: usize = 200;
const MAX_SCOPE_BYTES: usize = 500;

/// A server, and the user whose login to it is meant.
#[derive(Clone)]
pub struct GrantOwner {
    /// The server.
    pub spec: Arc<ServerSpec>,
    /// The principal's id if the server has `mode: user`, and otherwise None.
    pub owner: Option<Arc<str>>,
}

/// The name of a server and the id of an owner, under which grants are stored.
pub type GrantKey = (String, Option<Arc<str>>);

/// The stored result of one login.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// A random number that tells one login from the next, through any number of refreshes.
    pub id: u64,
    /// The [`GrantOwner::binding`] that it was made under.
    pub binding: String,
    /// The principal who logged in, or the client's id for `clientCredentials`.
    pub by: Arc<str>,
    /// The time of the login, in milliseconds since 1970.
    pub at: u64,
    pub source: TokenIssuer,
    /// The tokens, or None once they are of no more use. The rest is kept for the next login.
    pub tokens: Option<Tokens>,
    /// The scopes that were asked for.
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
    /// Returns the key under which this owner's grants are stored.
    pub(crate) fn grant_key(&self) -> GrantKey {
        (self.spec.name.clone(), self.owner.clone())
    }

    /// Returns the server's endpoint and OAuth settings, or an error if it takes no login.
    pub(crate) fn settings(&self) -> Result<(&Endpoint, &OAuth), OAuthError> {
        match (&self.spec.transport, &self.spec.oauth) {
            (Transport::Http(endpoint), Some(oauth)) => Ok((endpoint, oauth)),
            _ => Err(OAuthError::NoLogin),
        }
    }

    /// Returns the extra root certificates that the server's requests trust.
    pub(crate) fn roots(&self) -> Option<&str> {
        self.settings().ok()?.0.extra_roots.as_deref()
    }

    /// Returns true if the gateway gets tokens in its own name, so that nobody logs in.
    pub(crate) fn uses_client_credentials(&self) -> bool {
        self.spec.oauth.as_ref().is_some_and(|it| it.mode == OAuthMode::ClientCredentials)
    }

    /// Returns a digest of the settings that a grant is made for. Under any other settings, the grant
    /// is not used.
    pub(crate) fn binding(&self) -> String {
        let bound = self.settings().ok().map(|(endpoint, oauth)| {
            let scopes = self.uses_client_credentials().then_some(&oauth.scopes);
            (&endpoint.url, oauth.mode, &oauth.client_id, scopes)
        });
        hex::encode(config::digest(&json!(bound).to_string()))
    }

    /// Returns true if the grant was made for the server's present settings and issuer.
    pub(crate) fn accepts(&self, grant: &Grant) -> bool {
        let issuer = self.spec.oauth.as_ref().and_then(|oauth| oauth.issuer.as_deref());
        let found = grant.source.issuer.trim_end_matches('/');
        grant.binding == self.binding() && issuer.is_none_or(|it| it.trim_end_matches('/') == found)
    }

    /// Returns the grant's issuer, with the config's client secret, which may be newer than the
    /// grant's.
    pub(crate) fn source(&self, grant: &Grant) -> TokenIssuer {
        let mut source = grant.source.clone();
        let oauth = self.spec.oauth.as_ref().filter(|_| grant.binding == self.binding());
        if let Some(oauth) = oauth.filter(|oauth| oauth.client_id.is_some()) {
            source.client.secret.clone_from(&oauth.client_secret);
        }
        source
    }
}

/// Adds the scopes that are not there yet. It keeps to a limit, since a server may name ever more.
pub fn add_scopes<'a>(scopes: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for scope in more {
        if scopes.len() < MAX_SCOPES && scope.len() <= MAX_SCOPE_BYTES && !scopes.contains(scope) {
            scopes.push(scope.clone());
        }
    }
}

/// Revokes tokens that are no longer stored, so that a failure can only be logged.
pub async fn revoke(server: &str, source: &TokenIssuer, roots: Option<&str>, tokens: &Tokens) {
    if let Err(error) = source.revoke(roots, tokens).await {
        tracing::warn!(server, "a login was forgotten, but not revoked: {error}");
    }
}
