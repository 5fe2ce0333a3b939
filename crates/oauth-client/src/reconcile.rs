//! Keeps each node in step with the stored grants, and the grants with their owners' keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use greenroom_cluster::Topic;
use greenroom_protocol::spec::OAuthMode;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::grant::{Grant, GrantKey};
use super::owners::KeysByUser;
use super::slots::{self, Stored};
use super::snapshot::Snapshot;
use super::store::GRANTS;
use super::{GrantOwner, OAuthError, TokenManager, refresh, retention};

const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Chores {
    wake: Notify,
    /// Wakes [`retention`].
    pub(super) sweep: Notify,
}

/// Says that somebody has logged in to a server, or out.
#[derive(Serialize, Deserialize)]
struct LoginChanged(GrantKey);

impl Topic for LoginChanged {
    const NAME: &str = "login";
}

/// Has this node follow what the other nodes do to the stored grants.
pub fn subscribe(manager: &'static TokenManager) {
    let Some(cluster) = manager.cluster else { return };
    cluster.subscribe(|_, LoginChanged(key)| renew_here(manager, &key));
    cluster.subscribe(|_, greenroom_cluster::Stored| manager.review_soon());
}

/// Puts a config in force. A new user gets nothing of an earlier user of the same name: no token,
/// no session with a server, and no list of tools.
pub fn reconfigure(
    manager: &TokenManager,
    snapshot: Snapshot,
    user_keys: KeysByUser,
    secret_keys: &[String],
) {
    let replaced = manager.owners.write().update(user_keys);
    manager.drop_tokens(|(_, owner)| owner.as_ref().is_some_and(|id| replaced.contains(id)));
    let directory = snapshot.directory.clone();
    manager.snapshot.store(Arc::new(snapshot));
    manager.store.rekey(secret_keys);
    let is_new = |id: &Arc<str>| replaced.contains(id) && !directory.has_removed(id);
    for (key, ..) in manager.held() {
        if key.1.as_ref().is_some_and(is_new) {
            renew_here(manager, &key);
        }
    }
    manager.review_soon();
}

impl TokenManager {
    /// The stored grants may have changed without this node's hearing of it.
    pub fn review_soon(&self) {
        self.chores.wake.notify_one();
    }
}

/// Until this, requests wait for their tokens.
pub async fn start(manager: &'static TokenManager) {
    let keyring = manager;
    match manager.cluster {
        // After a failure, they run out by themselves.
        None => drop(refresh::clear_locks(manager).await),
        Some(cluster) => {
            let mut standing = cluster.connection_state();
            actix::spawn(async move {
                while standing.changed().await.is_ok() {
                    keyring.review_soon();
                }
            });
        }
    }
    // So that an old key can be dropped once the gateway is up. After a failure, the next review does it.
    let _ = review(manager).await;
    let _ = keyring.started.set(());
    keyring.review_soon();
    actix::spawn(retention::run(manager));
    actix::spawn(async move {
        loop {
            keyring.chores.wake.notified().await;
            // The store's outages are reported elsewhere.
            while review(manager).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
            keyring.chores.sweep.notify_one();
        }
    });
}

async fn review(manager: &'static TokenManager) -> Result<(), OAuthError> {
    let (keyring, held) = (manager, manager.held());
    keyring.store.reseal().await?;
    let (stored, live) = (slots::scan(&keyring.store).await?, manager.snapshot.load_full());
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
        if is_current && keyring.started.initialized() && held != grant.map(|grant| grant.id) {
            renew_here(manager, &seat);
        }
    }
    // The built-in config stands in for one that was not found, and says nothing of its users.
    for Stored { key, seat, grant } in stored.iter().filter(|_| !live.is_built_in) {
        let Some(owner) = &seat.1 else { continue };
        let revised = |grant: &Grant| keyring.owners.read().revise(owner, grant.keys.as_deref());
        if revised(grant).is_some() {
            let revise = |it: &mut Grant| revised(it).map(|keys| it.keys = Some(keys)).is_some();
            keyring.store.update(GRANTS, key, revise).await?;
        }
    }
    Ok(())
}

pub(super) fn grantee(live: &Snapshot, (server, owner): &GrantKey) -> Option<GrantOwner> {
    Some(GrantOwner { spec: live.server(server)?.0.clone(), owner: owner.clone() })
}

pub(super) async fn renew_everywhere(manager: &TokenManager, seat: GrantKey) {
    renew_here(manager, &seat);
    if let Some(cluster) = manager.cluster {
        cluster.publish_acked(&LoginChanged(seat)).await;
    }
}

/// Somebody has logged in or out.
pub fn renew_here(manager: &TokenManager, seat: &GrantKey) {
    manager.drop_tokens(|each| each == seat);
    let (live, (server, owner)) = (manager.snapshot.load(), seat);
    let Some((spec, backend)) = live.server(server) else { return };
    let mode = spec.oauth.as_ref().map(|oauth| oauth.mode);
    if mode.is_some_and(|mode| (mode == OAuthMode::User) == owner.is_some()) {
        backend.renew(owner.clone());
    }
}
