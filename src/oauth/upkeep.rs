//! Keeps each node in step with the stored grants, and the grants with their owners' keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use greenroom_actors::OAuthMode;
use tokio::sync::Notify;

use super::grant::{Grant, Seat};
use super::slots::{self, Stored};
use super::vault::GRANTS;
use super::{Grantee, Keyring, OAuthError, refresh, retention};
use crate::access;
use crate::cluster::News;
use crate::config::User;
use crate::gateway::{Gateway, Live};

const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Chores {
    wake: Notify,
    /// Wakes [`retention`].
    pub(super) sweep: Notify,
}

impl Keyring {
    /// Takes the users of a config that is about to come into force, so that a new person's first
    /// request finds no token of the last. Returns the ids of those who have left or been replaced.
    pub fn set_users(&self, users: &[User]) -> Vec<Arc<str>> {
        let keys = users.iter().map(|user| (access::user_id(&user.name), user.keys.clone()));
        let replaced = self.owners.write().update(keys.collect());
        self.drop_tokens(|(_, owner)| owner.as_ref().is_some_and(|id| replaced.contains(id)));
        replaced
    }

    /// Takes up a config that has come into force. `replaced` is what [`Self::set_users`] returned.
    pub fn reconfigure(&self, secret_keys: &[String], replaced: &[Arc<str>]) {
        self.vault.rekey(secret_keys);
        if let Some(gateway) = self.gateway.get() {
            // A new person gets neither the last one's session with a server, nor their list of tools.
            let access = &gateway.live.load().access;
            let is_new = |id: &Arc<str>| replaced.contains(id) && !access.has_removed(id);
            for (seat, ..) in self.held() {
                if seat.1.as_ref().is_some_and(is_new) {
                    renew_here(gateway, &seat);
                }
            }
        }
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
    keyring.set_users(&gateway.live.load().config.users);
    // So that an old key can be dropped once the gateway is up. After a failure, the next review does it.
    let _ = review(gateway).await;
    let _ = keyring.gateway.set(gateway);
    keyring.review_soon();
    actix::spawn(retention::run(gateway));
    actix::spawn(async move {
        loop {
            keyring.chores.wake.notified().await;
            // The store's outages are reported elsewhere.
            while review(gateway).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
            keyring.chores.sweep.notify_one();
        }
    });
}

async fn review(gateway: &'static Gateway) -> Result<(), OAuthError> {
    let (keyring, held) = (&gateway.keyring, gateway.keyring.held());
    keyring.vault.reseal().await?;
    let (stored, live) = (slots::scan(&keyring.vault).await?, gateway.live.load_full());
    let is_usable = |it: &&Stored| {
        grantee(&live, &it.seat).is_some_and(|grantee| grantee.may_use(keyring, &it.grant))
    };
    let usable: HashMap<_, _> =
        stored.iter().filter(is_usable).map(|it| (&it.seat, &it.grant)).collect();
    for (seat, binding, held) in held {
        let Some(grantee) = grantee(&live, &seat) else { continue };
        let grant = usable.get(&seat).filter(|it| it.tokens.is_some());
        let is_current = binding == grantee.binding() && !grantee.needs_no_login();
        // Before the start no request has had a token, so none has a wrong one.
        if is_current && keyring.gateway.initialized() && held != grant.map(|grant| grant.id) {
            renew_here(gateway, &seat);
        }
    }
    // The built-in config stands in for one that was not found, and says nothing of its users.
    for Stored { key, seat, grant } in stored.iter().filter(|_| live.config.path.is_some()) {
        let Some(owner) = &seat.1 else { continue };
        let revised = |grant: &Grant| keyring.owners.read().revise(owner, grant.keys.as_deref());
        if revised(grant).is_some() {
            let revise = |it: &mut Grant| revised(it).map(|keys| it.keys = Some(keys)).is_some();
            keyring.vault.update(GRANTS, key, revise).await?;
        }
    }
    Ok(())
}

pub(super) fn grantee(live: &Live, (server, owner): &Seat) -> Option<Grantee> {
    Some(Grantee { spec: live.server(server)?.spec.clone(), owner: owner.clone() })
}

pub(super) async fn renew_everywhere(gateway: &Gateway, seat: Seat) {
    renew_here(gateway, &seat);
    if let Some(cluster) = gateway.cluster {
        cluster.announce(&News::Login(seat)).await;
    }
}

/// Somebody has logged in or out.
pub fn renew_here(gateway: &Gateway, seat: &Seat) {
    gateway.keyring.drop_tokens(|each| each == seat);
    let (live, (server, owner)) = (gateway.live.load(), seat);
    let Some(server) = live.server(server) else { return };
    let mode = server.spec.oauth.as_ref().map(|oauth| oauth.mode);
    if mode.is_some_and(|mode| (mode == OAuthMode::User) == owner.is_some()) {
        server.backend.renew(owner.clone());
    }
}
