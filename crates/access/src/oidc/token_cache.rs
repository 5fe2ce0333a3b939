//! Remembers verified tokens, in a cache that one user's tokens cannot take from the others.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use greenroom_config::KeyDigest;
use parking_lot::RwLock;

/// A value for each token, by its digest. When the cache is full, the user who has the most tokens
/// in it loses their oldest.
pub struct TokenCache<T> {
    capacity: usize,
    entries: RwLock<Entries<T>>,
}

struct Entries<T> {
    values: HashMap<KeyDigest, T>,
    /// Each user's tokens, oldest first, with the number of the insertion that added each.
    by_user: HashMap<Arc<str>, VecDeque<(u64, KeyDigest)>>,
    insertions: u64,
}

impl<T> Entries<T> {
    fn evict_one(&mut self) -> Option<T> {
        let rank = |own: &VecDeque<(u64, _)>| (own.len(), own.front().map(|(number, _)| !number));
        let (user, own) = self.by_user.iter_mut().max_by_key(|(_, own)| rank(own))?;
        let (_, digest) = own.pop_front()?;
        if own.is_empty() {
            let user = user.clone();
            self.by_user.remove(&user);
        }
        self.values.remove(&digest)
    }
}

impl<T: Clone> TokenCache<T> {
    /// Makes an empty cache for this many tokens.
    pub fn new(capacity: usize) -> Self {
        let (values, by_user, insertions) = Default::default();
        Self { capacity, entries: RwLock::new(Entries { values, by_user, insertions }) }
    }

    /// Returns the value of a token.
    pub fn get(&self, digest: &KeyDigest) -> Option<T> {
        self.entries.read().values.get(digest).cloned()
    }

    /// Keeps or replaces the value of one of a user's tokens.
    pub fn insert(&self, user: &Arc<str>, digest: KeyDigest, value: T) {
        let entries = &mut *self.entries.write();
        if entries.values.insert(digest, value).is_none() {
            entries.insertions += 1;
            let own = entries.by_user.entry(user.clone()).or_default();
            own.push_back((entries.insertions, digest));
        }
        if entries.values.len() > self.capacity {
            entries.evict_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use greenroom_config::digest;

    use super::*;

    #[test]
    fn a_full_cache_drops_the_oldest_token_of_whoever_has_most() {
        let cache = TokenCache::new(3);
        let add = |tokens: &[&str]| {
            tokens.iter().for_each(|token| cache.insert(&token[..1].into(), digest(token), ()));
            let all = ["a1", "b1", "c1", "m1", "m2", "m3", "m4"].into_iter();
            Vec::from_iter(all.filter(|token| cache.get(&digest(token)).is_some()))
        };
        assert_eq!(add(&["a1", "m1", "m2", "m3", "m4"]), ["a1", "m3", "m4"]);
        assert_eq!(add(&["b1", "b1"]), ["a1", "b1", "m4"]);
        assert_eq!(add(&["c1"]), ["b1", "c1", "m4"]);
    }
}
