//! Bounds how many of something each key may hold at once.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;

/// A counting semaphore for each key. A key that holds nothing takes no memory.
#[derive(Default)]
pub struct KeyedSemaphore<K>(Mutex<HashMap<K, usize>>);

/// One unit of a key's count, which is given back on drop.
pub struct KeyedPermit<K: Eq + Hash + 'static>(&'static KeyedSemaphore<K>, K);

impl<K: Clone + Eq + Hash> KeyedSemaphore<K> {
    /// Takes a permit for the key, unless it already holds `max`.
    pub fn try_acquire(&'static self, key: K, max: usize) -> Option<KeyedPermit<K>> {
        let mut all = self.0.lock();
        let taken = all.entry(key.clone()).or_default();
        (*taken < max).then(|| {
            *taken += 1;
            KeyedPermit(self, key)
        })
    }
}

impl<K: Eq + Hash> Drop for KeyedPermit<K> {
    fn drop(&mut self) {
        let mut all = self.0.0.lock();
        match all.get_mut(&self.1) {
            Some(taken @ 2..) => *taken -= 1,
            _ => _ = all.remove(&self.1),
        }
    }
}
