//! What one node tells the others of a client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytestring::ByteString;
use futures_util::future::join_all;
use greenroom_actors::{Caller, Logs};
use greenroom_cluster::{Cluster, NodeId, Topic};
use greenroom_protocol::{Json, Object};
use greenroom_storage::Claimant;
use serde::{Deserialize, Serialize};

use super::lists::Change;
use crate::legacy::{MAX_NOTIFYING, ROOTS_CHANGED};
use crate::service::McpService;
use crate::session::{Session, Ticket};
use crate::{notices, road};

/// Enough for a node that has not met the session to take it in.
#[derive(Serialize, Deserialize)]
pub struct Who {
    principal: Arc<str>,
    ticket: Ticket,
    route: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Word {
    /// `resumed` is the stream and the message of the client's `Last-Event-ID`.
    StreamOpened {
        who: Who,
        resumed: Option<(u64, u64)>,
    },
    StreamWanted {
        nonce: u128,
    },
    StreamHere {
        nonce: u128,
        is_read: bool,
    },
    /// For the standing stream, which the hearer is thought to hold.
    Pushed {
        nonce: u128,
        message: Json,
    },
    /// The same for a changed list, of which several nodes may have a notice waiting.
    Reminded {
        nonce: u128,
        message: Json,
    },
    /// The same from a server, by a node that does not know the session.
    Offered {
        nonce: u128,
        server: Arc<str>,
        message: Json,
    },
    Cancel {
        nonce: u128,
        id: Json,
    },
    Level {
        who: Who,
        logs: Logs,
    },
    /// The sender holds them.
    Subscribed {
        who: Who,
        uris: Vec<ByteString>,
    },
    Unsubscribed {
        nonce: u128,
        uri: ByteString,
    },
    RootsChanged {
        who: Who,
        params: Object,
    },
    /// Each with how long ago it was.
    ListsChanged(Vec<(Change, Duration)>),
    Linked {
        principal: Arc<str>,
        server: Arc<str>,
        uris: Vec<ByteString>,
    },
    Claimed {
        what: road::Claim,
        server: Arc<str>,
        id: ByteString,
        by: Claimant,
        sole: bool,
        /// So that the node with the instance can keep its news until the stream opens.
        who: Option<Who>,
    },
}

impl Who {
    pub(crate) fn is(session: &Session) -> Self {
        let (principal, extras) = (session.principal.clone(), session.extras());
        Self { principal, ticket: extras.ticket.clone(), route: extras.route.clone() }
    }

    fn enter(self, gateway: &McpService) -> Option<Arc<Session>> {
        gateway.clients.sessions.enter_as(gateway, &self.principal, &self.route, self.ticket).ok()
    }

    /// Tells the session's instances that run on this node.
    pub(crate) fn pass_on_roots(self, gateway: &'static McpService, params: Object) -> Option<()> {
        let live = gateway.table.load();
        let route = live.route(&self.principal, self.route.as_deref(), None)?;
        let caller = Caller {
            principal: self.principal,
            session: Some(self.ticket.nonce),
            capabilities: self.ticket.capabilities,
            info: self.ticket.info,
            logs: Logs::None,
            headers: Vec::new(),
        };
        let backends = route.servers.iter().map(|server| &server.backend);
        let here: Vec<_> = backends.filter(|it| it.runs_here(&caller)).cloned().collect();
        let places = &gateway.clients.notifying;
        actix::spawn(async move {
            join_all(here.iter().map(async |backend| {
                let _place = places.try_acquire(backend.name().clone(), MAX_NOTIFYING)?;
                backend.notify(&caller, ROOTS_CHANGED, &params, true).await;
                Some(())
            }))
            .await;
        });
        Some(())
    }
}

impl Word {
    pub(crate) fn tell(self, cluster: &Cluster, to: Option<NodeId>) {
        cluster.publish(to, &self);
    }

    pub(crate) async fn announce(self, cluster: &Cluster) {
        cluster.publish_acked(&self).await;
    }
}

/// Runs on the keeper's thread. None if the word concerns nothing that this node has.
pub fn hear(gateway: &'static McpService, from: &NodeId, word: Word) -> Option<()> {
    let session = |nonce| gateway.clients.sessions.get(nonce);
    match word {
        Word::StreamOpened { who, resumed } => {
            let route = who.route.clone();
            let session = who.enter(gateway)?;
            session.extras().route = route;
            let resumed = resumed.filter(|(stream, _)| *stream == session.standing_id);
            session.courier.yield_to(from, resumed.map(|(_, after)| after));
        }
        Word::StreamWanted { nonce } => session(nonce)?.courier.own_up(from),
        Word::StreamHere { nonce, is_read } => session(nonce)?.courier.learn(from, is_read),
        Word::Pushed { nonce, message } => session(nonce)?.courier.receive(message),
        Word::Reminded { nonce, message } => session(nonce)?.standing.push_once(message),
        Word::Offered { nonce, server, message } => {
            let session = session(nonce).filter(|it| it.courier.holds())?;
            if notices::covers(&gateway.table.load(), &session, &server) {
                session.standing.push(message);
            }
        }
        Word::Cancel { nonce, id } => session(nonce)?.cancel_call(&id),
        Word::Level { who, logs } => who.enter(gateway)?.extras().logs = logs,
        Word::Subscribed { who, uris } => {
            let session = who.enter(gateway)?;
            let keeps_its_own = session.courier.holds();
            let subscriptions = &mut session.extras().subscriptions;
            for uri in uris {
                subscriptions.entry(uri).or_default().take_if(|_| !keeps_its_own);
            }
        }
        Word::Unsubscribed { nonce, uri } => {
            _ = session(nonce)?.extras().subscriptions.remove(&uri)
        }
        Word::RootsChanged { who, params } => who.pass_on_roots(gateway, params)?,
        Word::ListsChanged(changes) => {
            for (change, age) in changes {
                notices::list_changed(gateway, &change, Instant::now().checked_sub(age)?);
            }
        }
        Word::Linked { principal, server, uris } => {
            uris.iter().for_each(|uri| gateway.clients.links.remember(&principal, uri, &server));
        }
        Word::Claimed { what, server, id, by, sole, who } => {
            what.save(gateway, &server, &id, by, sole);
            who?.enter(gateway)?;
        }
    }
    Some(())
}

/// Makes up for the words that an outage lost. At a shutdown, leaves the others what they need to
/// take over, since those that started lately have not heard it.
pub async fn follow_cluster(gateway: &'static McpService, cluster: &'static Cluster) {
    let recover = async {
        let mut standing = cluster.connection_state();
        while standing.changed().await.is_ok() {
            cluster.settled().await;
            for session in gateway.clients.sessions.all() {
                if session.courier.recover() {
                    actix::spawn(
                        async move { session.courier.open(Who::is(&session), None).await },
                    );
                }
            }
        }
    };
    cluster.leaving.run_until_cancelled(recover).await;
    for session in gateway.clients.sessions.all().iter().filter(|it| it.courier.is_shared()) {
        let (logs, uris) = {
            let extras = session.extras();
            let held = extras.subscriptions.iter().filter(|(_, guard)| guard.is_some());
            (extras.logs, held.map(|(uri, _)| uri.clone()).collect::<Vec<_>>())
        };
        if logs != Logs::Default {
            Word::Level { who: Who::is(session), logs }.tell(cluster, None);
        }
        if !uris.is_empty() {
            Word::Subscribed { who: Who::is(session), uris }.tell(cluster, None);
        }
    }
}

impl Topic for Word {
    const NAME: &str = "clients";
}
