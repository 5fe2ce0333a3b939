//! Serves one of this process's servers to another process, which reaches it through a tunnel.
//!
//! The other process has a backend actor of its own for it, whose transport is `upstream::relay`.

use std::future::pending;
use std::sync::Arc;

use greenroom_net::CallError;
use greenroom_net::tunnel::Stream;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::settings::Isolation;
use greenroom_protocol::tunnel::{Fault, RelayRequest, Report};
use greenroom_protocol::{Json, Object};
use greenroom_util::pool::Reservation;
use tokio_util::sync::CancellationToken;

use crate::reporter::{Reporter, run_stream};
pub use crate::tunnel_types::with_slot_settings;
use crate::{Backend, Caller, Operation, Request, Scope, ServerInfo, State};

/// The room that is allowed for what a message holds beside its payload.
const ENVELOPE: usize = 64 << 10;
const DONE: Report = Report::Outcome(Ok(Json::EMPTY));

/// Does what a stream asks of this server, and reports on that stream.
pub async fn serve(backend: &Backend, request: RelayRequest, stream: Stream) {
    serve_holding(backend, request, stream, None, ()).await;
}

/// Does what [`serve`] does, and keeps `guard` until the outcome is known, though the stream may go
/// on. A call's reply is counted in `reply`, whose consumer the caller must watch.
pub async fn serve_holding(
    backend: &Backend,
    request: RelayRequest,
    stream: Stream,
    reply: Option<&Arc<Reservation>>,
    guard: impl Sized,
) {
    let mut held = None;
    let work = async |reporter: Reporter| {
        let last = perform(backend, request, reply, &reporter, &mut held).await;
        reporter.report(last.unwrap_or_else(Report::Failed));
        drop(guard);
    };
    let hangup = run_stream(stream, backend.spec().sizes.request + ENVELOPE, work).await;
    if let Some(scope) = held.filter(|_| hangup.is_some_and(|hangup| hangup.released))
        && !backend.server().holders.has(&scope)
    {
        backend.release(move |each| *each == scope);
    }
}

async fn perform(
    backend: &Backend,
    request: RelayRequest,
    reply: Option<&Arc<Reservation>>,
    reporter: &Reporter,
    held: &mut Option<Scope>,
) -> Result<Report, Fault> {
    let operate = async |operation| match backend.operate(operation).await {
        true => Ok(DONE),
        false => Err(Fault::Other("it failed".into())),
    };
    match request {
        RelayRequest::Hold { client, .. } => {
            let caller = client.map(Caller::from);
            let scope = caller.as_ref().map_or(Scope::Shared, |caller| backend.scope_of(caller));
            hold(backend, caller.as_ref(), held.insert(scope).clone(), reporter).await
        }
        RelayRequest::List { client, kind } => {
            let lease = backend.lease_for(client.map(Caller::from).as_ref()).await?;
            let entries = lease.instance.client.pages(kind).await?.into_iter();
            let shown = entries.filter(|it| kind != Kind::Tools || !is_disabled(backend, &it.key));
            Ok(Report::Listed(shown.map(|entry| entry.definition).collect()))
        }
        RelayRequest::Notify { client, method, params } => {
            let lease = backend.lease_for(client.map(Caller::from).as_ref()).await?;
            lease.instance.client.notify(&method, &params).await;
            Ok(DONE)
        }
        RelayRequest::Call { client, request } => {
            let caller = Caller { reply: reply.cloned(), ..client.into() };
            Ok(Report::Outcome(call(backend, &caller, &request, reporter).await?))
        }
        RelayRequest::Subscribe { client, uri } => {
            let end = CancellationToken::new();
            let _subscribed = end.clone().drop_guard();
            let verdict = backend.subscribe(client.into(), uri, reporter.sink(), end).await?;
            reporter.report(Report::Outcome(verdict));
            pending().await
        }
        RelayRequest::Restart => operate(Operation::Restart).await,
        RelayRequest::Stop => operate(Operation::Stop).await,
    }
}

async fn hold(
    backend: &Backend,
    caller: Option<&Caller>,
    scope: Scope,
    reporter: &Reporter,
) -> Result<Report, Fault> {
    // Before the start, in which a server may already ask for its client's roots.
    let _holder = backend.server().holders.add(scope, reporter.clone());
    let lease = backend.lease_for(caller).await.map_err(|error| match backend.status().state {
        State::Failed => Fault::Unrunnable(error.to_string()),
        _ => error.into(),
    })?;
    // With no lease on it, it can still fall idle, or make room for another.
    let instance = lease.instance.clone();
    drop(lease);
    let (server_info, isolation) = (instance.client.server_info.clone(), backend.isolation());
    reporter.report(Report::Held { server_info, isolation });
    match instance.retirement().await {
        Some(death) => Err(Fault::Other(death.into())),
        None => Ok(Report::Retired),
    }
}

fn is_disabled(backend: &Backend, tool: &str) -> bool {
    !backend.spec().curation.allows(tool)
}

/// Makes a call. The process that has the server decides which tools are offered, whatever the
/// gateway allows.
async fn call(
    backend: &Backend,
    caller: &Caller,
    request: &Request,
    reporter: &Reporter,
) -> Result<Outcome, CallError> {
    if request.method == "tools/call" && backend.spec().curation.restricts() {
        let (name, catalog) = (request.params.string("name"), backend.catalog(caller));
        let name = name.unwrap_or_default();
        let listed =
            catalog.is_some_and(|it| it.entries(Kind::Tools).iter().any(|it| it.key == name));
        if !listed || is_disabled(backend, &name) {
            let unknown = format!("Unknown tool: {name}");
            return Ok(Err(jsonrpc::error(jsonrpc::INVALID_PARAMS, &unknown, None)));
        }
    }
    backend.call(caller, request, &reporter.sink(), || {}).await
}

/// Stands in for the server of a slot that is filled only for the sake of its files.
pub async fn serve_nothing(request: RelayRequest, mut stream: Stream) {
    let report = match request {
        RelayRequest::Hold { .. } => {
            let server_info = ServerInfo {
                era: Era::Modern,
                version: era::MODERN.into(),
                sse: false,
                info: Some(era::own_info()),
                capabilities: Object::default().with("tools", Json::EMPTY).to_json(),
                instructions: None,
            };
            Report::Held { server_info: server_info.into(), isolation: Isolation::Shared }
        }
        RelayRequest::List { .. } => Report::Listed(Vec::new()),
        RelayRequest::Call { .. } | RelayRequest::Subscribe { .. } => {
            Report::Outcome(Err(jsonrpc::error(
                jsonrpc::INVALID_PARAMS,
                "no server is attached to this slot, only a folder",
                None,
            )))
        }
        RelayRequest::Notify { .. } | RelayRequest::Restart | RelayRequest::Stop => DONE,
    };
    if stream.tx.send(&report).await.is_ok() {
        stream.tx.closed().await;
    }
}
