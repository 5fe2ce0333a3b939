//! Records which user made each object that a provider stores, and with which of its keys.
//!
//! An id has one record, which names its owner, and an entry in that owner's index, by which their
//! oldest ids are forgotten. Both are [`Records`], so they outlast a restart and every node sees them.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join;
use greenroom_config::digest;
use greenroom_storage::{Records, StoreError};
use serde::{Deserialize, Serialize};

const TABLE: &str = "object-owners";
/// The limit for each user and each [`Retention`], so that responses never push out files.
const MAX_IDS: usize = 50_000;
/// An index is trimmed after one in so many additions, chosen at random so that no node keeps a count.
const TRIM_INTERVAL: u32 = 1000;
/// An expiring id is kept for this long, which is longer than the vendors keep a response.
const EXPIRY: Duration = Duration::from_secs(60 * 24 * 3600);

/// The time for which a provider keeps an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Retention {
    Expiring,
    UntilDeleted,
}

/// The user who made an object, relative to the caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Caller,
    Other,
    /// It was made outside the gateway, has been forgotten, or does not exist.
    Unknown,
}

/// The key and the model with which an object was made.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Maker {
    /// The key's id, which is part of its digest.
    pub key: u64,
    /// The model's full name, if one made the object.
    #[serde(default)]
    pub model: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct ObjectRecord {
    user: String,
    maker: Maker,
}

/// The records as one user sees them. `service` tells one provider's ids from another's.
#[derive(Clone)]
pub struct Owners {
    records: Records,
    user: Arc<str>,
}

fn short_digest(text: &str) -> String {
    hex::encode(&digest(text)[..16])
}

fn key(service: &str, id: &str) -> String {
    short_digest(&format!("{service} {id}"))
}

impl Owners {
    /// Makes the view of the principal with the id `user`.
    pub fn new(records: Records, user: Arc<str>) -> Self {
        Self { records, user }
    }

    fn index(&self, retention: Retention) -> String {
        let kind = match retention {
            Retention::Expiring => "expiring",
            Retention::UntilDeleted => "lasting",
        };
        format!("{kind}-objects-{}", short_digest(&self.user))
    }

    /// Looks up who made an object, and with what.
    pub async fn owner(
        &self,
        service: &str,
        id: &str,
    ) -> Result<(Owner, Option<Maker>), StoreError> {
        Ok(match self.records.get::<ObjectRecord>(TABLE, &key(service, id)).await? {
            Some(ObjectRecord { user, maker }) if *user == *self.user => {
                (Owner::Caller, Some(maker))
            }
            Some(ObjectRecord { maker, .. }) => (Owner::Other, Some(maker)),
            None => (Owner::Unknown, None),
        })
    }

    /// Makes an object the user's, unless it has an owner already.
    pub async fn add(
        &self,
        service: &str,
        id: &str,
        maker: &Maker,
        retention: Retention,
    ) -> Result<(), StoreError> {
        let (key, index) = (key(service, id), self.index(retention));
        let record = ObjectRecord { user: self.user.to_string(), maker: maker.clone() };
        let ttl = (retention == Retention::Expiring).then_some(EXPIRY);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        try_join(
            self.records.swap(TABLE, &key, None, Some(&record), ttl),
            self.records.put(&index, &key, &now, ttl),
        )
        .await?;
        if fastrand::u32(..TRIM_INTERVAL) == 0 {
            // Reading a whole index would hold up the other calls of this worker.
            let (owners, runtime) = (self.clone(), tokio::runtime::Handle::current());
            std::thread::Builder::new().spawn(move || {
                if let Err(error) = runtime.block_on(owners.trim(retention, MAX_IDS)) {
                    tracing::warn!("cannot forget a user's oldest stored objects: {error}");
                }
            })?;
        }
        Ok(())
    }

    /// Returns once what was added is on disk.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.records.flush().await
    }

    /// Forgets an object of the user's that the provider has deleted.
    pub async fn remove(&self, service: &str, id: &str) -> Result<(), StoreError> {
        let key = key(service, id);
        self.forget(Retention::Expiring, &key).await?;
        self.forget(Retention::UntilDeleted, &key).await
    }

    async fn forget(&self, retention: Retention, key: &str) -> Result<(), StoreError> {
        let record = self.records.get::<ObjectRecord>(TABLE, key).await?;
        if let Some(own) = record.filter(|record| *record.user == *self.user) {
            self.records.swap(TABLE, key, Some(&own), None, None).await?;
        }
        self.records.remove(&self.index(retention), key).await
    }

    async fn trim(&self, retention: Retention, limit: usize) -> Result<(), StoreError> {
        let mut entries = self.records.scan::<u64>(&self.index(retention)).await?;
        entries.sort_by_key(|(_, added)| std::cmp::Reverse(*added));
        for (key, _) in entries.iter().skip(limit) {
            self.forget(retention, key).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use greenroom_storage::Store;

    use super::*;

    #[test]
    fn a_trim_forgets_only_that_users_oldest_ids_of_that_retention() {
        let dir = tempfile::tempdir().unwrap();
        let records = Records::open(&Store::open(dir.path()).unwrap(), None);
        let [alice, bob] = ["alice", "bob"].map(|user| Owners::new(records.clone(), user.into()));
        let maker = Maker { key: u64::MAX, model: None };
        actix::System::new().block_on(async {
            bob.add("p", "bobs", &maker, Retention::Expiring).await.unwrap();
            alice.add("p", "file", &maker, Retention::UntilDeleted).await.unwrap();
            for id in ["bobs", "old", "newer", "newest"] {
                alice.add("p", id, &maker, Retention::Expiring).await.unwrap();
            }
            alice.trim(Retention::Expiring, 2).await.unwrap();
            for (id, owner) in [
                ("bobs", Owner::Other),
                ("file", Owner::Caller),
                ("old", Owner::Unknown),
                ("newer", Owner::Caller),
                ("newest", Owner::Caller),
            ] {
                assert_eq!(alice.owner("p", id).await.unwrap().0, owner, "{id}");
            }
            assert_eq!(alice.owner("another", "file").await.unwrap().0, Owner::Unknown);
            let index = records.scan::<u64>(&alice.index(Retention::Expiring)).await.unwrap();
            assert_eq!(index.len(), 2);
        });
    }
}
