//! Makes calls to a server that another process supervises, through a tunnel.
//!
//! That process knows the server's era and whose each message is. An instance here holds the
//! matching instance there on one stream, and each call has a stream of its own.

mod reader;

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_net::CallError;
use greenroom_net::tunnel::StreamError;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::settings::Isolation;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::tunnel::{Client, Fault, RelayRequest, Report, StreamHeader};
use greenroom_protocol::{Json, Object};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(super) use self::reader::RelayReader;
use super::{Demux, EndReason};
use crate::tunnel_types::client;
use crate::{Attachment, Caller, Request, Sink};

const UNEXPECTED: CallError =
    CallError::InvalidResponse("its tunnel answers another kind of request");

/// The sending side of an instance that another process runs.
pub struct Relay {
    pub isolation: Isolation,
    pub(super) attachment: Attachment,
    /// The client whom the instance serves, or `None` for the gateway's own instance.
    pub(super) client: Option<Client>,
    pub(super) demux: Arc<Demux>,
    pub(super) stopped: CancellationToken,
}

impl Relay {
    /// Opens a stream with this request, and returns the reader of its reports.
    pub(super) async fn open_stream(
        &self,
        request: RelayRequest,
        sink: Sink,
        limit: usize,
    ) -> Result<RelayReader, CallError> {
        let Attachment { mux, offer, .. } = &self.attachment;
        let header = StreamHeader::Relay { server: offer.slot.clone(), request: request.into() };
        match mux.open(&header).await {
            Err(StreamError::Disconnected) if self.node().is_some() => Err(self.moved()),
            opened => Ok(RelayReader::new(opened?, sink, limit, self.demux.masker.clone())),
        }
    }

    /// Returns the cluster node that the tunnel leads to, if it leads to one.
    pub fn node(&self) -> Option<&Arc<str>> {
        self.attachment.node.as_ref()
    }

    /// Marks the instance as moved, and returns the error for a request that its node has provably
    /// not run.
    fn moved(&self) -> CallError {
        self.demux.mark_dead(EndReason::Moved);
        CallError::NotRun
    }

    /// Converts a report of failure into an error. The far side's words reach clients and logs, so
    /// they are cleaned like a server's own.
    pub(super) fn failure(&self, report: Report) -> CallError {
        let Report::Failed(fault) = report else { return UNEXPECTED };
        if matches!(fault, Fault::Leaving) && self.node().is_some() {
            return self.moved();
        }
        match fault.into() {
            login @ (CallError::Unauthorized | CallError::NeedsScope) if self.node().is_none() => {
                CallError::Lost(login.to_string())
            }
            CallError::Lost(cause) => {
                CallError::Lost(self.demux.server.log_buffer.sanitize(&cause))
            }
            other => other,
        }
    }

    /// Sends a client's request, and waits for its outcome.
    async fn request(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        request: RelayRequest,
        sink: &Sink,
    ) -> Result<(Outcome, RelayReader), CallError> {
        let time_limit = spec.timeouts.call;
        let exchange = async {
            let opened =
                timeout(time_limit, self.open_stream(request, sink.clone(), spec.sizes.result))
                    .await;
            let mut reader = opened.map_err(|_| CallError::TimedOut)??;
            reader.stream.rx.reservation.clone_from(&caller.reply);
            let report = reader.next(Some(time_limit)).await;
            reader.stream.rx.reservation = None;
            match report {
                Ok(Report::Outcome(outcome)) => Ok((outcome, reader)),
                Ok(other) => Err(self.failure(other)),
                Err(CallError::Lost(_)) if self.node().is_some() => {
                    if reader.stream.never_arrived().await {
                        return Err(self.moved());
                    }
                    self.demux.mark_dead(EndReason::Moved);
                    Err(CallError::Lost("the node that runs it is gone, or cut off".into()))
                }
                Err(error) => Err(error),
            }
        };
        let lost = |cause: &str| Err(CallError::Lost(cause.into()));
        tokio::select! {
            biased;
            result = timeout(spec.timeouts.max_call.max(time_limit), exchange) => {
                result.unwrap_or(Err(CallError::TimedOut))
            }
            () = self.attachment.over.cancelled(), if self.node().is_none() => {
                lost("it was detached from its tunnel")
            }
            () = self.stopped.cancelled() => lost("the server was stopped"),
        }
    }

    /// Makes a client's call.
    pub async fn call(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        request: &Request,
        sink: &Sink,
    ) -> Result<Outcome, CallError> {
        let relayed = RelayRequest::Call { client: client(caller, spec), request: request.clone() };
        let (outcome, mut reader) = self.request(spec, caller, relayed, sink).await?;
        // A task's progress goes on after its call, for as long as the far side follows it.
        if request.wants_progress && request.params.get("task").is_some() {
            let stopped = self.stopped.clone();
            actix_rt::spawn(async move { stopped.run_until_cancelled(reader.next(None)).await });
        }
        Ok(outcome)
    }

    /// Subscribes to a resource. Returns at once on a refusal, and otherwise when `done` ends or
    /// the subscription is lost.
    pub async fn subscribe(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        uri: &ByteString,
        sink: &Sink,
        accepted: impl FnOnce(),
        done: impl Future<Output = ()>,
    ) -> Result<Outcome, CallError> {
        let request = RelayRequest::Subscribe { client: client(caller, spec), uri: uri.clone() };
        let (verdict, mut reader) = self.request(spec, caller, request, sink).await?;
        if verdict.is_err() {
            return Ok(verdict);
        }
        accepted();
        tokio::select! {
            lost = reader.next(None) => Err(self.failure(lost?)),
            () = done => Ok(verdict),
        }
    }

    /// Reads one list. The caller sets the deadline.
    pub async fn list(&self, kind: Kind, limit: usize) -> Result<Vec<Json>, CallError> {
        let request = RelayRequest::List { client: self.client.clone(), kind };
        match self.open_stream(request, Arc::new(drop), limit).await?.next(None).await? {
            Report::Listed(items) => Ok(items),
            other => Err(self.failure(other)),
        }
    }

    /// Passes on a client's notification. The caller sets the deadline.
    pub async fn notify(&self, method: &str, params: &Object) -> Result<Report, CallError> {
        let (client, method, params) = (self.client.clone(), method.into(), params.clone());
        self.open_stream(RelayRequest::Notify { client, method, params }, Arc::new(drop), 4096)
            .await?
            .next(None)
            .await
    }
}
