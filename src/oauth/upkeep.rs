//! Keeps the stored grants in step with the config, and each node in step with the stored grants.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_actors::{OAuthMode, Transport};
use tokio::sync::Notify;

use super::accord::Accord;
use super::grant::{Grant, Seat, key_of, revoke, seat_of};
use super::vault::GRANTS;
use super::{Grantee, Keyring, OAuthError, refresh};
use crate::cluster::News;
use crate::gateway::{Gateway, Live};

const RETRY: Duration = Duration::from_secs(2);
const ACCORD_POLL: Duration = Duration::from_millis(500);
const REVOCATIONS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Chores {
    wake: Notify,
    /// Logins are ended once for each config that is read, when the nodes are in [`Accord`].
    config_is_new: AtomicBool,
}

impl Keyring {
    pub fn reconfigure(&self, secret_keys: &[String]) {
        self.vault.rekey(secret_keys);
        self.chores.config_is_new.store(true, Ordering::Relaxed);
        self.review_soon();
    }

    /// The stored grants may have changed without this node's hearing of it.
    pub fn review_soon(&self) {
        self.chores.wake.notify_one();
    }
}

/// Until this, requests wait for their tokens.
pub async fn start(gateway: &'static Gateway) {
    let keyring = &gateway.keyring;
    match gateway.cluster {
        // After a failure, they run out by themselves.
        None => drop(refresh::clear_locks(gateway).await),
        Some(cluster) => {
            let mut standing = cluster.standing();
            actix::spawn(async move {
                while standing.changed().await.is_ok() {
                    keyring.review_soon();
                }
            });
        }
    }
    // So that an old key can be dropped once the gateway is up. After a failure, the review does it.
    let _ = keyring.vault.reseal().await;
    let _ = keyring.gateway.set(gateway);
    keyring.reconfigure(&gateway.live.load().config.secret_keys);
    actix::spawn(async move {
        let (mut accord, mut is_due) = (Accord::default(), false);
        loop {
            let wake = keyring.chores.wake.notified();
            let is_woken = if is_due {
                tokio::time::timeout(ACCORD_POLL, wake).await.is_ok()
            } else {
                wake.await;
                true
            };
            is_due |= keyring.chores.config_is_new.swap(false, Ordering::Relaxed);
            let live = gateway.live.load_full();
            // The built-in config stands in for one that was not found, and says nothing of it.
            is_due &= live.config.path.is_some();
            let purges = is_due && accord.is_reached(gateway, &live.login_terms);
            if !is_woken && !purges {
                continue;
            }
            // The store's outages are reported elsewhere.
            if review(gateway, &live, purges).await.is_ok() {
                is_due &= !purges;
            } else {
                tokio::time::sleep(RETRY).await;
                keyring.review_soon();
            }
        }
    });
}

/// With `purges`, it ends the logins that `agreed` has no use for, if that is still in force.
async fn review(gateway: &'static Gateway, agreed: &Live, purges: bool) -> Result<(), OAuthError> {
    let (keyring, held) = (&gateway.keyring, gateway.keyring.held());
    keyring.vault.reseal().await?;
    let stored = keyring.vault.scan::<Grant>(GRANTS).await?.into_iter();
    let stored: HashMap<Seat, Grant> =
        stored.filter_map(|(key, grant)| seat_of(&key).zip(grant)).collect();
    let live = gateway.live.load_full();
    for (seat, binding, held) in held {
        let Some(grantee) = grantee(&live, &seat) else { continue };
        let grant = stored.get(&seat).filter(|it| it.tokens.is_some() && grantee.accepts(it));
        let is_current = binding == grantee.binding() && !grantee.needs_no_login();
        if is_current && held != grant.map(|grant| grant.id) {
            renew_here(gateway, &seat);
        }
    }
    let purges = purges && live.login_terms == agreed.login_terms;
    let unwanted = stored.into_iter().filter(|(seat, it)| purges && is_unwanted(&live, seat, it));
    let ends = stream::iter(unwanted).map(|(seat, grant)| {
        let ending = keyring.run(move || end(gateway, seat, move |it| it.id == grant.id));
        async { ending.await?.map(drop) }
    });
    ends.buffer_unordered(REVOCATIONS_AT_ONCE).try_collect().await
}

fn grantee(live: &Live, (server, owner): &Seat) -> Option<Grantee> {
    Some(Grantee { spec: live.server(server)?.spec.clone(), owner: owner.clone() })
}

fn is_unwanted(live: &Live, seat: &Seat, grant: &Grant) -> bool {
    // An entry that is disabled, or lacks a variable for now, says nothing of what the server is.
    seat.1.as_deref().is_some_and(|id| live.access.has_removed(id))
        || !live.config.server_names.contains(&seat.0)
        || grantee(live, seat).is_some_and(|grantee| {
            !matches!(grantee.spec.transport, Transport::Invalid(_)) && !grantee.accepts(grant)
        })
}

/// Forgets and revokes a grant that passes the test. False if there was none that had tokens.
pub(super) async fn end(
    gateway: &'static Gateway,
    seat: Seat,
    test: impl Fn(&Grant) -> bool,
) -> Result<bool, OAuthError> {
    let Some(grant) = gateway.keyring.vault.take(GRANTS, &key_of(&seat), test).await? else {
        return Ok(false);
    };
    renew_everywhere(gateway, seat.clone()).await;
    let live = gateway.live.load_full();
    let source = grantee(&live, &seat).map_or_else(|| grant.source.clone(), |it| it.source(&grant));
    if let Some(tokens) = &grant.tokens {
        revoke(&seat.0, &source, live.config.telemetry.extra_roots.as_deref(), tokens).await;
    }
    Ok(grant.tokens.is_some())
}

pub(super) async fn renew_everywhere(gateway: &Gateway, seat: Seat) {
    renew_here(gateway, &seat);
    if let Some(cluster) = gateway.cluster {
        cluster.announce(&News::Login(seat)).await;
    }
}

/// Somebody has logged in or out.
pub fn renew_here(gateway: &Gateway, seat: &Seat) {
    gateway.keyring.drop_token(seat);
    let (live, (server, owner)) = (gateway.live.load(), seat);
    let Some(server) = live.server(server) else { return };
    let mode = server.spec.oauth.as_ref().map(|oauth| oauth.mode);
    if mode.is_some_and(|mode| (mode == OAuthMode::User) == owner.is_some()) {
        server.backend.renew(owner.clone());
    }
}
