//! Acts on the session events of other nodes, and makes up for those that an outage has lost.

use std::sync::Arc;
use std::time::Instant;

use greenroom_actors::Logs;
use greenroom_cluster::{Cluster, NodeId};

use crate::session::{Session, SessionEvent, SessionRef};
use crate::state::ServiceState;
use crate::{dispatch, legacy, notices};

/// Acts on one event, and returns None if it concerns nothing that this node has. It runs on the
/// thread that holds the connection to Redis, so it must not block.
pub fn handle(service: &'static ServiceState, from: &NodeId, event: SessionEvent) -> Option<()> {
    let session = |nonce| service.clients.sessions.get(nonce);
    match event {
        SessionEvent::StreamOpened { session_ref, resumed } => {
            let route = session_ref.route.clone();
            let session = enter(service, session_ref)?;
            session.state().route = route;
            let resumed = resumed.filter(|(stream, _)| *stream == session.standalone_id);
            session.router.hand_over(from, resumed.map(|(_, after)| after));
        }
        SessionEvent::FindStream { nonce } => session(nonce)?.router.report_location(from),
        SessionEvent::StreamLocated { nonce, is_read } => {
            session(nonce)?.router.set_location(from, is_read)
        }
        SessionEvent::Deliver { nonce, message } => session(nonce)?.router.receive(message),
        SessionEvent::DeliverOnce { nonce, message } => {
            session(nonce)?.standalone.push_once(message)
        }
        SessionEvent::DeliverIfRouted { nonce, server, message } => {
            let session = session(nonce).filter(|it| it.router.holds())?;
            if notices::covers(&service.table.load(), &session, &server) {
                session.standalone.push(message);
            }
        }
        SessionEvent::Cancel { nonce, id } => session(nonce)?.cancel_call(&id),
        SessionEvent::Level { session_ref, logs } => {
            enter(service, session_ref)?.state().logs = logs
        }
        SessionEvent::Subscribed { session_ref, uris } => {
            let session = enter(service, session_ref)?;
            let keeps_its_own = session.router.holds();
            let subscriptions = &mut session.state().subscriptions;
            for uri in uris {
                subscriptions.entry(uri).or_default().take_if(|_| !keeps_its_own);
            }
        }
        SessionEvent::Unsubscribed { nonce, uri } => {
            _ = session(nonce)?.state().subscriptions.remove(&uri)
        }
        SessionEvent::RootsChanged { session_ref, params } => {
            legacy::notify_roots_changed(service, session_ref, params)?
        }
        SessionEvent::ListsChanged(changes) => {
            for (change, age) in changes {
                notices::list_changed(service, &change, Instant::now().checked_sub(age)?);
            }
        }
        SessionEvent::Linked { principal, server, uris } => {
            uris.iter().for_each(|uri| service.clients.links.remember(&principal, uri, &server));
        }
        SessionEvent::Claimed { kind, server, id, by, sole, session_ref } => {
            dispatch::save_claim(service, kind, &server, &id, by, sole);
            enter(service, session_ref?)?;
        }
    }
    Some(())
}

/// Announces this node's streams again after each outage. At a shutdown it publishes what the other
/// nodes need to take over, since those that started lately have not heard it.
pub async fn follow_cluster(service: &'static ServiceState, cluster: &'static Cluster) {
    let recover = async {
        let mut connection = cluster.connection_state();
        while connection.changed().await.is_ok() {
            cluster.settled().await;
            for session in service.clients.sessions.all() {
                if session.router.recover() {
                    actix::spawn(async move { session.router.open(session.to_ref(), None).await });
                }
            }
        }
    };
    cluster.leaving.run_until_cancelled(recover).await;
    for session in service.clients.sessions.all().iter().filter(|it| it.router.is_shared()) {
        let (logs, uris) = {
            let state = session.state();
            let held = state.subscriptions.iter().filter(|(_, guard)| guard.is_some());
            (state.logs, held.map(|(uri, _)| uri.clone()).collect::<Vec<_>>())
        };
        if logs != Logs::Default {
            SessionEvent::Level { session_ref: session.to_ref(), logs }
                .publish(service.peers, None);
        }
        if !uris.is_empty() {
            SessionEvent::Subscribed { session_ref: session.to_ref(), uris }
                .publish(service.peers, None);
        }
    }
}

/// Returns this node's state of a session that another node has named, which it makes if there is none.
fn enter(
    service: &'static ServiceState,
    SessionRef { principal, token, route }: SessionRef,
) -> Option<Arc<Session>> {
    service
        .clients
        .sessions
        .enter(service.peers, service.outbox_owner(&principal), &route, token)
        .ok()
}
