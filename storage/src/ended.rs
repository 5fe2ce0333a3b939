//! Remembers the sessions that their clients have ended, since a sealed id cannot be taken back.
//!
//! What is forgotten to keep that bounded is first covered by something smaller: a user's oldest
//! by that user's [`Cutoff`], and those that have expired by a range of expiry times. So no ended
//! session ever works again, even if the clock is set back.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::calendar::SECONDS_PER_DAY;
use crate::{ClockReadings, Records, Store, StoreError, Table};

/// How long a session's id works.
pub const SESSION_LIFETIME_SECONDS: u64 = 90 * SECONDS_PER_DAY;
/// The most ended sessions that are kept for a user. Past this, a cutoff replaces the oldest tenth.
const MAX_PER_USER: usize = 10_000;
/// The most that are kept while it is not known which of the user's sessions are in use.
const MAX_PER_USER_DEFERRED: usize = 2 * MAX_PER_USER;
/// How many more sessions must end before a compaction that was put off is tried again.
const COMPACTION_RETRY_STEP: usize = 100;
/// How many open sessions a cutoff can leave alone.
const MAX_SPARED: usize = 1000;
/// The tables of the ended sessions, of the cutoffs by user, and of the ranges.
pub(crate) const TABLES: [&str; 3] = ["ended-sessions", "session-cutoffs", RANGES_TABLE];
const RANGES_TABLE: &str = "ended-ranges";

/// The random number that identifies a session.
pub type Nonce = u128;
/// A session's expiry time and nonce.
type SessionKey = (u64, Nonce);

/// A session that has been ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct EndedSession {
    pub principal: String,
    pub nonce: Nonce,
    pub expires: u64,
}

/// A rule that ends each session of one user that expires by some time, except those that were seen
/// open.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cutoff {
    pub through: u64,
    spared: BTreeSet<SessionKey>,
}

impl Cutoff {
    /// Returns whether this ends the session.
    pub fn covers(&self, expires: u64, nonce: Nonce) -> bool {
        expires <= self.through && !self.spared.contains(&(expires, nonce))
    }

    /// Returns the cutoff that ends whatever either of the two does.
    pub fn merged(&self, other: &Self) -> Self {
        let is_open =
            |&(at, nonce): &SessionKey| !self.covers(at, nonce) && !other.covers(at, nonce);
        let spared = self.spared.union(&other.spared).copied().filter(is_open).collect();
        Self { through: self.through.max(other.through), spared }
    }
}

#[derive(Default)]
struct UserSessions {
    ended: BTreeSet<SessionKey>,
    cutoff: Cutoff,
    /// No compaction is due until `ended` holds more than this.
    retry_above: usize,
}

#[derive(Default)]
struct Index {
    users: HashMap<String, UserSessions>,
    /// The first and last expiry time of each range in which everyone's sessions have ended.
    ranges: BTreeSet<(u64, u64)>,
}

/// The set of ended sessions. Changes take effect in memory even when writing them fails.
pub struct EndedSessions {
    table: Table,
    cutoffs: Table,
    ranges: Table,
    index: RwLock<Index>,
}

fn range_key((first, last): (u64, u64)) -> String {
    format!("{first}-{last}")
}

impl EndedSessions {
    /// Loads the set from the store.
    pub fn open(store: &Store) -> Result<Self, StoreError> {
        let [table, cutoffs, ranges] = TABLES.map(|name| store.table(name));
        let mut index = Index::default();
        for entry in table.scan(&[]) {
            let (_, EndedSession { principal, nonce, expires }) = entry?;
            index.users.entry(principal).or_default().ended.insert((expires, nonce));
        }
        for entry in cutoffs.scan(&[]) {
            let (principal, cutoff) = entry?;
            let principal = String::from_utf8_lossy(&principal).into_owned();
            index.users.entry(principal).or_default().cutoff = cutoff;
        }
        for entry in ranges.scan(&[]) {
            index.ranges.insert(entry?.1);
        }
        Ok(Self { table, cutoffs, ranges, index: index.into() })
    }

    /// Returns whether a session of this user has ended.
    pub fn contains(&self, principal: &str, nonce: Nonce, expires: u64) -> bool {
        let index = self.index.read();
        index.ranges.iter().any(|&(first, last)| (first..=last).contains(&expires))
            || index.users.get(principal).is_some_and(|user| {
                user.cutoff.covers(expires, nonce) || user.ended.contains(&(expires, nonce))
            })
    }

    /// Returns the expiry time for a user's new session, which no cutoff or range covers.
    pub fn expiry_for_new(&self, principal: &str, now: u64) -> u64 {
        let index = self.index.read();
        let cutoff = index.users.get(principal).map_or(0, |user| user.cutoff.through);
        let skip = |expires, &(first, last): &(u64, u64)| match (first..=last).contains(&expires) {
            true => last + 1,
            false => expires,
        };
        index.ranges.iter().fold((now + SESSION_LIFETIME_SECONDS).max(cutoff + 1), skip)
    }

    /// Returns the ended sessions that have not expired.
    pub fn all(&self, now: u64) -> Vec<EndedSession> {
        let index = self.index.read();
        let all = index.users.iter().flat_map(|(principal, user)| {
            user.ended.range((now, 0)..).map(|&(expires, nonce)| EndedSession {
                principal: principal.clone(),
                nonce,
                expires,
            })
        });
        all.collect()
    }

    /// Returns each cutoff that covers a session that has not expired, with its user.
    pub fn cutoffs(&self, now: u64) -> Vec<(String, Cutoff)> {
        let index = self.index.read();
        let users = index.users.iter().filter(|(_, user)| user.cutoff.through > now);
        users.map(|(principal, user)| (principal.clone(), user.cutoff.clone())).collect()
    }

    /// Records that a session has ended. The node that was asked to end it then calls
    /// [`Self::claim_compaction`].
    pub fn add(&self, record: &EndedSession) -> Result<(), StoreError> {
        let mut index = self.index.write();
        let user = index.users.entry(record.principal.clone()).or_default();
        if user.cutoff.covers(record.expires, record.nonce) {
            return Ok(());
        }
        user.ended.insert((record.expires, record.nonce));
        self.table.put(record.nonce.to_be_bytes(), record)
    }

    /// Returns true if the user has too many ended sessions, so that the caller should find those
    /// in use and call [`Self::compact`]. Callers that come just after it get false.
    pub fn claim_compaction(&self, principal: &str) -> bool {
        let mut index = self.index.write();
        let Some(user) = index.users.get_mut(principal) else { return false };
        let is_due = user.ended.len() > MAX_PER_USER.max(user.retry_above);
        if is_due {
            user.retry_above = user.ended.len() + COMPACTION_RETRY_STEP;
        }
        is_due
    }

    /// Moves a user's cutoff, if they have too many ended sessions, and returns whether it did.
    ///
    /// `open` has the expiry time and nonce of each of the user's sessions that is in use. If it
    /// may lack some, `is_complete` is false, and the cutoff waits until twice as many have ended.
    pub fn compact(
        &self,
        principal: &str,
        open: Vec<(u64, Nonce)>,
        is_complete: bool,
    ) -> Result<bool, StoreError> {
        let max = if is_complete { MAX_PER_USER } else { MAX_PER_USER_DEFERRED };
        let mut index = self.index.write();
        let Some(user) = index.users.get_mut(principal).filter(|user| user.ended.len() > max)
        else {
            return Ok(false);
        };
        let last_dropped = user.ended.iter().nth_back(MAX_PER_USER - MAX_PER_USER / 10);
        let through = last_dropped.map_or(0, |(expires, _)| *expires).max(user.cutoff.through);
        let candidates = open.into_iter().chain(user.cutoff.spared.iter().rev().copied());
        let mut spared = BTreeSet::new();
        for key in candidates.filter(|key| key.0 <= through && !user.ended.contains(key)) {
            if spared.len() < MAX_SPARED && !user.cutoff.covers(key.0, key.1) {
                spared.insert(key);
            }
        }
        self.set_cutoff(principal, user, Cutoff { through, spared }).map(|()| true)
    }

    /// Takes in a cutoff that another node has made.
    pub fn merge_cutoff(&self, principal: &str, cutoff: &Cutoff) -> Result<(), StoreError> {
        let mut index = self.index.write();
        let user = index.users.entry(principal.into()).or_default();
        let merged = user.cutoff.merged(cutoff);
        if merged == user.cutoff { Ok(()) } else { self.set_cutoff(principal, user, merged) }
    }

    fn set_cutoff(
        &self,
        principal: &str,
        user: &mut UserSessions,
        cutoff: Cutoff,
    ) -> Result<(), StoreError> {
        let is_covered = |&(expires, nonce): &SessionKey| cutoff.covers(expires, nonce);
        let covered: Vec<_> = user.ended.extract_if(.., is_covered).collect();
        (user.cutoff, user.retry_above) = (cutoff, 0);
        // No flush may take a removal without the cutoff.
        self.cutoffs.put(principal, &user.cutoff)?;
        covered.iter().try_for_each(|(_, nonce)| self.table.remove(nonce.to_be_bytes()))
    }

    /// Ends everyone's sessions that were opened from `first` to `last`, in seconds since 1970.
    /// It is for when the record of which of them have ended is lost.
    pub fn end_opened_between(&self, first: u64, last: u64) -> Result<(), StoreError> {
        self.add_range((first + SESSION_LIFETIME_SECONDS, last + SESSION_LIFETIME_SECONDS))
    }

    fn add_range(&self, range: (u64, u64)) -> Result<(), StoreError> {
        let is_new = self.index.write().ranges.insert(range);
        if is_new { self.ranges.put(range_key(range), &range) } else { Ok(()) }
    }

    /// Merges the ranges of [`Self::end_opened_between`] with those in `shared`, in both
    /// directions. Returns how many were new to `shared`.
    pub async fn exchange_ranges(&self, shared: &Records, now: u64) -> Result<usize, StoreError> {
        let mut missing = self.index.read().ranges.clone();
        missing.retain(|(_, last)| *last > now);
        for (_, range) in shared.scan::<(u64, u64)>(RANGES_TABLE).await? {
            missing.remove(&range);
            // The change holds in memory, and a full disk is reported elsewhere.
            let _ = self.add_range(range);
        }
        for range in &missing {
            // A clock that is ahead cannot shorten this.
            let ttl = Duration::from_secs((range.1 - now).max(SESSION_LIFETIME_SECONDS) + 1);
            shared.put(RANGES_TABLE, &range_key(*range), range, Some(ttl)).await?;
        }
        Ok(missing.len())
    }

    /// Replaces all that has expired by every one of `readings` with a single range.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let Index { users, ranges } = &mut *self.index.write();
        let is_over = |expires: u64| expires < readings.earliest;
        let ends = users.values().flat_map(|user| {
            user.ended.iter().map(|(expires, _)| *expires).chain([user.cutoff.through])
        });
        let ends = ends.chain(ranges.iter().map(|(_, last)| *last));
        let Some(last) = ends.filter(|end| is_over(*end)).max() else { return Ok(()) };
        let expired = (0, last);
        self.ranges.put(range_key(expired), &expired)?;
        ranges.insert(expired);
        for range in ranges.extract_if(.., |range| *range != expired && is_over(range.1)) {
            self.ranges.remove(range_key(range))?;
        }
        for (principal, user) in users.iter_mut() {
            for (_, nonce) in user.ended.extract_if(.., |(expires, _)| is_over(*expires)) {
                self.table.remove(nonce.to_be_bytes())?;
            }
            if user.cutoff.through > 0 && is_over(user.cutoff.through) {
                self.cutoffs.remove(principal)?;
                user.cutoff = Cutoff::default();
            }
        }
        users.retain(|_, user| !user.ended.is_empty() || user.cutoff.through > 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::test_server::TestServer;

    /// Ends a session whose nonce is also its expiry time.
    fn end(sessions: &EndedSessions, user: &str, nonce: u64, open: &[u64]) {
        let record = EndedSession { principal: user.into(), nonce: nonce.into(), expires: nonce };
        sessions.add(&record).unwrap();
        if sessions.claim_compaction(user) {
            let open = open.iter().map(|nonce| (*nonce, Nonce::from(*nonce))).collect();
            sessions.compact(user, open, true).unwrap();
        }
    }

    fn has_ended(sessions: &EndedSessions, user: &str, nonce: u64) -> bool {
        sessions.contains(user, nonce.into(), nonce)
    }

    #[test]
    fn past_the_bound_ended_sessions_stay_ended_and_open_ones_stay_open() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let sessions = EndedSessions::open(&store).unwrap();
        (10..11_000).for_each(|nonce| end(&sessions, "bob", nonce, &[1, 2]));
        // One that a cutoff has spared ends, and the other goes idle.
        end(&sessions, "bob", 2, &[]);
        (11_000..13_000).for_each(|nonce| end(&sessions, "bob", nonce, &[2]));

        for sessions in [sessions, EndedSessions::open(&store).unwrap()] {
            assert!((10..13_000).chain([2]).all(|nonce| has_ended(&sessions, "bob", nonce)));
            assert!(!has_ended(&sessions, "bob", 1) && !has_ended(&sessions, "alice", 3));
            assert!(sessions.all(0).len() <= MAX_PER_USER);
        }
    }

    #[test]
    fn a_cutoff_waits_within_a_bound_while_the_sessions_in_use_are_unknown() {
        let dir = tempfile::tempdir().unwrap();
        let sessions = EndedSessions::open(&Store::open(dir.path()).unwrap()).unwrap();
        let mut tries = 0;
        let compacts = |nonce: &u64| {
            let record =
                EndedSession { principal: "bob".into(), nonce: (*nonce).into(), expires: *nonce };
            sessions.add(&record).unwrap();
            assert!(!has_ended(&sessions, "bob", 1));
            let is_due = sessions.claim_compaction("bob");
            tries += usize::from(is_due);
            is_due && sessions.compact("bob", Vec::new(), false).unwrap()
        };
        let last = (2..30_000).find(compacts).unwrap();
        assert!((20_000..20_200).contains(&last) && tries <= 101, "{last}, {tries}");
        assert!((2..=last).all(|nonce| has_ended(&sessions, "bob", nonce)));
    }

    #[tokio::test]
    async fn a_range_of_ended_sessions_reaches_the_other_nodes() {
        let server = TestServer::start();
        let (redis, dirs) =
            (server.connect().await, [(); 2].map(|()| tempfile::tempdir().unwrap()));
        let stores = dirs.each_ref().map(|dir| Store::open(dir.path()).unwrap());
        let [restored, other] = stores.each_ref().map(|it| EndedSessions::open(it).unwrap());
        let shared = Records::open(&stores[0], Some(&redis));
        restored.end_opened_between(100, 200).unwrap();
        for (sessions, given) in [(&restored, 1), (&other, 0), (&restored, 0)] {
            assert_eq!(sessions.exchange_ranges(&shared, 300).await.unwrap(), given);
        }
        let other = EndedSessions::open(&stores[1]).unwrap();
        let is_ended = |opened| has_ended(&other, "bob", opened + SESSION_LIFETIME_SECONDS);
        assert_eq!([99, 100, 200, 201].map(is_ended), [false, true, true, false]);
    }

    #[test]
    fn merged_cutoffs_end_what_either_ends() {
        let cutoff = |through, spared: &[u64]| Cutoff {
            through,
            spared: spared.iter().map(|it| (*it, 0)).collect(),
        };
        let (older, newer) = (cutoff(10, &[1, 2]), cutoff(20, &[2, 3, 15]));
        assert!(older.merged(&newer) == cutoff(20, &[2, 15]));
        assert!(newer.merged(&older) == cutoff(20, &[2, 15]));
    }

    #[test]
    fn no_reading_of_the_clock_reopens_a_session_or_ends_a_new_one() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let sessions = EndedSessions::open(&store).unwrap();
        let [first, second] = [100, 200].map(|opened| opened + SESSION_LIFETIME_SECONDS);
        [first, second].into_iter().for_each(|nonce| end(&sessions, "bob", nonce, &[]));
        sessions.prune(ClockReadings { earliest: first + 1, latest: u64::MAX }).unwrap();

        let sessions = EndedSessions::open(&store).unwrap();
        assert_eq!(sessions.all(0).len(), 1);
        assert!(has_ended(&sessions, "bob", first) && has_ended(&sessions, "bob", second));
        assert!(!has_ended(&sessions, "bob", sessions.expiry_for_new("bob", 50)));
    }
}
