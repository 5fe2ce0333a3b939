//! Pairs a principal with the credential that showed who they are, so that a later config can judge them again.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::dev::Extensions;
use actix_web::http::header::HeaderMap;
use greenroom_config::KeyDigest;

use crate::directory::Directory;
use crate::error::AuthError;
use crate::oidc::Token;
use crate::origin::Tunnelled;
use crate::principal::Principal;

/// How often an expiry is checked. A timer does not follow the wall clock, by which tokens expire.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// An authenticated caller: a principal, with the credential that they showed.
#[derive(Clone)]
pub struct Identity {
    pub principal: Arc<Principal>,
    credential: Credential,
}

#[derive(Clone)]
enum Credential {
    /// The digest of a key, or None for an anonymous caller.
    Key(Option<KeyDigest>),
    /// Another node has checked the key, and goes on watching it.
    Forwarded,
    Token(Arc<Token>),
}

/// Marks a connection whose requests all count as one caller's, whatever keys they show themselves.
#[derive(Clone)]
pub struct PreAuthenticated(pub Identity);

impl PreAuthenticated {
    /// Adds the mark to the data of a connection that came through a tunnel.
    pub fn insert_into(self, connection: &mut Extensions) {
        connection.insert(Tunnelled);
        connection.insert(self);
    }

    /// Returns the mark of the request's connection, if it has one.
    pub fn of(request: &HttpRequest) -> Option<&Self> {
        request.conn_data()
    }
}

impl Identity {
    /// Identifies a caller by the first known key that they offer, or as anonymous if they offer none.
    /// A None among the keys stands for one that is too short.
    pub(crate) fn of_keys(
        directory: &Directory,
        offered: impl Iterator<Item = Option<KeyDigest>>,
        headers: &HeaderMap,
    ) -> Result<Self, AuthError> {
        let mut offered = offered.peekable();
        if offered.peek().is_some() {
            let mut long_enough = offered.flatten().peekable();
            long_enough.peek().ok_or(AuthError::ShortKey)?;
            let known = long_enough.find_map(|key| Some((directory.holder(Some(&key))?, key)));
            let (principal, key) = known.ok_or(AuthError::UnknownKey)?;
            return Ok(Self {
                principal: principal.clone(),
                credential: Credential::Key(Some(key)),
            });
        }
        let principal = directory.holder(None).ok_or(AuthError::NoKey)?.clone();
        if !directory.public_url.is_own_host(headers) {
            return Err(AuthError::Host);
        }
        Ok(Self { principal, credential: Credential::Key(None) })
    }

    /// Returns the identity of a principal whom another node has authenticated.
    pub fn forwarded(directory: &Directory, principal: &str) -> Option<Self> {
        Some(Self { principal: directory.principal(principal)?, credential: Credential::Forwarded })
    }

    /// Returns the identity of a verified token's user, if this directory admits them.
    pub fn of_token(directory: &Directory, token: Arc<Token>) -> Result<Self, AuthError> {
        let principal = directory.oidc.as_ref().ok_or(AuthError::UnknownKey)?.admit(&token)?;
        Ok(Self { principal, credential: Credential::Token(token) })
    }

    /// Returns true if the caller showed this node a key or a token.
    pub fn has_key(&self) -> bool {
        matches!(self.credential, Credential::Key(Some(_)) | Credential::Token(_))
    }

    /// Returns the caller's token, if they showed one.
    pub fn token(&self) -> Option<&Arc<Token>> {
        if let Credential::Token(token) = &self.credential { Some(token) } else { None }
    }

    /// Returns the same caller's principal under another config, if the key or the token still lets
    /// them in. Expiry plays no part, so that a reply that is under way is finished.
    pub fn renewed(&self, directory: &Directory) -> Option<Arc<Principal>> {
        let id = self.principal.id();
        match &self.credential {
            Credential::Key(key) => {
                directory.holder(key.as_ref()).filter(|it| it.id() == id).cloned()
            }
            Credential::Forwarded => directory.principal(id),
            Credential::Token(token) => directory.oidc.as_ref()?.admit(token).ok(),
        }
    }

    /// Returns this identity under another config, by the rules of [`Self::renewed`].
    pub fn under(&self, directory: &Directory) -> Option<Self> {
        Some(Self { principal: self.renewed(directory)?, credential: self.credential.clone() })
    }

    /// Returns a future that ends when the token expires, as a stream with no end of its own then
    /// should. It never ends for a key.
    pub fn expired(&self) -> impl Future<Output = ()> + use<> {
        let token = self.token().cloned();
        async move {
            let Some(token) = token else { return std::future::pending().await };
            while !token.has_expired() {
                Box::pin(tokio::time::sleep(token.time_left().min(CLOCK_CHECK_INTERVAL))).await;
            }
        }
    }
}
