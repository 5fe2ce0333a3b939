//! Lists everyone whom one config lets in.

use std::sync::Arc;

use actix_web::http::header::HeaderValue;
use foldhash::HashMap;
use greenroom_config::principal_id::{ANONYMOUS, OWN_ADMIN, user_id};
use greenroom_config::{self as config, Config, KeyDigest, Limits, Oidc, User};
use greenroom_protocol::user::UserAttributes;
use greenroom_storage::Store;
use tokio_util::sync::CancellationToken;

use crate::headers::bearer;
use crate::oidc::{self, OidcAuthenticator, Token};
use crate::origin::PublicUrl;
use crate::principal::{Policy, Principal, PrincipalBuilder};

/// The principals of one config. A reload replaces it as a whole.
pub struct Directory {
    /// A number that no other directory of this process has.
    pub generation: u64,
    /// Every policy that a principal of this directory can have.
    pub policies: Vec<Arc<Policy>>,
    /// The gateway's address, and the origins that it admits.
    pub public_url: PublicUrl,
    by_key: HashMap<KeyDigest, Arc<Principal>>,
    by_id: HashMap<Arc<str>, Arc<Principal>>,
    anonymous: Option<Arc<Principal>>,
    /// The verifier of tokens, if the config has an `oidc` section.
    pub(crate) oidc: Option<OidcAuthenticator>,
    /// A token that is cancelled once a later directory is in force.
    pub(crate) superseded: CancellationToken,
}

impl Directory {
    /// Makes the directory of a config. It takes over what `earlier` has learned of tokens.
    pub(crate) fn new(
        config: &Config,
        admin_key: KeyDigest,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Self {
        let generation = greenroom_util::next_id();
        let mut builder = PrincipalBuilder::new(config, generation);
        let mut by_id = HashMap::default();
        let mut principal = |id: Arc<str>, attributes, admin, own| {
            let principal = builder.principal(id, attributes, admin, own);
            by_id.insert(principal.id().clone(), principal.clone());
            principal
        };
        // These two go by their whole ids, which no server should take for a user's name.
        let builtin = |id: &str, group| {
            (id.into(), UserAttributes { name: id.into(), group, ..UserAttributes::default() })
        };
        let (id, attributes) = builtin(OWN_ADMIN, None);
        let mut by_key =
            HashMap::from_iter([(admin_key, principal(id, attributes, true, Limits::default()))]);
        for user in &config.users {
            let User { name, group, secrets, .. } = user;
            let attributes = UserAttributes {
                name: name.clone(),
                group: group.clone(),
                secrets: secrets.clone(),
            };
            let principal = principal(user_id(name), attributes, user.admin, user.limits);
            by_key.extend(user.keys.iter().map(|key| (*key, principal.clone())));
        }
        let anonymous = config.anonymous.as_ref().map(|anonymous| {
            let (id, attributes) = builtin(ANONYMOUS, Some(anonymous.group.clone()));
            principal(id, attributes, false, Limits::default())
        });
        let earlier = earlier.and_then(|it| it.oidc.as_ref());
        let oidc =
            config.oidc.as_ref().map(|it| OidcAuthenticator::new(it, &mut builder, store, earlier));
        let (policies, public_url) = (builder.into_policies(), PublicUrl::new(config));
        Self {
            generation,
            policies,
            public_url,
            by_key,
            by_id,
            anonymous,
            oidc,
            superseded: CancellationToken::new(),
        }
    }

    /// Returns the config's `oidc` section.
    pub fn oidc_settings(&self) -> Option<&Oidc> {
        self.oidc.as_ref().map(|oidc| &oidc.settings)
    }

    /// Returns every configured principal, and every user whose token has not expired.
    pub fn principals(&self) -> impl Iterator<Item = Arc<Principal>> {
        self.by_id.values().cloned().chain(self.token_users())
    }

    /// Returns the users who have shown a token that has not expired.
    pub fn token_users(&self) -> impl Iterator<Item = Arc<Principal>> {
        self.oidc.iter().flat_map(OidcAuthenticator::principals)
    }

    /// Returns the principal with this id. A token's user is as their newest token says, and is unknown
    /// until this run has seen one.
    pub fn principal(&self, id: &str) -> Option<Arc<Principal>> {
        self.by_id.get(id).cloned().or_else(|| self.oidc.as_ref()?.principal(id))
    }

    /// Returns a user's newest token, which a later run or another node needs in order to know them.
    pub fn newest_token(&self, id: &str) -> Option<Arc<Token>> {
        self.oidc.as_ref()?.newest(id)
    }

    /// Returns true if what is kept for this principal, such as their upstream logins, should be
    /// suspended: they are a configured user who is gone, a subject in `denySubjects`, or another
    /// issuer's. Unlike a None from [`Self::principal`], it is not true of somebody who is merely away.
    pub fn has_removed(&self, id: &str) -> bool {
        if oidc::is_token_user(id) {
            return self.oidc.as_ref().is_none_or(|it| !it.is_issuer_of(id) || it.denies(id));
        }
        !self.by_id.contains_key(id)
    }

    /// Returns a future that ends when, from this call on, a newer token moves somebody to another
    /// group.
    pub fn regrouping(&self) -> impl Future<Output = ()> + use<> {
        let regrouped = self.oidc.as_ref().map(|it| Box::pin(it.regrouping()));
        async {
            match regrouped {
                Some(regrouped) => regrouped.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Returns the principal who has this key, or the anonymous one for no key.
    pub fn holder(&self, key: Option<&KeyDigest>) -> Option<&Arc<Principal>> {
        key.map_or(self.anonymous.as_ref(), |key| self.by_key.get(key))
    }

    /// Returns true if the principal with this id is known, and may use the server.
    pub fn may_use(&self, principal: &str, server: &str) -> bool {
        self.principal(principal).is_some_and(|principal| principal.policy.allows_server(server))
    }

    /// Returns true if a header's value is one of the gateway's keys or a token for it, which never go
    /// upstream.
    pub fn is_key(&self, value: &HeaderValue) -> bool {
        self.is_credential(bearer(value).or(value.to_str().ok()).unwrap_or_default())
    }

    /// Returns true if the text is one of the gateway's keys, or claims to be a token for it.
    pub fn is_credential(&self, text: &str) -> bool {
        self.holder(Some(&config::digest(text))).is_some()
            || self.oidc.as_ref().is_some_and(|it| it.is_addressed(text))
    }
}
