//! The sessions that have been active lately.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use greenroom_cluster::Cluster;
use greenroom_storage::{Ended, OnOutage};
use parking_lot::RwLock;

use super::{Session, Ticket};
use crate::ended::{SessionEnded, put_ended};
use crate::error::McpError;
use crate::service::McpService;
use crate::visit::Visit;

const MOST: usize = 50_000;
const IDLE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Sessions(RwLock<HashMap<u128, Arc<Session>>>);

/// None while a request or a stream holds it.
fn idle_since(session: &Arc<Session>) -> Option<Instant> {
    (Arc::strong_count(session) == 1).then(|| session.extras().last_seen)
}

impl Sessions {
    pub fn get(&self, nonce: u128) -> Option<Arc<Session>> {
        self.0.read().get(&nonce).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.0.read().values().cloned().collect()
    }

    /// Those that a change at this moment is news to.
    pub fn opened_by(&self, moment: Instant) -> Vec<Arc<Session>> {
        self.0.read().values().filter(|it| it.opened <= moment).cloned().collect()
    }

    /// The extras of the session that a ticket proves.
    pub fn enter(&self, visit: &Visit, ticket: Ticket) -> Result<Arc<Session>, McpError> {
        self.enter_as(visit.gateway, visit.principal().id(), &visit.route.name, ticket)
    }

    pub fn enter_as(
        &self,
        gateway: &McpService,
        principal: &Arc<str>,
        route: &Option<Arc<str>>,
        ticket: Ticket,
    ) -> Result<Arc<Session>, McpError> {
        if let Some(session) = self.get(ticket.nonce) {
            session.extras().last_seen = Instant::now();
            return Ok(session);
        }
        let mut sessions = self.0.write();
        if sessions.len() >= MOST {
            // A tenth at a time, so that a flood does not sort the table for each session.
            let mut idle: Vec<_> =
                sessions.iter().filter_map(|(nonce, it)| Some((idle_since(it)?, *nonce))).collect();
            idle.sort_unstable();
            idle.iter().take(MOST / 10).for_each(|(_, nonce)| drop(sessions.remove(nonce)));
            if idle.is_empty() {
                return Err(McpError::Overloaded("too many sessions are in use"));
            }
        }
        let nonce = ticket.nonce;
        let fresh =
            || Arc::new(Session::new(principal.clone(), ticket, route.clone(), gateway.cluster));
        Ok(sessions.entry(nonce).or_insert_with(fresh).clone())
    }

    /// Frees what a session holds, here and upstream.
    pub fn release(&self, gateway: &McpService, nonce: u128) {
        let session = self.0.write().remove(&nonce);
        if let Some(session) = session {
            session.end();
        }
        for server in gateway.table.load().servers.iter() {
            server.backend.release(move |scope| scope.session() == Some(nonce));
        }
    }

    /// Returns the expiry time and nonce of each of a user's sessions, the most recently used first.
    fn in_use_by(&self, principal: &str) -> Vec<(u64, u128)> {
        let describe = |session: &Arc<Session>| {
            let extras = session.extras();
            (extras.last_seen, extras.ticket.expires, session.nonce)
        };
        let sessions = self.0.read();
        let own = sessions.values().filter(|session| *session.principal == *principal);
        let mut own: Vec<_> = own.map(describe).collect();
        own.sort_unstable();
        own.into_iter().rev().map(|(_, expires, nonce)| (expires, nonce)).collect()
    }

    /// Makes a session's id worthless, and returns once that would outlast a crash.
    /// If Redis misses it, the other nodes hear of it after the outage.
    pub async fn end(
        &self,
        gateway: &'static McpService,
        principal: &str,
        ticket: &Ticket,
    ) -> Result<(), McpError> {
        if gateway.cluster.is_some_and(Cluster::is_refusing) {
            return Err(McpError::Outage);
        }
        let ended =
            Ended { principal: principal.into(), nonce: ticket.nonce, expires: ticket.expires };
        let added = gateway.ended_sessions.add(&ended);
        self.release(gateway, ticket.nonce);
        let compacted = gateway.ended_sessions.compact(principal, || self.in_use_by(principal));
        let may_have_compacted = !matches!(compacted, Ok(false));
        if let Err(error) = added.and(compacted) {
            tracing::warn!("the end of a session was not saved: {error}");
        }
        if let Some(cluster) = gateway.cluster {
            let stored = put_ended(&gateway.records, &ended).await;
            // After a failure, the next sync writes it. That also shares a new cutoff.
            if may_have_compacted || stored.is_err() {
                cluster.sync_soon();
            }
            match stored {
                Ok(()) => cluster.publish_acked(&SessionEnded(ended)).await,
                Err(_) if cluster.on_outage == OnOutage::Refuse => return Err(McpError::Outage),
                Err(_) => {}
            }
        }
        let _ = tokio::task::spawn_blocking(|| gateway.store.flush()).await;
        Ok(())
    }

    pub fn sweep(&self) {
        self.0.write().retain(|_, session| {
            let idle = idle_since(session);
            let mut extras = session.extras();
            extras.prune_streams();
            if idle.is_none() {
                extras.last_seen = Instant::now();
            }
            extras.last_seen.elapsed() < IDLE
        });
    }
}

#[cfg(test)]
mod tests {
    use greenroom_protocol::Object;

    use super::*;

    #[test]
    fn a_change_is_news_only_to_a_session_that_was_open_by_then() {
        let session = Session::new("alice".into(), Ticket::new(&Object::default(), 0), None, None);
        let (sessions, opened) = (Sessions::default(), session.opened);
        sessions.0.write().insert(session.nonce, session.into());
        assert_eq!(sessions.opened_by(opened).len(), 1);
        assert_eq!(sessions.opened_by(opened - Duration::from_micros(1)).len(), 0);
    }
}
