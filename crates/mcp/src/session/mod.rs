//! Legacy sessions. The [`Ticket`] in the id is the session. What is kept here are its extras, which
//! are dropped when it falls idle and made again when it returns.

mod courier;
mod questions;
mod table;
mod ticket;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytestring::ByteString;
use greenroom_actors::{Catalog, Logs};
use greenroom_cluster::Cluster;
use greenroom_protocol::Json;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

pub use self::courier::Courier;
pub use self::table::Sessions;
pub use self::ticket::Ticket;
use super::outbox::Outbox;
use super::recent::Recent;
use super::route::Route;
use super::selection::Selection;

const MAX_STREAMS: usize = 64;
/// How much the streams of a session's finished calls may hold, beyond the latest one.
const FINISHED_BYTES: usize = 1 << 20;
const RESUMABLE_FOR: Duration = Duration::from_secs(60);

pub struct Session {
    pub nonce: u128,
    pub principal: Arc<str>,
    pub opened: Instant,
    /// For what belongs to no request. The `courier` knows whether the client reads this node's.
    pub standing: Arc<Outbox>,
    pub courier: Courier,
    /// Names the standing stream in event ids. Each run of the gateway numbers its events afresh.
    pub standing_id: u64,
    /// With its pins.
    pub recent: Recent,
    extras: Mutex<Extras>,
}

pub struct Extras {
    pub ticket: Ticket,
    /// The server of the route that it uses, or None for `/mcp`.
    pub route: Option<Arc<str>>,
    /// That of its standing stream.
    pub selection: Option<Selection>,
    pub logs: Logs,
    /// By the URI that the client knows. None for one that another node holds.
    pub subscriptions: HashMap<ByteString, Option<DropGuard>>,
    pub last_seen: Instant,
    /// The catalogs that its list of tools was made from, by server.
    pins: HashMap<Arc<str>, Arc<Catalog>>,
    /// The client's id for each call under way. Dropping the sender cancels the call.
    calls: Vec<(Json, oneshot::Sender<()>)>,
    questions: HashMap<u64, oneshot::Sender<Outcome>>,
    /// The streams of calls, oldest first, each with when it was last seen unfinished.
    streams: Vec<(u64, Arc<Outbox>, Instant)>,
}

/// Set in a number that has a node's tag, in the 24 bits below it.
const TAGGED: u64 = 1 << 52;
const UNTAGGED_BITS: u32 = 28;

/// Small enough for JavaScript, and unlike any from before a restart.
fn fresh_number(cluster: Option<&Cluster>) -> u64 {
    let random = u64::from_be_bytes(greenroom_util::random());
    cluster.map_or(random >> 12, |cluster| {
        TAGGED | tag_of(&cluster.id) << UNTAGGED_BITS | random >> (64 - UNTAGGED_BITS)
    })
}

/// The random end of a node's id.
pub fn tag_of(node: &str) -> u64 {
    node.rsplit_once('/').and_then(|(_, tag)| u64::from_str_radix(tag, 16).ok()).unwrap_or(0)
}

/// That of the node that numbered a question or a stream.
pub fn tag_in(number: u64) -> Option<u64> {
    (TAGGED..TAGGED << 1).contains(&number).then(|| (number - TAGGED) >> UNTAGGED_BITS)
}

impl Session {
    fn new(
        principal: Arc<str>,
        ticket: Ticket,
        route: Option<Arc<str>>,
        cluster: Option<&'static Cluster>,
    ) -> Self {
        let (standing, cluster) = (Outbox::standing(), cluster.filter(|_| ticket.node.is_none()));
        let (subscriptions, pins, calls, questions, streams) = Default::default();
        Self {
            nonce: ticket.nonce,
            principal,
            opened: Instant::now(),
            courier: Courier::new(standing.clone(), cluster, ticket.nonce),
            standing,
            standing_id: fresh_number(cluster) | 1,
            recent: Recent::default(),
            extras: Mutex::new(Extras {
                ticket,
                route,
                selection: None,
                logs: Logs::Default,
                subscriptions,
                last_seen: Instant::now(),
                pins,
                calls,
                questions,
                streams,
            }),
        }
    }

    /// Standing streams have the odd numbers, so one from before a restart is still known for what it was.
    pub fn is_standing(stream: u64) -> bool {
        stream % 2 == 1
    }

    pub fn extras(&self) -> MutexGuard<'_, Extras> {
        self.extras.lock()
    }

    /// Puts the catalogs that this session has seen in place of those whose changes it is not to see,
    /// so that its list of tools keeps its bytes and a model's prompt cache stays warm.
    pub fn pin(&self, route: &Route, catalogs: &mut [Option<Arc<Catalog>>]) {
        let mut extras = self.extras();
        let pins = &mut extras.pins;
        for (server, catalog) in route.servers.iter().zip(catalogs) {
            // Under approval it is the admin who decides when a list changes.
            let is_kept = !server.spec.refresh.is_zero() && !server.spec.approval;
            let Some(current) = catalog.as_mut().filter(|_| is_kept) else {
                pins.remove(server.backend.name());
                continue;
            };
            match pins.get(server.backend.name()) {
                Some(pinned) if pinned.epoch == current.epoch => *current = pinned.clone(),
                _ => drop(pins.insert(server.backend.name().clone(), current.clone())),
            }
        }
        drop(extras);
        self.recent.forget();
    }

    /// The same without pinning anything new.
    pub fn recall(&self, route: &Route, catalogs: &mut [Option<Arc<Catalog>>]) {
        let pins = &self.extras().pins;
        for (server, current) in route.servers.iter().zip(catalogs) {
            if let (Some(current), Some(pinned)) = (current, pins.get(server.backend.name()))
                && pinned.epoch == current.epoch
                && !server.spec.approval
            {
                *current = pinned.clone();
            }
        }
    }

    /// Whether it was shown other tools of this server than those in `catalog`.
    pub fn was_shown_other(&self, server: &str, catalog: &Catalog) -> bool {
        self.extras()
            .pins
            .get(server)
            .is_some_and(|pinned| pinned.list(Kind::Tools) != catalog.list(Kind::Tools))
    }

    /// The receiver ends when the client cancels the request, or ends the session.
    pub fn begin_call(&self, id: &Json) -> oneshot::Receiver<()> {
        let (cancel, cancelled) = oneshot::channel();
        let calls = &mut self.extras().calls;
        calls.retain(|(_, cancel)| !cancel.is_closed());
        calls.push((id.detached(), cancel));
        cancelled
    }

    pub fn has_call(&self, id: &Json) -> bool {
        self.extras().calls.iter().any(|(each, cancel)| each == id && !cancel.is_closed())
    }

    pub fn cancel_call(&self, id: &Json) {
        self.extras().calls.retain(|(each, _)| each != id);
    }

    /// Returns the number that names the stream in event ids.
    pub fn keep_stream(&self, outbox: Arc<Outbox>) -> u64 {
        let number = fresh_number(self.courier.cluster()) & !1;
        let mut extras = self.extras();
        extras.prune_streams();
        extras.streams.push((number, outbox, Instant::now()));
        number
    }

    pub fn stream(&self, number: u64) -> Option<Arc<Outbox>> {
        self.extras()
            .streams
            .iter()
            .find(|(each, ..)| *each == number)
            .map(|(_, outbox, _)| outbox.clone())
    }

    /// Cancels and closes everything.
    fn end(&self) {
        let mut extras = self.extras();
        extras.calls.clear();
        extras.questions.clear();
        extras.subscriptions.clear();
        self.standing.close();
    }
}

impl Extras {
    fn prune_streams(&mut self) {
        let (mut count, mut bytes) = (0, 0);
        self.streams.reverse();
        self.streams.retain_mut(|(_, outbox, unfinished)| {
            if !outbox.is_over() {
                *unfinished = Instant::now();
                return true;
            }
            let keep = count < MAX_STREAMS
                && bytes < FINISHED_BYTES
                && unfinished.elapsed() < RESUMABLE_FOR;
            (count, bytes) = (count + 1, bytes + outbox.size());
            keep
        });
        self.streams.reverse();
    }
}
