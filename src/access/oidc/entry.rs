//! From the token in a request to its user, whom every node then knows.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use actix_web::{HttpMessage, HttpRequest};
use foldhash::fast::FixedState;

use super::SignIn;
use super::issuer::KeySet;
use super::token::{self, Flaw, Token};
use crate::access::{Denial, Pass};
use crate::cluster::{Cluster, News};
use crate::gateway::Gateway;
use crate::{clock, config, mcp};

const ANNOUNCE_PATIENCE: Duration = Duration::from_millis(500);

pub struct Verified {
    token: Arc<Token>,
    /// Once these have changed, the token is verified again.
    keys: Weak<KeySet>,
    /// Stands for the nodes that were told of it, and the minute.
    told: AtomicU64,
}

struct VerifiedId(Arc<str>);

/// Whose token the request showed, even if they were then refused.
pub fn verified_id(request: &HttpRequest) -> Option<Arc<str>> {
    request.extensions().get::<VerifiedId>().map(|id| id.0.clone())
}

/// `offered` are the request's credentials, none of which is a key.
pub async fn enter(
    gateway: &'static Gateway,
    request: &HttpRequest,
    offered: impl Iterator<Item = &str>,
    server: Option<&str>,
) -> Result<Pass, Denial> {
    let live = gateway.live.load_full();
    let sign_in = live.access.sign_in.as_ref().ok_or(Denial::UnknownKey)?;
    // The other header may have a token that is meant for a server.
    let shaped: Vec<&str> = offered.filter(|text| token::has_shape(text)).collect();
    let text = match shaped[..] {
        [] => return Err(Denial::UnknownKey),
        [only] => only,
        [first, ..] => shaped.iter().copied().find(|it| sign_in.is_addressed(it)).unwrap_or(first),
    };
    let (verified, is_new) = sign_in.verify(text).await?;
    let token = &verified.token;
    request.extensions_mut().insert(VerifiedId(token.principal.clone()));
    if token.has_expired() {
        return Err(Flaw::Expired.into());
    }
    if !token.opens(server, &sign_in.settings) {
        return Err(Flaw::Audience.into());
    }
    // A reload may have come while the keys were fetched.
    let pass = Pass::of_token(&gateway.live.load().access, token.clone())?;
    if is_new || sign_in.roster.newest.get(&token.principal).is_none_or(|it| it.has_expired()) {
        meet(gateway, token.clone());
    }
    if let Some(cluster) = gateway.cluster {
        verified.announce(cluster).await;
    }
    Ok(pass)
}

impl SignIn {
    /// With true if it was not in the cache.
    async fn verify(&self, text: &str) -> Result<(Arc<Verified>, bool), Denial> {
        let (digest, current) = (config::digest(text), self.issuer.keys());
        let holds =
            |it: &Arc<Verified>| current.as_ref().map(Arc::as_ptr) == Some(it.keys.as_ptr());
        if let Some(verified) = self.verified.get(&digest).filter(holds) {
            return Ok((verified, false));
        }
        let header = token::header(text, &self.settings)?;
        let keys = self.issuer.keys_for(&header).await.ok_or(Denial::IssuerDown)?;
        let token = Token::verify(text, &header, &keys, &self.settings, &self.prefix)?.into();
        let verified = Arc::new(Verified { token, keys: Arc::downgrade(&keys), told: 0.into() });
        self.verified.insert(digest, verified.clone());
        Ok((verified, true))
    }
}

impl Verified {
    /// Any node may have to start the user's instance or pass on their news. It is said again to a
    /// node that joins, and each minute for one that missed it.
    async fn announce(&self, cluster: &Cluster) {
        let occasion = FixedState::default().hash_one((cluster.peers(), clock::now() / 60));
        if self.told.load(Ordering::Relaxed) != occasion {
            let news = News::SignedIn(self.token.clone());
            let _ = tokio::time::timeout(ANNOUNCE_PATIENCE, cluster.announce(&news)).await;
            self.told.store(occasion, Ordering::Relaxed);
        }
    }
}

/// Takes note of a token that this node or another has verified.
pub fn meet(gateway: &Gateway, token: Arc<Token>) -> Option<()> {
    let live = gateway.live.load_full();
    let sign_in = live.access.sign_in.as_ref()?;
    let (id, now) = (token.principal.clone(), sign_in.admit(&token).ok()?);
    let known = sign_in.roster.newest.get(&id);
    if known.as_ref().is_some_and(|it| it.issued > token.issued && !it.has_expired()) {
        return None;
    }
    sign_in.roster.newest.insert(id.clone(), token);
    if sign_in.admit(&*known?).ok()?.person != now.person {
        sign_in.roster.regrouped.notify_waiters();
        for server in &live.servers {
            if server.spec.personal || now.routes.get(Some(&server.spec.name)).is_none() {
                let id = id.clone();
                server.backend.release(move |scope| scope.principal() == Some(&id));
            }
        }
        mcp::announce_regrouping(gateway, &id);
    }
    Some(())
}
