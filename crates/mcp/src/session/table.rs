//! Holds the sessions that have been active lately.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Session;
use super::token::SessionToken;
use crate::error::McpError;
use crate::peers::Peers;

const MAX_SESSIONS: usize = 50_000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Maps a nonce to its session.
#[derive(Default)]
pub struct Sessions(RwLock<HashMap<u128, Arc<Session>>>);

/// Returns when a session was last used, or None while a request or a stream holds it.
fn idle_since(session: &Arc<Session>) -> Option<Instant> {
    (Arc::strong_count(session) == 1).then(|| session.state().last_seen)
}

impl Sessions {
    /// Returns the session with this nonce, if it is in memory.
    pub fn get(&self, nonce: u128) -> Option<Arc<Session>> {
        self.0.read().get(&nonce).cloned()
    }

    /// Returns every session in memory.
    pub fn all(&self) -> Vec<Arc<Session>> {
        self.0.read().values().cloned().collect()
    }

    /// Returns the sessions that were open at this moment, to which a change at that time is news.
    pub fn opened_by(&self, moment: Instant) -> Vec<Arc<Session>> {
        self.0.read().values().filter(|it| it.opened <= moment).cloned().collect()
    }

    /// Returns the session that a token proves, and makes it if it is not in memory. It fails if
    /// the table is full of sessions in use.
    pub fn enter(
        &self,
        peers: Peers,
        principal: &Arc<str>,
        route: &Option<Arc<str>>,
        token: SessionToken,
    ) -> Result<Arc<Session>, McpError> {
        if let Some(session) = self.get(token.nonce) {
            session.state().last_seen = Instant::now();
            return Ok(session);
        }
        let mut sessions = self.0.write();
        if sessions.len() >= MAX_SESSIONS {
            // A tenth is evicted at once, so that a flood does not sort the table for each session.
            let mut idle: Vec<_> =
                sessions.iter().filter_map(|(nonce, it)| Some((idle_since(it)?, *nonce))).collect();
            idle.sort_unstable();
            idle.iter().take(MAX_SESSIONS / 10).for_each(|(_, nonce)| drop(sessions.remove(nonce)));
            if idle.is_empty() {
                return Err(McpError::Overloaded("too many sessions are in use"));
            }
        }
        let nonce = token.nonce;
        let fresh = || Arc::new(Session::new(principal.clone(), token, route.clone(), peers));
        Ok(sessions.entry(nonce).or_insert_with(fresh).clone())
    }

    /// Removes a session, and cancels and closes all that it has.
    pub fn remove(&self, nonce: u128) {
        let session = self.0.write().remove(&nonce);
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
        let sessions = self.0.read();
        let own = sessions.values().filter(|session| *session.principal == *principal);
        let mut own: Vec<_> = own.map(describe).collect();
        own.sort_unstable();
        own.into_iter().rev().map(|(_, expires, nonce)| (expires, nonce)).collect()
    }

    /// Drops the sessions that have long been idle, and the streams that can no longer be resumed.
    pub fn sweep(&self) {
        self.0.write().retain(|_, session| {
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

    #[test]
    fn a_change_is_news_only_to_a_session_that_was_open_by_then() {
        let session = Session::new(
            "alice".into(),
            SessionToken::new(&Object::default(), 0),
            None,
            Peers::NONE,
        );
        let (sessions, opened) = (Sessions::default(), session.opened);
        sessions.0.write().insert(session.nonce, session.into());
        assert_eq!(sessions.opened_by(opened).len(), 1);
        assert_eq!(sessions.opened_by(opened - Duration::from_micros(1)).len(), 0);
    }
}
