//! Holds the sessions that have been active lately.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use greenroom_util::pool::{Consumer, FairPool, ShedOrder};
use parking_lot::RwLock;

use super::Session;
use super::token::SessionToken;
use crate::error::McpError;
use crate::outbox::OutboxOwner;
use crate::peers::Peers;

const MAX_SESSIONS: usize = 50_000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The sessions in memory.
pub struct Sessions {
    by_nonce: RwLock<HashMap<u128, Arc<Session>>>,
    /// Accounts each session to its user. One that is shed only leaves memory, and its id still works.
    pub pool: FairPool,
}

impl Default for Sessions {
    fn default() -> Self {
        let pool =
            FairPool::of_units("too many sessions are in use", MAX_SESSIONS, ShedOrder::Oldest);
        Self { by_nonce: RwLock::default(), pool }
    }
}

/// Returns when a session was last used, or None while a request or a stream holds it.
fn idle_since(session: &Arc<Session>) -> Option<Instant> {
    (Arc::strong_count(session) == 1).then(|| session.state().last_seen)
}

impl Sessions {
    /// Returns the session with this nonce, if it is in memory.
    pub fn get(&self, nonce: u128) -> Option<Arc<Session>> {
        self.by_nonce.read().get(&nonce).cloned()
    }

    /// Returns every session in memory.
    pub fn all(&self) -> Vec<Arc<Session>> {
        self.by_nonce.read().values().cloned().collect()
    }

    /// Returns the sessions that were open at this moment, to which a change at that time is news.
    pub fn opened_by(&self, moment: Instant) -> Vec<Arc<Session>> {
        self.by_nonce.read().values().filter(|it| it.opened <= moment).cloned().collect()
    }

    /// Returns the session that a token proves, and makes it if it is not in memory. It fails if the
    /// table is full, its user has most of the sessions, and all of theirs are in use.
    pub fn enter(
        &'static self,
        peers: Peers,
        owner: OutboxOwner,
        route: &Option<Arc<str>>,
        token: SessionToken,
    ) -> Result<Arc<Session>, McpError> {
        let nonce = token.nonce;
        if let Some(session) = self.get(nonce) {
            session.state().last_seen = Instant::now();
            return Ok(session);
        }
        let consumer =
            Consumer::with_callback(owner.principal.clone(), move |_| self.remove(nonce));
        let place = self.pool.acquire(&consumer).or_else(|_| {
            self.evict_idle(&owner.principal);
            self.pool.acquire(&consumer)
        });
        let place = place.map_err(McpError::Overloaded)?;
        let fresh = || Arc::new(Session::new(owner, place, token, route.clone(), peers));
        Ok(self.by_nonce.write().entry(nonce).or_insert_with(fresh).clone())
    }

    /// Evicts the idlest of a user's sessions. Many go at once, so that a flood does not sort the table
    /// for each new one.
    fn evict_idle(&self, principal: &Arc<str>) {
        let mut sessions = self.by_nonce.write();
        let own = sessions.iter().filter(|(_, session)| session.principal == *principal);
        let mut idle: Vec<_> =
            own.filter_map(|(nonce, it)| Some((idle_since(it)?, *nonce))).collect();
        idle.sort_unstable();
        idle.truncate(idle.len() / 10 + self.pool.limit() / 16);
        idle.iter().for_each(|(_, nonce)| drop(sessions.remove(nonce)));
    }

    /// Removes a session, and cancels and closes all that it has.
    pub fn remove(&self, nonce: u128) {
        let session = self.by_nonce.write().remove(&nonce);
        if let Some(session) = session {
            session.end();
        }
    }

    /// Returns the expiry time and nonce of each of a user's sessions, the most recently used first.
    pub fn in_use_by(&self, principal: &str) -> Vec<(u64, u128)> {
        let describe = |session: &Arc<Session>| {
            let state = session.state();
            (state.last_seen, state.token.expires, session.nonce)
        };
        let sessions = self.by_nonce.read();
        let own = sessions.values().filter(|session| *session.principal == *principal);
        let mut own: Vec<_> = own.map(describe).collect();
        own.sort_unstable();
        own.into_iter().rev().map(|(_, expires, nonce)| (expires, nonce)).collect()
    }

    /// Drops the sessions that have long been idle, and the streams that can no longer be resumed.
    pub fn sweep(&self) {
        self.by_nonce.write().retain(|_, session| {
            let idle = idle_since(session);
            let mut state = session.state();
            state.prune_streams();
            if idle.is_none() {
                state.last_seen = Instant::now();
            }
            state.last_seen.elapsed() < IDLE_TIMEOUT
        });
    }
}

#[cfg(test)]
mod tests {
    use greenroom_protocol::Object;

    use super::*;

    fn table(limit: usize) -> &'static Sessions {
        let sessions: &Sessions = Box::leak(Box::default());
        sessions.pool.set_limit(limit);
        sessions
    }

    fn open(sessions: &'static Sessions, user: &str) -> Result<Arc<Session>, McpError> {
        let token = SessionToken::new(&Object::default(), 0);
        sessions.enter(Peers::NONE, OutboxOwner::unlimited(user), &None, token)
    }

    #[test]
    fn a_change_is_news_only_to_a_session_that_was_open_by_then() {
        let sessions = table(1);
        let opened = open(sessions, "alice").unwrap().opened;
        assert_eq!(sessions.opened_by(opened).len(), 1);
        assert_eq!(sessions.opened_by(opened - Duration::from_micros(1)).len(), 0);
    }

    #[test]
    fn a_flood_of_sessions_evicts_only_its_own_users() {
        let sessions = table(64);
        let bobs = open(sessions, "bob").unwrap().nonce;
        (0..500).for_each(|_| drop(open(sessions, "alice").unwrap()));
        let in_use: Vec<_> = std::iter::from_fn(|| open(sessions, "alice").ok()).collect();
        assert_eq!(in_use.len(), 61);

        let carols = [(); 5].map(|()| open(sessions, "carol").unwrap());
        assert!(
            carols.iter().map(|it| it.nonce).chain([bobs]).all(|it| sessions.get(it).is_some())
        );
        assert_eq!(sessions.in_use_by("alice").len(), 58);
    }
}
