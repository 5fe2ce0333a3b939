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
use greenroom_protocol::tunnel::{Offer, RelayRequest, SlotSettings, SlotStatus, StreamHeader};
use greenroom_util::Backoff;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::connection::Connection;
use crate::dial::dial;
use crate::failure::{Exit, Failure};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// The limit is generous, since the gateway has already held each request to `sizes.request`.
const MAX_HEADER_BYTES: usize = 1 << 30;
const LOG_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Holds the tunnel to the gateway, and serves the slots that this process fills.
pub struct Attacher {
    connection: Connection,
    process: String,
    share: Share,
    /// This publishes the multiplexer of the newest socket.
    pub mux: watch::Sender<Option<Mux>>,
    /// These are the slots that have not been lost for good.
    slots: RefCell<BTreeMap<String, Rc<Slot>>>,
}

struct Slot {
    name: String,
    /// The server is None if the slot is filled only for the shared folder.
    server: Option<Server>,
    was_filled: Cell<bool>,
}

struct Server {
    /// This is the local config of the server, before the gateway's settings for its slot are
    /// applied.
    spec: ServerSpec,
    backend: Backend,
}

/// The reason that a socket is no longer in use.
enum Disconnect {
    Transient(String),
    Fatal(Failure),
}

impl Attacher {
    /// Makes an attacher with a slot for each server. The slot `named` is filled even if it has no
    /// server.
    pub fn new(
        connection: Connection,
        servers: impl Iterator<Item = (ServerSpec, Backend)>,
        named: Option<String>,
        share: Share,
    ) -> Self {
        let servers = servers.map(|(spec, backend)| {
            actix::spawn(log_output(backend.clone()));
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
            mux: watch::Sender::new(None),
            slots: RefCell::new(slots.collect()),
        }
    }

    /// Connects, and reconnects with backoff. It returns only when trying again cannot help.
    pub async fn stay_attached(self: &Rc<Self>) -> Failure {
        let mut backoff = Backoff::new(FIRST_BACKOFF, MAX_BACKOFF);
        let (mut has_connected, mut last_cause) = (false, String::new());
        loop {
            let began = Instant::now();
            let accept = |stream| drop(actix::spawn(self.clone().serve_stream(stream)));
            let cause = match dial(&self.connection, accept).await {
                Ok((mux, driver)) => {
                    has_connected = true;
                    last_cause.clear();
                    self.mux.send_replace(Some(mux.clone()));
                    let end = tokio::select! {
                        // A dismissal may be the last thing to come before the socket closes.
                        biased;
                        end = self.fill_all(&mux) => end,
                        cause = driver => Disconnect::Transient(cause),
                    };
                    match end {
                        Disconnect::Transient(cause) => format!("the tunnel is down: {cause}"),
                        Disconnect::Fatal(failure) => return failure,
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

    async fn fill_all(&self, mux: &Mux) -> Disconnect {
        let slots: Vec<_> = self.slots.borrow().values().cloned().collect();
        match try_join_all(slots.iter().map(|slot| self.fill(mux, slot))).await {
            Err(end) => end,
            Ok(_) => std::future::pending().await,
        }
    }

    /// Fills a slot and holds it. Returns Ok if the slot is lost and others are left.
    async fn fill(&self, mux: &Mux, slot: &Slot) -> Result<(), Disconnect> {
        let (name, origin) = (&slot.name, self.connection.origin());
        let offer = Offer {
            slot: name.clone(),
            process: self.process.clone(),
            returning: slot.was_filled.get(),
        };
        let dropped = |error: StreamError| Disconnect::Transient(error.to_string());
        let mut stream = mux.open(&StreamHeader::Fill(offer)).await.map_err(dropped)?;
        let failure = loop {
            match stream.rx.recv(4096).await.map_err(dropped)? {
                SlotStatus::Filled => {
                    slot.was_filled.set(true);
                    tracing::info!(server = ?name, "attached to the gateway at {origin}");
                }
                SlotStatus::Replaced => {
                    break Exit::Failed.because(format!(
                        "replaced: another `greenroom attach` has taken the slot {name:?}"
                    ));
                }
                SlotStatus::Refused => {
                    break Exit::Denied.because(format!(
                        "refused: the gateway at {origin} has no slot {name:?} for this key; its \
                         config needs that name in `mcpServers`, with `tunnel: {{user: ...}}`"
                    ));
                }
            }
        };
        self.slots.borrow_mut().remove(name);
        if self.slots.borrow().is_empty() {
            return Err(Disconnect::Fatal(failure));
        }
        tracing::error!("{failure}");
        if let Some(server) = &slot.server {
            server.backend.operate(Operation::Stop).await;
        }
        Ok(())
    }

    async fn serve_stream(self: Rc<Self>, mut stream: Stream) {
        let (server, request) = match stream.rx.recv(MAX_HEADER_BYTES).await {
            Ok(StreamHeader::Relay { server, request }) => (server, request),
            Ok(StreamHeader::File(transfer)) => {
                let is_ours = |slot: &str| self.slots.borrow().contains_key(slot);
                return self.share.serve(transfer, stream, is_ours).await;
            }
            _ => return,
        };
        let Some(slot) = self.slots.borrow().get(&server).cloned() else { return };
        let Some(server) = &slot.server else {
            return relay::serve_nothing(*request, stream).await;
        };
        // Any hold may be the first: a caller's instance need not wait for the gateway's own.
        if let RelayRequest::Hold { client, terms } = &*request {
            server.apply_settings(terms, client.is_none()).await;
        }
        relay::serve(&server.backend, *request, stream).await;
    }
}

impl Server {
    /// Applies the gateway's settings, and starts the server if it has halted. The gateway asks for
    /// a server only when its operator wants it to run.
    async fn apply_settings(&self, terms: &SlotSettings, for_itself: bool) {
        let state = self.backend.status().state;
        let halted = state == State::Stopped || (for_itself && state == State::Failed);
        self.backend.reconfigure(relay::with_slot_settings(&self.spec, terms)).await;
        if halted {
            self.backend.operate(Operation::Start).await;
        }
    }
}

/// Copies a server's output to this process's log, since no `greenroom logs` can show it on this
/// side.
async fn log_output(backend: Backend) {
    let mut shown = 0;
    loop {
        for line in backend.log_lines(shown) {
            shown = line.seq;
            if line.source != Source::Gateway {
                tracing::info!(server = ?backend.name(), "{}", line.text);
            }
        }
        sleep(LOG_POLL_INTERVAL).await;
    }
}
