//! Keeps a socket open to the gateway, and the slots on it filled.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use greenroom_actors::{Backend, Operation, Source, State, relay};
use greenroom_net::transfer::Share;
use greenroom_net::tunnel::{Mux, Stream, StreamError};
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::tunnel::{Ask, Offer, Opening, Standing, Terms};
use greenroom_util::Backoff;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::connection::Connection;
use crate::dial::dial;
use crate::failure::{Exit, Failure};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// The gateway has held each request to `sizes.request`.
const MAX_OPENING_BYTES: usize = 1 << 30;
const LOG_POLL: Duration = Duration::from_millis(200);

pub struct Attacher {
    connection: Connection,
    process: String,
    share: Share,
    /// The newest socket.
    pub line: watch::Sender<Option<Mux>>,
    /// Those that have not been lost for good.
    slots: RefCell<BTreeMap<String, Rc<Slot>>>,
}

struct Slot {
    name: String,
    /// None if it is filled only for the shared folder.
    server: Option<Server>,
    was_filled: Cell<bool>,
}

struct Server {
    /// Before the gateway's terms.
    spec: ServerSpec,
    backend: Backend,
}

enum End {
    Dropped(String),
    Final(Failure),
}

impl Attacher {
    /// The slot `named` is filled even if it has no server.
    pub fn new(
        connection: Connection,
        servers: impl Iterator<Item = (ServerSpec, Backend)>,
        named: Option<String>,
        share: Share,
    ) -> Self {
        let servers = servers.map(|(spec, backend)| {
            actix::spawn(show_output(backend.clone()));
            (spec.name.clone(), Some(Server { spec, backend }))
        });
        let mut servers: BTreeMap<_, _> = servers.collect();
        if let Some(name) = named {
            servers.entry(name).or_default();
        }
        let slots = servers.into_iter().map(|(name, server)| {
            (name.clone(), Rc::new(Slot { name, server, was_filled: Cell::new(false) }))
        });
        let process = hex::encode(greenroom_util::random::<16>());
        Self {
            connection,
            process,
            share,
            line: watch::Sender::new(None),
            slots: RefCell::new(slots.collect()),
        }
    }

    /// Returns only when trying again cannot help.
    pub async fn stay_attached(self: &Rc<Self>) -> Failure {
        let mut backoff = Backoff::new(FIRST_BACKOFF, MAX_BACKOFF);
        let (mut has_connected, mut last_cause) = (false, String::new());
        loop {
            let began = Instant::now();
            let accept = |stream| drop(actix::spawn(self.clone().take(stream)));
            let cause = match dial(&self.connection, accept).await {
                Ok((mux, carrying)) => {
                    has_connected = true;
                    last_cause.clear();
                    self.line.send_replace(Some(mux.clone()));
                    let end = tokio::select! {
                        // A dismissal may be the last thing to come before the socket closes.
                        biased;
                        end = self.fill_all(&mux) => end,
                        cause = carrying => End::Dropped(cause),
                    };
                    match end {
                        End::Dropped(cause) => format!("the tunnel is down: {cause}"),
                        End::Final(failure) => return failure,
                    }
                }
                // While a gateway is being replaced, its proxy may answer with anything.
                Err(failure) => match failure.exit {
                    Exit::Unreachable | Exit::TryLater => failure.cause,
                    Exit::Failed if has_connected => failure.cause,
                    _ => return failure,
                },
            };
            if cause != last_cause {
                tracing::warn!("{cause}; trying again");
                last_cause = cause;
            }
            if began.elapsed() > MAX_BACKOFF {
                backoff.reset();
            }
            sleep(backoff.next_pause().mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn fill_all(&self, mux: &Mux) -> End {
        let slots: Vec<_> = self.slots.borrow().values().cloned().collect();
        match try_join_all(slots.iter().map(|slot| self.fill(mux, slot))).await {
            Err(end) => end,
            Ok(_) => std::future::pending().await,
        }
    }

    /// Returns Ok if the slot is lost and others are left.
    async fn fill(&self, mux: &Mux, slot: &Slot) -> Result<(), End> {
        let (name, origin) = (&slot.name, self.connection.origin());
        let offer = Offer {
            slot: name.clone(),
            process: self.process.clone(),
            returning: slot.was_filled.get(),
        };
        let dropped = |error: StreamError| End::Dropped(error.to_string());
        let mut stream = mux.open(&Opening::Fill(offer)).await.map_err(dropped)?;
        let failure = loop {
            match stream.rx.recv(4096).await.map_err(dropped)? {
                Standing::Filled => {
                    slot.was_filled.set(true);
                    tracing::info!(server = ?name, "attached to the gateway at {origin}");
                }
                Standing::Replaced => {
                    break Exit::Failed.because(format!(
                        "replaced: another `greenroom attach` has taken the slot {name:?}"
                    ));
                }
                Standing::Refused => {
                    break Exit::Denied.because(format!(
                        "refused: the gateway at {origin} has no slot {name:?} for this key; its \
                         config needs that name in `mcpServers`, with `tunnel: {{user: ...}}`"
                    ));
                }
            }
        };
        self.slots.borrow_mut().remove(name);
        if self.slots.borrow().is_empty() {
            return Err(End::Final(failure));
        }
        tracing::error!("{failure}");
        if let Some(server) = &slot.server {
            server.backend.operate(Operation::Stop).await;
        }
        Ok(())
    }

    async fn take(self: Rc<Self>, mut stream: Stream) {
        let (server, ask) = match stream.rx.recv(MAX_OPENING_BYTES).await {
            Ok(Opening::Relay { server, ask }) => (server, ask),
            Ok(Opening::File(transfer)) => {
                let is_ours = |slot: &str| self.slots.borrow().contains_key(slot);
                return self.share.serve(transfer, stream, is_ours).await;
            }
            _ => return,
        };
        let Some(slot) = self.slots.borrow().get(&server).cloned() else { return };
        let Some(server) = &slot.server else { return relay::serve_nothing(*ask, stream).await };
        // Any hold may be the first: a caller's instance need not wait for the gateway's own.
        if let Ask::Hold { client, terms } = &*ask {
            server.adopt(terms, client.is_none()).await;
        }
        relay::serve(&server.backend, *ask, stream).await;
    }
}

impl Server {
    /// The gateway asks for a server only when its operator wants it to run.
    async fn adopt(&self, terms: &Terms, for_itself: bool) {
        let state = self.backend.status().state;
        let halted = state == State::Stopped || (for_itself && state == State::Failed);
        self.backend.reconfigure(relay::under_terms(&self.spec, terms)).await;
        if halted {
            self.backend.operate(Operation::Start).await;
        }
    }
}

/// No `greenroom logs` can show what a server says on this side, so it goes to the log.
async fn show_output(backend: Backend) {
    let mut shown = 0;
    loop {
        for line in backend.journal(shown) {
            shown = line.seq;
            if line.source != Source::Gateway {
                tracing::info!(server = ?backend.name(), "{}", line.text);
            }
        }
        sleep(LOG_POLL).await;
    }
}
