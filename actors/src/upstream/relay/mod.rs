//! A server that another process supervises, reached through a tunnel.
//!
//! That process knows the server's era and whose each message is. An instance here holds the
//! matching instance there on one stream, and each call has a stream of its own.

mod hearing;

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use greenroom_net::CallError;
use greenroom_net::tunnel::StreamError;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::settings::Isolation;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::tunnel::{Ask, Client, Fault, Opening, Report, Word};
use greenroom_protocol::{Json, Object};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::hearing::Hearing;
use super::connection::Wire;
use super::{Connection, Ending, Link, Plan, StartError, Switchboard};
use crate::relay::{client, terms};
use crate::server::Notice;
use crate::{Attachment, Caller, Logs, Request, ServerInfo, Sink};

const GOODBYE: Duration = Duration::from_secs(1);
const UNEXPECTED: CallError = CallError::Garbled("its tunnel answers another kind of request");

pub struct Relay {
    pub isolation: Isolation,
    attachment: Attachment,
    /// None for the gateway's own instance.
    client: Option<Client>,
    board: Arc<Switchboard>,
    stopped: CancellationToken,
}

pub async fn open(plan: &Plan, attachment: Attachment) -> Result<(Link, ServerInfo), StartError> {
    let (board, _) = Switchboard::new(plan);
    let mut relay = Relay {
        isolation: plan.spec.isolation,
        attachment,
        client: caller_of(plan).map(|caller| client(&caller, &plan.spec)),
        board: board.clone(),
        stopped: CancellationToken::new(),
    };
    let (server, scope) = (plan.server.clone(), plan.scope.clone());
    let sink: Sink = Arc::new(move |event| server.notify(&scope, Notice::Event(event)));
    let hold = Ask::Hold { client: relay.client.clone(), terms: terms(&plan.spec) };
    let held = async {
        let mut hearing = relay.ask(hold, sink, plan.spec.sizes.result).await?;
        Ok::<_, CallError>((next_news(&mut hearing, &relay.board, relay.node()).await?, hearing))
    };
    let (first, mut hearing) = match held.await {
        Err(CallError::Lost(_) | CallError::NotRun) => return Err(StartError::Moved),
        held => held?,
    };
    let hello = match first {
        Report::Failed(Fault::Leaving) => return Err(StartError::Moved),
        Report::Held { hello, isolation } => {
            relay.isolation = isolation;
            Arc::unwrap_or_clone(hello)
        }
        Report::Failed(Fault::Unrunnable(cause)) => {
            return Err(StartError::Unrunnable(reason(cause)));
        }
        Report::Failed(Fault::Other(cause)) => return Err(CallError::Down(reason(cause)).into()),
        other => return Err(relay.failure(other).into()),
    };
    let (stopped, node) = (relay.stopped.clone().drop_guard(), relay.node().cloned());
    let mux = relay.attachment.mux.clone();
    let connection = Connection::new(board.clone(), Wire::Relay(relay.into()));
    let link = Link::new(plan, connection, |stop| async move {
        let _stopped = stopped;
        match stop.run_until_cancelled(next_news(&mut hearing, &board, node.as_ref())).await {
            // A node's instance may have callers of its own, and is left to fall idle.
            None if node.is_some() => return,
            None => return drop(timeout(GOODBYE, hearing.stream.tx.send(&Word::Release)).await),
            Some(Ok(Report::Failed(fault))) => {
                let cause = CallError::from(fault).to_string();
                board.condemn(Ending::Died(board.server.journal.clean(&cause)));
            }
            // The server has not died. Its slot is being emptied, which retires this instance.
            Some(Err(_)) if mux.is_severed() && node.is_none() => {}
            Some(Ok(_) | Err(CallError::Lost(_))) => board.condemn(Ending::Moved),
            Some(Err(error)) => board.condemn(Ending::Died(error.to_string())),
        }
        // The calls under way have streams of their own, and may yet be answered.
        stop.cancelled().await;
    });
    Ok((link, hello))
}

/// The far side has said that the start failed, and this side will say so again.
fn reason(cause: String) -> String {
    cause.strip_prefix("failed to start: ").map_or(cause.clone(), Into::into)
}

fn caller_of(plan: &Plan) -> Option<Caller> {
    Some(Caller {
        principal: plan.scope.principal()?.clone(),
        session: plan.scope.session(),
        capabilities: plan.client_capabilities.clone().unwrap_or(Json::EMPTY),
        info: None,
        logs: Logs::None,
        headers: plan.credentials.clone(),
    })
}

/// Passes on the news of an instance, up to the next report on the instance itself.
async fn next_news(
    hearing: &mut Hearing,
    board: &Switchboard,
    node: Option<&Arc<str>>,
) -> Result<Report, CallError> {
    loop {
        match hearing.next(None).await? {
            Report::Changed(kind) => board.announce(kind),
            // A node has passed it on to its client already.
            Report::Owned { .. } if node.is_some() => {}
            Report::Owned { method, params } if Notice::may_be_owned(&method) => {
                board.server.notify(&board.scope, Notice::Owned { method, params });
            }
            other => return Ok(other),
        }
    }
}

impl Relay {
    async fn ask(&self, ask: Ask, sink: Sink, limit: usize) -> Result<Hearing, CallError> {
        let Attachment { mux, offer, .. } = &self.attachment;
        let opening = Opening::Relay { server: offer.slot.clone(), ask: ask.into() };
        match mux.open(&opening).await {
            Err(StreamError::Severed) if self.node().is_some() => Err(self.moved()),
            opened => Ok(Hearing::new(opened?, sink, limit, self.board.masker.clone())),
        }
    }

    pub fn node(&self) -> Option<&Arc<str>> {
        self.attachment.node.as_ref()
    }

    /// For a request that a node has provably not run.
    fn moved(&self) -> CallError {
        self.board.condemn(Ending::Moved);
        CallError::NotRun
    }

    /// The far side's words reach clients and logs, so they are cleaned like a server's own.
    fn failure(&self, report: Report) -> CallError {
        let Report::Failed(fault) = report else { return UNEXPECTED };
        if matches!(fault, Fault::Leaving) && self.node().is_some() {
            return self.moved();
        }
        match fault.into() {
            login @ (CallError::Unauthorized | CallError::NeedsScope) if self.node().is_none() => {
                CallError::Lost(login.to_string())
            }
            CallError::Lost(cause) => CallError::Lost(self.board.server.journal.clean(&cause)),
            other => other,
        }
    }

    /// Sends a client's request, and waits for its outcome.
    async fn request(
        &self,
        spec: &ServerSpec,
        ask: Ask,
        sink: &Sink,
    ) -> Result<(Outcome, Hearing), CallError> {
        let patience = spec.timeouts.call;
        let exchange = async {
            let asked = timeout(patience, self.ask(ask, sink.clone(), spec.sizes.result)).await;
            let mut hearing = asked.map_err(|_| CallError::TimedOut)??;
            match hearing.next(Some(patience)).await {
                Ok(Report::Outcome(outcome)) => Ok((outcome, hearing)),
                Ok(other) => Err(self.failure(other)),
                Err(CallError::Lost(_)) if self.node().is_some() => {
                    if hearing.stream.never_arrived().await {
                        return Err(self.moved());
                    }
                    self.board.condemn(Ending::Moved);
                    Err(CallError::Lost("the node that runs it is gone, or cut off".into()))
                }
                Err(error) => Err(error),
            }
        };
        let lost = |cause: &str| Err(CallError::Lost(cause.into()));
        tokio::select! {
            biased;
            result = timeout(spec.timeouts.max_call.max(patience), exchange) => {
                result.unwrap_or(Err(CallError::TimedOut))
            }
            () = self.attachment.over.cancelled(), if self.node().is_none() => {
                lost("it was detached from its tunnel")
            }
            () = self.stopped.cancelled() => lost("the server was stopped"),
        }
    }

    pub async fn call(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        request: &Request,
        sink: &Sink,
    ) -> Result<Outcome, CallError> {
        let ask = Ask::Call { client: client(caller, spec), request: request.clone() };
        let (outcome, mut hearing) = self.request(spec, ask, sink).await?;
        // A task's progress goes on after its call, for as long as the far side follows it.
        if request.wants_progress && request.params.get("task").is_some() {
            let stopped = self.stopped.clone();
            actix_rt::spawn(async move { stopped.run_until_cancelled(hearing.next(None)).await });
        }
        Ok(outcome)
    }

    /// Returns with a refusal, or after an acceptance, once it is `done` or has been lost.
    pub async fn subscribe(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        uri: &ByteString,
        sink: &Sink,
        accepted: impl FnOnce(),
        done: impl Future<Output = ()>,
    ) -> Result<Outcome, CallError> {
        let ask = Ask::Subscribe { client: client(caller, spec), uri: uri.clone() };
        let (verdict, mut hearing) = self.request(spec, ask, sink).await?;
        if verdict.is_err() {
            return Ok(verdict);
        }
        accepted();
        tokio::select! {
            lost = hearing.next(None) => Err(self.failure(lost?)),
            () = done => Ok(verdict),
        }
    }

    /// The caller sets the deadline, here and for a notification.
    pub async fn list(&self, kind: Kind, limit: usize) -> Result<Vec<Json>, CallError> {
        let ask = Ask::List { client: self.client.clone(), kind };
        match self.ask(ask, Arc::new(drop), limit).await?.next(None).await? {
            Report::Listed(items) => Ok(items),
            other => Err(self.failure(other)),
        }
    }

    pub async fn notify(&self, method: &str, params: &Object) -> Result<Report, CallError> {
        let (client, method, params) = (self.client.clone(), method.into(), params.clone());
        self.ask(Ask::Notify { client, method, params }, Arc::new(drop), 4096)
            .await?
            .next(None)
            .await
    }
}
