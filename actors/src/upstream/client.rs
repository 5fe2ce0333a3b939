//! Makes calls to a server whose era is known. A call is given that era's form here, and the answer
//! is given the form that is common to both eras.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use awc::http::header::{HeaderName, HeaderValue};
use greenroom_net::CallError;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::log_level::LogLevel;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::{Json, Object, mirror};
use greenroom_util::next_id;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout, timeout_at};

use super::demux::CallOwner;
use super::outgoing::Outgoing;
use super::{Connection, EndReason};
use crate::call::Headers;
use crate::{Caller, Catalog, Event, InputRequest, Logs, Request, ServerInfo, Sink};

/// The number of times that a modern server may ask for input in one call.
const MAX_ROUNDS: usize = 64;
/// The pause before going back to a server that wants no input, only time.
const POLL_PAUSE: Duration = Duration::from_millis(250);

/// An MCP client for one instance of a server, after the handshake.
pub struct McpClient {
    pub connection: Arc<Connection>,
    pub server_info: Arc<ServerInfo>,
    /// The capabilities that the gateway declares in its own requests.
    capabilities: Json,
    logs: bool,
    /// The log level that a legacy server was last told.
    log_level: Mutex<Option<LogLevel>>,
    /// Keeps a legacy server's subscribes and unsubscribes in order.
    pub(super) subscribing: tokio::sync::Mutex<()>,
}

/// Returns the params of a request that the gateway makes for itself.
pub(super) fn own_params(era: Era, capabilities: &Json, mut params: Object) -> Object {
    if era == Era::Modern {
        params.edit(era::META, |meta| add_client_meta(meta, capabilities.clone(), None));
    }
    params
}

fn add_client_meta(meta: &mut Object, capabilities: Json, info: Option<Json>) {
    meta.set(era::VERSION, Json::of(era::MODERN));
    meta.set(era::CLIENT_CAPABILITIES, capabilities);
    meta.set(era::CLIENT_INFO, info.unwrap_or_else(era::own_info));
}

impl McpClient {
    /// Makes a client for a connection whose handshake has succeeded.
    pub(super) fn new(
        connection: Arc<Connection>,
        server_info: ServerInfo,
        capabilities: Json,
    ) -> Self {
        let logs = server_info.declares(&["logging"]);
        let (server_info, log_level, subscribing) =
            (Arc::new(server_info), Mutex::default(), Default::default());
        Self { connection, server_info, capabilities, logs, log_level, subscribing }
    }

    /// Returns the server's current spec.
    pub(super) fn spec(&self) -> Arc<ServerSpec> {
        self.connection.demux.server.spec.load_full()
    }

    /// Adds what the server's era requires to the params of one of the gateway's own requests.
    pub(super) fn own_params(&self, params: Object) -> Object {
        own_params(self.server_info.era, &self.capabilities, params)
    }

    /// Sends a request of the gateway's own. The caller sets the deadline.
    pub(super) async fn request(&self, method: &str, params: Object) -> Result<Outcome, CallError> {
        let call = Outgoing::internal(self.server_info.era, method, self.spec().sizes.list);
        self.exchange(&call, &self.own_params(params)).await
    }

    /// Makes a client's call, through as many rounds of input as it takes.
    pub async fn call(
        &self,
        caller: &Caller,
        request: &Request,
        catalog: Option<&Catalog>,
        sink: &Sink,
    ) -> Result<Outcome, CallError> {
        let spec = self.spec();
        if let Some(relay) = self.connection.relay() {
            return Box::pin(relay.call(&spec, caller, request, sink)).await;
        }
        let cutoff = Instant::now() + spec.timeouts.max_call.max(spec.timeouts.call);
        let headers = self.headers(&spec, caller, request, catalog);
        let mut params = Cow::Borrowed(&request.params);
        self.set_log_level(caller, &spec).await;
        for round in 0..MAX_ROUNDS {
            let id = next_id();
            let call = Outgoing {
                id,
                era: self.server_info.era,
                method: &request.method,
                owner: CallOwner::of(caller, id),
                sink: Some(sink),
                headers: Some(&headers),
                limit: spec.sizes.result,
                reply: caller.reply.as_ref(),
                begun: Cell::new(false),
            };
            let mut sent = Cow::Borrowed(&*params);
            let meta = self.meta(&spec, caller, request, id);
            if !meta.is_empty() {
                sent.to_mut().set(era::META, meta.to_json());
            }
            // A task's first progress may follow its result too closely to wait for that.
            let follows = request.wants_progress && request.params.get("task").is_some();
            if follows {
                self.connection.demux.follow_task(id, sink.clone());
            }
            let result = self.timed(&call, &sent, spec.timeouts.call, cutoff).await;
            if follows && !matches!(&result, Ok(Ok(result)) if result.at(&["task"]).is_some()) {
                self.connection.demux.forget_task(id);
            }
            let outcome = match result {
                // An earlier round has run, so the call as a whole must not start over.
                Err(CallError::NotRun) if round > 0 => {
                    return Err(CallError::Lost(CallError::NotRun.to_string()));
                }
                other => other?,
            };
            let Some(checkpoint) = self.input_required(&request.method, &outcome) else {
                return Ok(outcome);
            };
            let state = checkpoint.get("requestState").cloned();
            let asks = checkpoint.object("inputRequests").unwrap_or_default();
            let (reply, answers) = oneshot::channel();
            sink(Event::InputRequest(InputRequest { asks, checkpoint: Some(checkpoint), reply }));
            let answered = timeout(spec.timeouts.call, answers).await;
            let answers = match answered.map_err(|_| CallError::TimedOut)? {
                Ok(Ok(answers)) => answers,
                Ok(Err(error)) => return Ok(Err(error)),
                Err(_) => {
                    return Err(CallError::Lost("the client did not answer its question".into()));
                }
            };
            let mut next = request.params.clone();
            next.retain(|key| !matches!(key, "inputResponses" | "requestState"));
            if answers.is_empty() {
                sleep(POLL_PAUSE).await;
            } else {
                next.set("inputResponses", answers.to_json());
            }
            params = Cow::Owned(next.with_some("requestState", state));
        }
        Err(CallError::InvalidResponse("it keeps asking for input"))
    }

    /// Sends a request with a timeout. Progress and input requests start the timeout afresh, up to
    /// `cutoff`.
    async fn timed(
        &self,
        call: &Outgoing<'_>,
        params: &Object,
        time_limit: Duration,
        cutoff: Instant,
    ) -> Result<Outcome, CallError> {
        let demux = &self.connection.demux;
        let mut exchange = std::pin::pin!(self.exchange(call, params));
        let mut deadline = Instant::now() + time_limit;
        loop {
            if let Ok(result) = timeout_at(deadline.min(cutoff).into(), &mut exchange).await {
                return result;
            }
            deadline = demux.last_active(call.id).map_or(deadline, |active| active + time_limit);
            if deadline.min(cutoff) <= Instant::now() {
                demux.probe_now.notify_one();
                return Err(CallError::TimedOut);
            }
        }
    }

    /// Does what [`Connection::exchange`] does, but a request that met a dead session fails with
    /// [`CallError::NotRun`].
    pub(super) async fn exchange(
        &self,
        call: &Outgoing<'_>,
        params: &Object,
    ) -> Result<Outcome, CallError> {
        let result = self.connection.exchange(call, params).await;
        let in_session =
            self.connection.streamable().is_some() && !self.connection.is_sessionless();
        let expired = in_session
            && match &result {
                Err(CallError::Status(404)) => true,
                Err(CallError::Status(400)) => Box::pin(self.is_session_error(call, &result)).await,
                Ok(Err(error)) if jsonrpc::error_code(error) == Some(jsonrpc::SERVER_ERROR) => {
                    Box::pin(self.is_session_error(call, &result)).await
                }
                Ok(_) | Err(_) => false,
            };
        if expired {
            self.connection.demux.mark_dead(EndReason::Expired);
        }
        // A session can also die under a call that has run.
        if expired && !call.begun.get() { Err(CallError::NotRun) } else { result }
    }

    /// Returns true if a refusal is about the session and not the request, which it is if a
    /// harmless request gets the very same one.
    async fn is_session_error(
        &self,
        call: &Outgoing<'_>,
        refusal: &Result<Outcome, CallError>,
    ) -> bool {
        let list = Kind::Tools.method();
        let method =
            if call.method != list && self.server_info.offers(Kind::Tools) { list } else { "ping" };
        if method == call.method {
            return false;
        }
        let check =
            Outgoing { headers: call.headers, ..Outgoing::internal(call.era, method, call.limit) };
        self.connection.exchange(&check, &Object::default()).await == *refusal
    }

    fn meta(&self, spec: &ServerSpec, caller: &Caller, request: &Request, id: u64) -> Object {
        let mut meta = request.meta.clone();
        if request.wants_progress {
            meta.set(era::PROGRESS_TOKEN, Json::of(&id));
        }
        if self.server_info.era == Era::Modern {
            let narrowed = spec.client_capabilities.as_ref().and_then(|allowed| {
                let mut declared = caller.capabilities.object()?;
                declared.retain(|name| allowed.contains_key(name));
                Some(declared.to_json())
            });
            add_client_meta(
                &mut meta,
                narrowed.unwrap_or_else(|| caller.capabilities.clone()),
                caller.info.clone(),
            );
            match caller.logs {
                Logs::From(level) => meta.set(era::LOG_LEVEL, Json::of(&level)),
                Logs::Default if self.logs => meta.set(era::LOG_LEVEL, Json::of(&LogLevel::Info)),
                Logs::Default | Logs::None => {}
            }
        }
        meta
    }

    fn headers(
        &self,
        spec: &ServerSpec,
        caller: &Caller,
        request: &Request,
        catalog: Option<&Catalog>,
    ) -> Headers {
        let mut headers: Headers = caller.forwarded(spec).cloned().collect();
        headers.extend(era::TRACE_CONTEXT.into_iter().filter_map(|name| {
            Some((
                HeaderName::from_static(name),
                HeaderValue::from_str(&request.meta.string(name)?).ok()?,
            ))
        }));
        if self.server_info.era == Era::Modern && request.method == "tools/call" {
            // The client's own pass too, for a tool that is not in the catalog.
            let theirs = caller
                .headers
                .iter()
                .filter(|(name, _)| name.as_str().starts_with(mirror::PARAM_PREFIX));
            headers.extend(theirs.cloned());
            let tool = request.params.string("name").unwrap_or_default();
            let mirrored = catalog.iter().flat_map(|catalog| catalog.mirrored(&tool));
            headers.extend(mirrored.filter_map(|param| {
                let argument = param.value(&request.params)?;
                let value = HeaderValue::from_str(&mirror::encode(&argument)).ok()?;
                Some((HeaderName::try_from(&param.header).ok()?, value))
            }));
        }
        headers
    }

    /// Sets a legacy server's log level. It has one level for all of its clients, so unless it has
    /// only one client, it is told to send everything and the gateway filters for each.
    async fn set_log_level(&self, caller: &Caller, spec: &ServerSpec) {
        let Logs::From(own) = caller.logs else { return };
        let level =
            if self.connection.demux.scope.session().is_some() { own } else { LogLevel::Debug };
        if self.server_info.era == Era::Legacy
            && self.logs
            && self.log_level.lock().replace(level) != Some(level)
        {
            let params = Object::default().with("level", Json::of(&level));
            let _ = timeout(spec.timeouts.list, Box::pin(self.request("logging/setLevel", params)))
                .await;
        }
    }

    fn input_required(&self, method: &str, outcome: &Outcome) -> Option<Object> {
        let result = outcome
            .as_ref()
            .ok()
            .filter(|_| self.server_info.era == Era::Modern && era::may_ask(method))?;
        result.mentions("input_required").then_some(())?;
        result.object().filter(|result| {
            result.string("resultType").is_some_and(|kind| kind == "input_required")
        })
    }

    /// Passes on a client's notification. Only the legacy era has any that concern a server.
    pub async fn notify(&self, method: &str, params: &Object) {
        if self.server_info.era == Era::Legacy {
            self.connection.notify(method, params).await;
        }
    }
}
