//! Sends requests to one instance of a server, in that server's era, over whichever transport.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use awc::http::header::{HeaderName, HeaderValue};
use greenroom_net::CallError;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::{Json, Object, mirror};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::child::Child;
use super::outgoing::Outgoing;
use super::relay::Relay;
use super::remote::{Remote, VERSION};
use super::switchboard::{Pending, Reply};
use super::{Ending, Switchboard, http_exchange};
use crate::call::Headers;

/// The handle through which messages are sent on one transport.
pub enum Wire {
    Pipe(Child),
    Sse(Arc<Remote>),
    Streamable(Arc<Remote>),
    /// A tunnel to another process. It carries whole calls, where the others carry messages.
    Relay(Box<Relay>),
}

/// The sending side of one instance's transport, which any thread can use.
pub struct Connection {
    pub board: Arc<Switchboard>,
    pub(super) wire: Wire,
    /// True once the handshake has succeeded.
    pub(super) established: AtomicBool,
    /// True if the server has refused a token for good.
    pub(super) needs_login: AtomicBool,
}

/// A guard that cancels the call upstream if its future is dropped before the reply.
struct Underway<'a> {
    connection: &'a Connection,
    call: &'a Outgoing<'a>,
    over: bool,
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        let Self { connection, call, over } = self;
        // A modern server takes the closing of the response for the cancellation.
        let by_closing = call.era == Era::Modern && matches!(connection.wire, Wire::Streamable(_));
        let handshake = matches!(call.method, "initialize" | "server/discover" | "ping");
        if *over || by_closing {
            connection.board.forget(call.id);
        } else {
            connection.board.abandon(call.id, !handshake);
        }
    }
}

impl Connection {
    /// Makes a connection whose handshake is still to come.
    pub(super) fn new(board: Arc<Switchboard>, wire: Wire) -> Arc<Self> {
        Arc::new(Self {
            board,
            wire,
            established: AtomicBool::new(false),
            needs_login: AtomicBool::new(false),
        })
    }

    /// Returns the server's process, if the transport is stdio.
    pub(super) fn child(&self) -> Option<&Child> {
        match &self.wire {
            Wire::Pipe(child) => Some(child),
            Wire::Sse(_) | Wire::Streamable(_) | Wire::Relay(_) => None,
        }
    }

    /// Returns the HTTP endpoint, if the transport is Streamable HTTP.
    pub(super) fn streamable(&self) -> Option<&Remote> {
        match &self.wire {
            Wire::Streamable(remote) => Some(remote),
            Wire::Pipe(_) | Wire::Sse(_) | Wire::Relay(_) => None,
        }
    }

    /// Returns the relay, if another process runs the server.
    pub fn relay(&self) -> Option<&Relay> {
        if let Wire::Relay(relay) = &self.wire { Some(relay) } else { None }
    }

    /// Returns the id of the server's process, if the transport is stdio.
    pub fn pid(&self) -> Option<u32> {
        Some(self.child()?.pid)
    }

    /// Returns the last lines of the server's stderr, if it has one.
    pub fn stderr_tail(&self) -> Vec<String> {
        self.child().map(Child::stderr_tail).unwrap_or_default()
    }

    /// Returns whether the server remembers nothing between requests, so that one instance can
    /// serve everyone.
    pub fn is_sessionless(&self) -> bool {
        self.streamable().is_some_and(|remote| !remote.has_session())
    }

    /// Sends one request and waits, for as long as the caller cares to.
    pub(super) async fn exchange(
        &self,
        call: &Outgoing<'_>,
        params: &Object,
    ) -> Result<Outcome, CallError> {
        let (reply, replied) = oneshot::channel();
        let now = Instant::now();
        let pending = Pending {
            party: call.party,
            sink: call.sink.cloned(),
            reply,
            limit: call.limit,
            may_be_unreadable: matches!(call.method, "initialize" | "server/discover"),
            started: now,
            active: now,
            spoken: false,
        };
        self.board.expect(call.id, pending)?;
        let mut underway = Underway { connection: self, call, over: false };
        let result = self.transmit(call, params, replied).await;
        if !matches!(result, Ok(Ok(_))) && self.board.has_spoken_for(call.id) {
            call.begun.set(true);
        }
        // After a broken or unreadable stream, the server may still be at work.
        underway.over = !matches!(result, Err(CallError::Lost(_) | CallError::Garbled(_)));
        if matches!(result, Err(CallError::Unreachable(_) | CallError::Lost(_))) {
            self.board.suspect.notify_one();
        }
        // The next start finds that out too, and leaves the server waiting for a login.
        if result == Err(CallError::Unauthorized) {
            self.needs_login.store(true, Ordering::Relaxed);
            self.board.condemn(Ending::Expired);
        }
        result.map(|outcome| outcome.map_err(|error| self.board.masker.mask_error(error)))
    }

    async fn transmit(
        &self,
        call: &Outgoing<'_>,
        params: &Object,
        replied: Reply,
    ) -> Result<Outcome, CallError> {
        let message = jsonrpc::request(&Json::of(&call.id), call.method, params);
        let replied = async {
            replied
                .await
                .unwrap_or_else(|_| Err(CallError::Lost("the server ended the request".into())))
        };
        match &self.wire {
            Wire::Pipe(_) if self.board.send(message.clone()) => {
                drop(message);
                replied.await
            }
            Wire::Pipe(_) => Err(CallError::Overloaded("the server is not reading its input")),
            // Probing the server is for the process that has it.
            Wire::Relay(_) => Ok(Ok(Json::EMPTY)),
            Wire::Sse(remote) => {
                let mut replied = std::pin::pin!(replied);
                tokio::select! {
                    posted = Box::pin(remote.notify(message, call.headers)) => posted?,
                    outcome = &mut replied => return outcome,
                }
                replied.await
            }
            Wire::Streamable(remote) => {
                let mirrored =
                    if call.era == Era::Modern { mirrors(call.method, params) } else { Vec::new() };
                tokio::select! {
                    biased;
                    outcome = http_exchange::post(remote, &self.board, call, message, &mirrored) => outcome,
                    outcome = replied => outcome,
                }
            }
        }
    }

    /// Sends a notification, and returns once no later request can overtake it.
    pub(super) async fn notify(&self, method: &str, params: &Object) {
        const PATIENCE: Duration = Duration::from_secs(5);
        let message = jsonrpc::notification(method, params);
        match &self.wire {
            Wire::Pipe(_) => drop(self.board.send(message)),
            Wire::Relay(relay) => drop(timeout(PATIENCE, relay.notify(method, params)).await),
            // Some servers answer any notification with an error, and work all the same.
            Wire::Sse(remote) | Wire::Streamable(remote) => {
                drop(timeout(PATIENCE, remote.notify(message, None)).await);
            }
        }
    }
}

fn mirrors(method: &str, params: &Object) -> Headers {
    let subject = mirror::subject(method, params);
    let named = [(mirror::METHOD, Some(method)), (mirror::NAME, subject.as_deref())];
    let named = named.into_iter().filter_map(|(name, value)| {
        Some((HeaderName::from_static(name), HeaderValue::from_str(&mirror::encode(value?)).ok()?))
    });
    named.chain([(VERSION, HeaderValue::from_static(era::MODERN))]).collect()
}
