//! Records which user owns each task and each URL elicitation of a server. These may outlast the
//! gateway's process, so the claims are kept on disk.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::calendar::SECONDS_PER_DAY;
use crate::{ClockReadings, Nonce, Store, StoreError, Table};

/// The longest id, in bytes, for which a claim is kept.
const MAX_ID_BYTES: usize = 2048;
/// The most users who can hold one id. Servers that count from 1 in each instance give many users
/// the same id.
const MAX_OWNERS: usize = 1024;
/// How many marks stand for all the claims that users have lost by having too many.
const MAX_EVICTION_MARKS: u32 = 1 << 18;

/// A user who owns an id, and the session that gets its notifications.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub principal: Arc<str>,
    pub session: Option<Nonce>,
    /// The id that the client knows, which differs if another server gave it the same.
    pub alias: Arc<str>,
}

#[derive(Serialize, Deserialize)]
struct StoredClaim {
    at: u64,
    claimants: Vec<Claimant>,
}

/// One id of one server, with everyone who owns it.
pub struct Claimed {
    pub server: String,
    pub id: String,
    pub claimants: Vec<Claimant>,
    pub seconds_left: u64,
}

/// A claim that a user has lost by having too many.
pub struct Evicted {
    pub server: String,
    pub id: String,
    pub claimant: Claimant,
}

/// The claims on tasks and on elicitations. The two kinds are kept apart, so that an id of one
/// gives no right to the other.
pub struct Claims {
    pub tasks: ClaimRegistry,
    pub elicitations: ClaimRegistry,
}

impl Claims {
    /// Loads the claims from the store.
    pub fn open(store: &Store) -> Self {
        Self {
            tasks: ClaimRegistry::open(store, "task claims", 30 * SECONDS_PER_DAY, 10_000),
            elicitations: ClaimRegistry::open(store, "elicitation claims", 3600, 1000),
        }
    }

    /// Forgets the claims that have expired by all of `readings`.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        self.tasks.prune(readings.earliest).and(self.elicitations.prune(readings.earliest))
    }
}

/// The time and key of each of one user's claims, oldest first.
type UserClaims = VecDeque<(u64, Vec<u8>)>;

/// The claims of one kind, with a lifetime and a limit for each user.
pub struct ClaimRegistry {
    table: Table,
    /// When a claim was last evicted, by a hash of its key. Such an id must not pass for a new one.
    evicted: Table,
    ttl_seconds: u64,
    max_per_user: usize,
    /// Each principal's claims. This is locked for every write to the table.
    by_user: Mutex<HashMap<Arc<str>, UserClaims>>,
}

fn key(server: &str, id: &str) -> Vec<u8> {
    format!("{}:{server}{id}", server.len()).into_bytes()
}

/// Returns the server and the id in a key.
fn parse_key(key: &[u8]) -> Option<(&str, &str)> {
    let (length, rest) = str::from_utf8(key).ok()?.split_once(':')?;
    rest.split_at_checked(length.parse().ok()?)
}

fn eviction_mark(key: &[u8]) -> [u8; 4] {
    (crc32fast::hash(key) % MAX_EVICTION_MARKS).to_be_bytes()
}

impl ClaimRegistry {
    fn open(store: &Store, name: &str, ttl_seconds: u64, max_per_user: usize) -> Self {
        let (table, evicted) =
            (store.resident_table(name), store.resident_table(&format!("evicted {name}")));
        let mut by_user: HashMap<_, UserClaims> = HashMap::new();
        for (key, StoredClaim { at, claimants }) in table.scan(&[]).flatten() {
            for claimant in claimants {
                by_user.entry(claimant.principal).or_default().push_back((at, key.clone()));
            }
        }
        by_user.values_mut().for_each(|own| own.make_contiguous().sort());
        Self { table, evicted, ttl_seconds, max_per_user, by_user: Mutex::new(by_user) }
    }

    /// Returns the claim under a key. One that cannot be read counts as absent, so nobody reaches
    /// its task.
    fn record(&self, key: &[u8]) -> Option<StoredClaim> {
        self.table.get(key).ok().flatten()
    }

    fn has_expired(&self, at: u64, now: u64) -> bool {
        at + self.ttl_seconds < now
    }

    /// Returns the owners of an id, or none if its claim has expired.
    pub fn claimants(&self, server: &str, id: &str, now: u64) -> Vec<Claimant> {
        let record = self.record(&key(server, id)).filter(|it| !self.has_expired(it.at, now));
        record.map_or(Vec::new(), |record| record.claimants)
    }

    /// Returns whether an id may be somebody else's. That includes one whose claim has expired,
    /// was evicted, cannot be read or was too long to keep.
    pub fn may_belong_to_another(&self, server: &str, id: &str, principal: &str) -> bool {
        let key = key(server, id);
        match self.table.get::<StoredClaim>(&key) {
            Ok(Some(record)) => record.claimants.iter().all(|it| *it.principal != *principal),
            Ok(None) if id.len() <= MAX_ID_BYTES => {
                !matches!(self.evicted.get::<u64>(eviction_mark(&key)), Ok(None))
            }
            Ok(None) | Err(_) => true,
        }
    }

    /// Returns every claim that can be read and has not expired.
    pub fn all(&self, now: u64) -> impl Iterator<Item = Claimed> {
        self.table.scan(&[]).flatten().filter_map(move |(key, StoredClaim { at, claimants })| {
            let (server, id) = parse_key(&key)?;
            let seconds_left = (at + self.ttl_seconds).checked_sub(now)?;
            Some(Claimed { server: server.into(), id: id.into(), claimants, seconds_left })
        })
    }

    /// Records that `claimant` owns an id. With `sole`, whoever had the id before loses it. A user
    /// with too many claims loses the oldest, which is returned.
    pub fn claim(
        &self,
        server: &str,
        id: &str,
        claimant: Claimant,
        sole: bool,
        now: u64,
    ) -> Result<Vec<Evicted>, StoreError> {
        if id.len() > MAX_ID_BYTES {
            return Ok(Vec::new());
        }
        let (key, principal) = (key(server, id), claimant.principal.clone());
        let mut by_user = self.by_user.lock();
        // Others' claims stay even if they seem to have expired, since the clock may be wrong.
        let earlier: Option<StoredClaim> = if sole { None } else { self.table.get(&key)? };
        let mut claimants = earlier.map_or(Vec::new(), |record| record.claimants);
        claimants.retain(|other| other.principal != principal);
        claimants.insert(0, claimant);
        claimants.truncate(MAX_OWNERS);
        self.table.put(&key, &StoredClaim { at: now, claimants })?;

        let own = by_user.entry(principal.clone()).or_default();
        own.retain(|(_, other)| *other != key);
        own.push_back((now, key));
        let excess = own.len().saturating_sub(self.max_per_user);
        let mut evicted = Vec::new();
        for (_, key) in own.drain(..excess) {
            self.evicted.put(eviction_mark(&key), &now)?;
            if let Some((claimant, (server, id))) =
                self.release(&key, &principal)?.zip(parse_key(&key))
            {
                evicted.push(Evicted { server: server.into(), id: id.into(), claimant });
            }
        }
        Ok(evicted)
    }

    /// Sends a claim's notifications to another session from now on, if the claim is still this
    /// user's.
    pub fn move_to(&self, server: &str, id: &str, claimant: Claimant) -> Result<(), StoreError> {
        let (key, _writing) = (key(server, id), self.by_user.lock());
        let Some(mut record) = self.record(&key) else { return Ok(()) };
        match record.claimants.iter_mut().find(|it| it.principal == claimant.principal) {
            Some(own) if *own != claimant => *own = claimant,
            _ => return Ok(()),
        }
        self.table.put(key, &record)
    }

    /// Takes a user off a claim, and returns their part in it if they had one.
    fn release(&self, key: &[u8], principal: &str) -> Result<Option<Claimant>, StoreError> {
        let Some(mut record) = self.record(key) else { return Ok(None) };
        let own = record.claimants.extract_if(.., |it| *it.principal == *principal).next();
        if record.claimants.is_empty() {
            self.table.remove(key)?;
        } else {
            self.table.put(key, &record)?;
        }
        Ok(own)
    }

    fn prune(&self, now: u64) -> Result<(), StoreError> {
        let mut by_user = self.by_user.lock();
        for (principal, own) in by_user.iter_mut() {
            // A clock that was set has left them out of order.
            let mut expired = own.iter().filter(|(at, _)| self.has_expired(*at, now));
            expired.try_for_each(|(_, key)| self.release(key, principal).map(drop))?;
            own.retain(|(at, _)| !self.has_expired(*at, now));
        }
        by_user.retain(|_, own| !own.is_empty());
        for entry in self.evicted.scan(&[]) {
            let (mark, at) = entry?;
            if self.has_expired(at, now) {
                self.evicted.remove(mark)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_expire_and_a_user_with_too_many_loses_only_their_own_oldest() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let open = || ClaimRegistry::open(&store, "claims", 100, 2);
        for (now, (user, id)) in
            (0..).zip([("bob", "1"), ("alice", "1"), ("alice", "2"), ("alice", "3")])
        {
            let claimant = Claimant { principal: user.into(), session: None, alias: id.into() };
            open().claim("fx", id, claimant, false, now).unwrap();
        }
        let registry = open();
        let owners = |now| {
            ["1", "2", "3"].map(|id| {
                let all = registry.claimants("fx", id, now);
                all.iter().map(|it| &*it.principal).collect::<String>()
            })
        };
        assert_eq!(owners(3), ["bob", "alice", "alice"]);
        assert_eq!(owners(103), ["", "", "alice"]);
        registry.prune(103).unwrap();
        assert_eq!(owners(3), ["", "", "alice"]);
    }

    #[test]
    fn a_clock_that_is_ahead_takes_no_claim_away_and_frees_none_for_others() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let registry = ClaimRegistry::open(&store, "claims", 100, 2);
        let by = |user: &str| Claimant { principal: user.into(), session: None, alias: "1".into() };
        registry.claim("fx", "1", by("alice"), false, 0).unwrap();
        assert!(registry.claimants("fx", "1", 9999).is_empty());
        assert!(registry.may_belong_to_another("fx", "1", "bob"));
        registry.claim("fx", "1", by("bob"), false, 9999).unwrap();
        assert_eq!(registry.claimants("fx", "1", 1).len(), 2);
    }

    #[test]
    fn an_evicted_claim_does_not_pass_for_a_new_task_of_another_user() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let open = || ClaimRegistry::open(&store, "claims", 100, 1);
        for id in ["1", "2"] {
            let alice = Claimant { principal: "alice".into(), session: None, alias: id.into() };
            let evicted = open().claim("fx", id, alice, true, 0).unwrap();
            let evicted = evicted.iter().map(|it| format!("{} {}", it.server, it.id));
            assert_eq!(evicted.collect::<String>(), if id == "2" { "fx 1" } else { "" });
        }
        assert_eq!(
            ["1", "2", "3"].map(|id| open().may_belong_to_another("fx", id, "bob")),
            [true, true, false]
        );
    }
}
