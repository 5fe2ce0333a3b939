//! Tells a user from another person who has, or had, the same name in the config.
//!
//! A person is known by their keys. A grant records them, and is used only while the user of that
//! name has one of them.

use std::collections::HashMap;
use std::sync::Arc;

use greenroom_config::KeyDigest;

/// A person's oldest keys are forgotten beyond this number.
const MAX_KEYS: usize = 64;

/// The keys of each configured user, by principal id.
pub type KeysByUser = HashMap<Arc<str>, Vec<KeyDigest>>;

/// The configured users, as owners of grants.
#[derive(Default)]
pub struct Owners {
    /// Each user's present keys, after those that they have rotated away from during this run.
    known: KeysByUser,
    /// The keys in the config that the gateway started with.
    initial: Option<KeysByUser>,
}

/// Returns true if the two lists have a key in common.
pub fn overlap(one: &[KeyDigest], other: &[KeyDigest]) -> bool {
    one.iter().any(|key| other.contains(key))
}

/// Returns `newer`, after as many of the other keys in `older` as there is room for.
fn merge(older: &[KeyDigest], newer: &[KeyDigest]) -> Vec<KeyDigest> {
    let mut keys: Vec<_> = older.iter().filter(|key| !newer.contains(key)).copied().collect();
    keys.drain(..keys.len().saturating_sub(MAX_KEYS.saturating_sub(newer.len())));
    keys.extend(newer);
    keys
}

impl Owners {
    /// Takes the users of a new config. Returns those who have left it or kept none of their keys.
    pub fn update(&mut self, users: KeysByUser) -> Vec<Arc<str>> {
        self.initial.get_or_insert_with(|| users.clone());
        let mut before = std::mem::replace(&mut self.known, users);
        before.retain(|id, old| match self.known.get_mut(id) {
            Some(new) if overlap(old, new) => {
                *new = merge(old, new);
                false
            }
            _ => true,
        });
        before.into_keys().collect()
    }

    /// Returns a user's keys. The list is empty for anybody who is not in the config.
    pub fn keys(&self, id: &str) -> &[KeyDigest] {
        self.known.get(id).map_or(&[], Vec::as_slice)
    }

    /// Returns the keys that a grant's owner is known by. A grant that records none belongs to whoever
    /// had its name when the gateway started.
    fn recorded<'a>(&'a self, id: &str, keys: Option<&'a [KeyDigest]>) -> &'a [KeyDigest] {
        keys.or_else(|| Some(self.initial.as_ref()?.get(id)?.as_slice())).unwrap_or_default()
    }

    /// Returns true if a grant that records `keys` belongs to the person who now has this id.
    pub fn recognizes(&self, id: &str, keys: Option<&[KeyDigest]>) -> bool {
        // No other kind of principal has keys in the config, and their ids are never given to others.
        *greenroom_config::principal_id::user_id(greenroom_config::principal_id::subject(id)) != *id
            || overlap(self.recorded(id, keys), self.keys(id))
    }

    /// Returns what a grant should record in place of `keys`, if that is out of date.
    pub fn revise(&self, id: &str, keys: Option<&[KeyDigest]>) -> Option<Vec<KeyDigest>> {
        let (recorded, known) = (self.recorded(id, keys), self.keys(id));
        if overlap(recorded, known) && known.iter().any(|key| !recorded.contains(key)) {
            return Some(merge(recorded, known));
        }
        keys.is_none().then(|| recorded.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALICE: &str = "config:alice";

    fn alice(keys: &[u8]) -> KeysByUser {
        [(ALICE.into(), keys.iter().map(|key| [*key; 32]).collect())].into()
    }

    #[test]
    fn a_rotation_that_no_grant_has_recorded_yet_keeps_the_person() {
        let mut owners = Owners::default();
        for keys in [&[1][..], &[1, 2], &[2]] {
            assert!(owners.update(alice(keys)).is_empty());
        }
        assert_eq!(owners.revise(ALICE, Some(&[[1; 32]])), Some(vec![[1; 32], [2; 32]]));
        assert_eq!(owners.update(alice(&[3])), [Arc::<str>::from(ALICE)]);
        assert!(!owners.recognizes(ALICE, Some(&[[1; 32], [2; 32]])));
    }

    #[test]
    fn a_grant_without_keys_goes_to_the_user_of_the_first_config_only() {
        let mut owners = Owners::default();
        owners.update(alice(&[1]));
        assert!(owners.recognizes(ALICE, None));
        owners.update(alice(&[2]));
        assert!(!owners.recognizes(ALICE, None));
        assert_eq!(owners.revise(ALICE, None), Some(vec![[1; 32]]));

        let mut owners = Owners::default();
        owners.update(KeysByUser::new());
        owners.update(alice(&[1]));
        assert!(!owners.recognizes(ALICE, None));
    }
}
