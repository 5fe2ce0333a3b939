//! Sessions that their clients have ended. A sealed id cannot be taken back, so it is remembered
//! until it would have expired.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::{Shelf, Store, StoreError};

/// Past this, a user's oldest ended session is forgotten, and its id works for that user again.
const MOST_PER_USER: usize = 10_000;

pub type Nonce = u128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Ended {
    pub principal: String,
    pub nonce: Nonce,
    pub expires: u64,
}

#[derive(Default)]
struct Index {
    all: HashSet<Nonce>,
    by_expiry: HashMap<String, BTreeSet<(u64, Nonce)>>,
}

pub struct EndedSessions {
    shelf: Shelf,
    index: RwLock<Index>,
}

impl EndedSessions {
    pub fn open(store: &Store, now: u64) -> Result<Self, StoreError> {
        let ended = Self { shelf: store.shelf("ended-sessions"), index: RwLock::default() };
        for record in ended.shelf.scan(&[]) {
            ended.remember(record?.1, now)?;
        }
        Ok(ended)
    }

    pub fn contains(&self, nonce: Nonce) -> bool {
        self.index.read().all.contains(&nonce)
    }

    /// Those that have not expired.
    pub fn all(&self, now: u64) -> Vec<Ended> {
        let index = self.index.read();
        let all = index.by_expiry.iter().flat_map(|(principal, own)| {
            own.range((now, 0)..).map(|&(expires, nonce)| Ended {
                principal: principal.clone(),
                nonce,
                expires,
            })
        });
        all.collect()
    }

    /// Takes effect in memory even when the write fails. Returns those that are forgotten for it.
    pub fn add(&self, record: Ended, now: u64) -> Result<Vec<Nonce>, StoreError> {
        let written = self.shelf.put(record.nonce.to_be_bytes(), &record);
        let forgotten = self.remember(record, now);
        written.and(forgotten)
    }

    fn remember(&self, record: Ended, now: u64) -> Result<Vec<Nonce>, StoreError> {
        let mut forgotten = Vec::new();
        {
            let Index { all, by_expiry } = &mut *self.index.write();
            let own = by_expiry.entry(record.principal).or_default();
            all.insert(record.nonce);
            own.insert((record.expires, record.nonce));
            while let Some(&(expires, nonce)) = own.first()
                && (expires < now || own.len() > MOST_PER_USER)
            {
                own.pop_first();
                all.remove(&nonce);
                forgotten.push(nonce);
            }
        }
        forgotten.iter().try_for_each(|nonce| self.shelf.remove(nonce.to_be_bytes()))?;
        Ok(forgotten)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_push_out_the_ended_sessions_of_another() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let ended = EndedSessions::open(&store, 0).unwrap();
        let add = |user: &str, nonce, expires| {
            ended.add(Ended { principal: user.into(), nonce, expires }, 0).unwrap()
        };
        add("alice", 0, 50);
        for nonce in 1..=MOST_PER_USER as u128 + 1 {
            add("bob", nonce, 100);
        }
        assert_eq!([0, 1, 2].map(|nonce| ended.contains(nonce)), [true, false, true]);

        let later = EndedSessions::open(&store, 51).unwrap();
        assert_eq!([0, 1, 2].map(|nonce| later.contains(nonce)), [false, false, true]);
    }
}
