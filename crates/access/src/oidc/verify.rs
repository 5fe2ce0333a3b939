//! Verifies the token in a request, and remembers the result for the requests that follow.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use actix_web::{HttpMessage, HttpRequest};
use greenroom_config as config;

use super::OidcAuthenticator;
use super::issuer::KeySet;
use super::token::{self, Token};
use crate::error::{AuthError, JwtError};

/// A token whose signature has been checked.
pub struct VerifiedToken {
    pub token: Arc<Token>,
    /// The provider's keys at that time. Once they have changed, the token is verified again.
    keys: Weak<KeySet>,
    /// A value by which a cluster knows whether its nodes have been told of this token lately.
    pub announced: AtomicU64,
}

struct VerifiedId(Arc<str>);

/// Returns the id of the user whose token the request showed, even if they were then refused.
pub fn verified_id(request: &HttpRequest) -> Option<Arc<str>> {
    request.extensions().get::<VerifiedId>().map(|id| id.0.clone())
}

impl OidcAuthenticator {
    /// Verifies the credential that is a token for this gateway. Also returns true if it is new to this node.
    pub async fn verify_offered(
        &self,
        request: &HttpRequest,
        offered: impl Iterator<Item = &str>,
        server: Option<&str>,
    ) -> Result<(Arc<VerifiedToken>, bool), AuthError> {
        // The other header may have a token that is meant for a server.
        let shaped: Vec<&str> = offered.filter(|text| token::looks_like_jwt(text)).collect();
        let text = match shaped[..] {
            [] => return Err(AuthError::UnknownKey),
            [only] => only,
            [first, ..] => shaped.iter().copied().find(|it| self.is_addressed(it)).unwrap_or(first),
        };
        let (verified, is_new) = self.verify(text).await?;
        request.extensions_mut().insert(VerifiedId(verified.token.principal.clone()));
        if verified.token.has_expired() {
            return Err(JwtError::Expired.into());
        }
        if !verified.token.is_valid_for(server, &self.settings) {
            return Err(JwtError::Audience.into());
        }
        Ok((verified, is_new))
    }

    async fn verify(&self, text: &str) -> Result<(Arc<VerifiedToken>, bool), AuthError> {
        let (digest, current) = (config::digest(text), self.issuer.keys());
        let holds =
            |it: &Arc<VerifiedToken>| current.as_ref().map(Arc::as_ptr) == Some(it.keys.as_ptr());
        if let Some(verified) = self.verified.get(&digest).filter(holds) {
            return Ok((verified, false));
        }
        let header = token::header(text, &self.settings)?;
        let keys = self.issuer.keys_for(&header).await.ok_or(AuthError::IssuerDown)?;
        let token = Token::verify(text, &header, &keys, &self.settings, &self.prefix)?.into();
        let verified =
            Arc::new(VerifiedToken { token, keys: Arc::downgrade(&keys), announced: 0.into() });
        self.verified.insert(&verified.token.principal, digest, verified.clone());
        Ok((verified, true))
    }
}
