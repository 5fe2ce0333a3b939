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
use super::demux::{Pending, Reply};
use super::outgoing::Outgoing;
use super::relay::Relay;
use super::remote::{Remote, VERSION};
use super::{Demux, EndReason, http_exchange};
use crate::call::Headers;

/// The handle through which messages are sent on one transport.
pub enum TransportHandle {
    Pipe(Child),
    Sse(Arc<Remote>),
    Streamable(Arc<Remote>),
    /// A tunnel to another process. It carries whole calls, where the others carry messages.
    Relay(Box<Relay>),
}

/// The sending side of one instance's transport, which any thread can use.
pub struct Connection {
    pub demux: Arc<Demux>,
    pub(super) transport: TransportHandle,
    /// True once the handshake has succeeded.
    pub(super) established: AtomicBool,
    /// True if the server has refused a token for good.
    pub(super) needs_login: AtomicBool,
}

/// A guard that cancels the call upstream if its future is dropped before the reply.
struct CancelOnDrop<'a> {
    connection: &'a Connection,
    call: &'a Outgoing<'a>,
    over: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Self { connection, call, over } = self;
        // A modern server takes the closing of the response for the cancellation.
        let by_closing = call.era == Era::Modern
            && matches!(connection.transport, TransportHandle::Streamable(_));
        let handshake = matches!(call.method, "initialize" | "server/discover" | "ping");
        if *over || by_closing {
            connection.demux.forget(call.id);
        } else {
            connection.demux.abandon(call.id, !handshake);
        }
    }
}

impl Connection {
    /// Makes a connection whose handshake is still to come.
    pub(super) fn new(demux: Arc<Demux>, transport: TransportHandle) -> Arc<Self> {
        Arc::new(Self {
            demux,
            transport,
            established: AtomicBool::new(false),
            needs_login: AtomicBool::new(false),
        })
    }

    /// Returns the server's process, if the transport is stdio.
    pub(super) fn child(&self) -> Option<&Child> {
        match &self.transport {
            TransportHandle::Pipe(child) => Some(child),
            TransportHandle::Sse(_)
            | TransportHandle::Streamable(_)
            | TransportHandle::Relay(_) => None,
        }
    }

    /// Returns the HTTP endpoint, if the transport is Streamable HTTP.
    pub(super) fn streamable(&self) -> Option<&Remote> {
        match &self.transport {
            TransportHandle::Streamable(remote) => Some(remote),
            TransportHandle::Pipe(_) | TransportHandle::Sse(_) | TransportHandle::Relay(_) => None,
        }
    }

    /// Returns the relay, if another process runs the server.
    pub fn relay(&self) -> Option<&Relay> {
        if let TransportHandle::Relay(relay) = &self.transport { Some(relay) } else { None }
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
            owner: call.owner,
            sink: call.sink.cloned(),
            reply,
            limit: call.limit,
            may_be_unreadable: matches!(call.method, "initialize" | "server/discover"),
            started: now,
            active: now,
            has_output: false,
        };
        self.demux.expect(call.id, pending)?;
        let mut guard = CancelOnDrop { connection: self, call, over: false };
        let result = self.transmit(call, params, replied).await;
        if !matches!(result, Ok(Ok(_))) && self.demux.has_output_for(call.id) {
            call.begun.set(true);
        }
        // After a broken or unreadable stream, the server may still be at work.
        guard.over = !matches!(result, Err(CallError::Lost(_) | CallError::InvalidResponse(_)));
        if matches!(result, Err(CallError::Unreachable(_) | CallError::Lost(_))) {
            self.demux.probe_now.notify_one();
        }
        // The next start finds that out too, and leaves the server waiting for a login.
        if result == Err(CallError::Unauthorized) {
            self.needs_login.store(true, Ordering::Relaxed);
            self.demux.mark_dead(EndReason::Expired);
        }
        result.map(|outcome| outcome.map_err(|error| self.demux.masker.mask_error(error)))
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
        match &self.transport {
            TransportHandle::Pipe(_) if self.demux.send(message.clone()) => {
                drop(message);
                replied.await
            }
            TransportHandle::Pipe(_) => {
                Err(CallError::Overloaded("the server is not reading its input"))
            }
            // Probing the server is for the process that has it.
            TransportHandle::Relay(_) => Ok(Ok(Json::EMPTY)),
            TransportHandle::Sse(remote) => {
                let mut replied = std::pin::pin!(replied);
                tokio::select! {
                    posted = Box::pin(remote.notify(message, call.headers)) => posted?,
                    outcome = &mut replied => return outcome,
                }
                replied.await
            }
            TransportHandle::Streamable(remote) => {
                let mirrored =
                    if call.era == Era::Modern { mirrors(call.method, params) } else { Vec::new() };
                tokio::select! {
                    biased;
                    outcome = http_exchange::post(remote, &self.demux, call, message, &mirrored) => outcome,
                    outcome = replied => outcome,
                }
            }
        }
    }

    /// Sends a notification, and returns once no later request can overtake it.
    pub(super) async fn notify(&self, method: &str, params: &Object) {
        const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);
        let message = jsonrpc::notification(method, params);
        match &self.transport {
            TransportHandle::Pipe(_) => drop(self.demux.send(message)),
            TransportHandle::Relay(relay) => {
                drop(timeout(NOTIFY_TIMEOUT, relay.notify(method, params)).await)
            }
            // Some servers answer any notification with an error, and work all the same.
            TransportHandle::Sse(remote) | TransportHandle::Streamable(remote) => {
                drop(timeout(NOTIFY_TIMEOUT, remote.notify(message, None)).await);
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
