//! Tells every node of each user who signs in with a token, since any node may have to start that
//! user's instance or pass on their notifications.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::fast::FixedState;
use greenroom_access::{Authenticator, Token, VerifiedToken};
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Topic};

const ANNOUNCE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct SignedIn(Arc<Token>);

impl Topic for SignedIn {
    const NAME: &str = "signedIn";
}

impl Cluster {
    /// Has this node announce the tokens that it sees, and learn those of the others.
    pub(crate) fn share_tokens(&'static self, authenticator: &'static Authenticator) {
        self.subscribe(|_, SignedIn(token)| authenticator.record_token(token));
        authenticator.on_token_seen(|verified| Box::pin(self.announce_token(verified)));
    }

    /// Tells the other nodes of a token. It is announced again when a node joins, and each minute for a
    /// node that missed it.
    async fn announce_token(&self, verified: Arc<VerifiedToken>) {
        let occasion = FixedState::default().hash_one((self.peers(), clock::now() / 60));
        if verified.announced.load(Ordering::Relaxed) != occasion {
            let event = SignedIn(verified.token.clone());
            let _ = tokio::time::timeout(ANNOUNCE_TIMEOUT, self.publish_acked(&event)).await;
            verified.announced.store(occasion, Ordering::Relaxed);
        }
    }
}
