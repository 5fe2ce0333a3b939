//! The one road from a request to its server, for every entrance and both eras.

mod hello;
mod homes;
mod hooks;
mod login;
mod named;
mod resources;
mod searching;
mod server_links;
mod tasks;
mod tool;
mod tool_limits;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytestring::ByteString;
use greenroom_actors::{Backend, Caller, Catalog, Logs, Request, prepare_lists};
use greenroom_net::CallError;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use greenroom_storage::ToolLimit;
use greenroom_util::clock;
use serde_json::json;

pub use self::homes::{Claim, migrate_tasks, node_of_task};
use self::login::Asker;
pub use self::login::Detour;
use super::call::Inbox;
use super::error::McpError;
use super::route::Route;
use super::session::Session;
use super::view::View;
use super::visit::Visit;
use crate::approval;

/// Every request that the gateway knows. No other spelling of one is sent on as an unknown method,
/// and none as a notification, since a lenient server would run it past the rules.
const KNOWN: [&str; 20] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "completion/complete",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/list",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];

pub fn known(method: &str) -> Option<&'static str> {
    KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(method.trim()))
}

pub fn is_tool_error(result: &Json) -> bool {
    result.mentions(r#""isError""#) && result.at(&["isError"]) == Some(Json::TRUE)
}

/// A tool's result in the gateway's own words.
fn text_result(text: &str, is_error: bool) -> Json {
    Json::of(&json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}

/// A failure is a result, so that the model reads it and can correct itself.
pub fn failure(cause: &str) -> Json {
    text_result(cause, true)
}

/// One request's caller.
pub struct Trip {
    pub visit: Visit,
    pub era: Era,
    pub caller: Caller,
    pub session: Option<Arc<Session>>,
    /// None for a bare client.
    pub version: Option<&'static str>,
    pub journey: RefCell<Journey>,
}

/// Where a request has got to.
#[derive(Default)]
pub struct Journey {
    /// A position in the route's servers.
    pub server: Option<usize>,
    /// The server's own name for the tool or prompt, and whether it lists that.
    pub subject: Option<(ByteString, bool)>,
    pub sent: Option<Instant>,
    /// The call came inside `call_tool`.
    pub wrapped: bool,
    /// The server whose question this request answers. It may go to no other.
    pub asker: Option<usize>,
    /// The login that this request returns from, or is sent to.
    pub detour: Option<Detour>,
    /// Those that the request is charged to, beside its caller's own.
    pub tool_limits: Vec<ToolLimit>,
    pub veto: Option<hooks::Veto>,
}

/// What a client says of itself, in its session or in its request.
pub struct Profile {
    pub version: Option<&'static str>,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub logs: Logs,
}

impl Profile {
    /// Of a client that has said nothing.
    pub fn blank(logs: Logs) -> Self {
        Self { version: None, capabilities: Json::EMPTY, info: None, logs }
    }
}

pub type Answer = Result<Outcome, McpError>;

impl Trip {
    pub fn new(
        mut visit: Visit,
        era: Era,
        profile: Profile,
        session: Option<Arc<Session>>,
    ) -> Self {
        let caller = Caller {
            principal: visit.principal().id().clone(),
            session: session.as_ref().map(|session| session.nonce),
            capabilities: profile.capabilities,
            info: profile.info,
            logs: profile.logs,
            headers: std::mem::take(&mut visit.headers),
        };
        Self { visit, era, caller, session, version: profile.version, journey: RefCell::default() }
    }

    pub async fn travel(&self, request: Request, inbox: &Inbox) -> Answer {
        // The rarer ways are boxed, so that the future of a tool call stays small.
        let detour = self.journey.borrow_mut().detour.take();
        if let Some(detour) = detour {
            Box::pin(self.await_login(detour)).await;
        }
        let (answer, asker) = match request.method.as_ref() {
            "tools/call" => (self.call_named(Kind::Tools, request, inbox).await, Asker::Tool),
            method => {
                let asker = if era::may_ask(method) { Asker::Reader } else { Asker::Other };
                (Box::pin(self.travel_further(request, inbox)).await, asker)
            }
        };
        match answer {
            Err(error) => Box::pin(self.offer_login(error, asker)).await,
            answer => answer,
        }
    }

    async fn travel_further(&self, request: Request, inbox: &Inbox) -> Answer {
        if let Some(kind) = Kind::listed_by(&request.method) {
            return self.list(kind).await.map(Ok);
        }
        match request.method.as_ref() {
            "prompts/get" => self.call_named(Kind::Prompts, request, inbox).await,
            "completion/complete" => self.complete(request, inbox).await,
            "resources/read" => self.read(request, inbox).await,
            "tasks/list" => self.list_tasks(request, inbox).await,
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
                self.call_task(request, inbox).await
            }
            method if self.route().is_merged() || known(method).is_some() => {
                Err(McpError::NoMethod(method.into()))
            }
            _ => self.forward(0, &request, inbox).await,
        }
    }

    pub fn route(&self) -> &Route {
        &self.visit.route
    }

    /// That of the server that the request went to, or last heard from.
    pub fn server_name(&self) -> Option<Arc<str>> {
        self.journey.borrow().server.map(|server| self.name(server).clone())
    }

    /// That of the server that the request went to.
    pub fn call_timeout(&self) -> Duration {
        self.journey
            .borrow()
            .server
            .map(|server| self.route().servers[server].spec.timeouts.call)
            .unwrap_or_default()
    }

    pub fn view(&self) -> Arc<View> {
        self.route().view(self.route().catalogs(&self.caller))
    }

    /// The view once the servers that are on their first start have had their time.
    pub async fn settled_view(&self) -> Arc<View> {
        prepare_lists(self.route().servers.iter().map(|server| &server.backend), &self.caller)
            .await;
        approval::settle(self.visit.gateway, &self.route().servers).await;
        self.view()
    }

    async fn list(&self, kind: Kind) -> Result<Json, McpError> {
        let route = self.route();
        if kind == Kind::Tools && route.searches() {
            return Ok(self.short_list().await);
        }
        let mut catalogs = self.settled_view().await.catalogs.clone();
        // A lazy server that has never run has only its placeholder, and has not failed.
        let has_list =
            |catalog: &Arc<Catalog>| catalog.list(kind).is_some() || catalog.hello.is_none();
        if !catalogs.is_empty()
            && route.builtins(kind).is_empty()
            && !catalogs.iter().flatten().any(has_list)
        {
            let excuses = route
                .servers
                .iter()
                .map(|it| format!("{}: {}", it.spec.name, it.backend.excuse(&self.caller)));
            return Err(McpError::NoneReachable(excuses.take(5).collect::<Vec<_>>().join("; ")));
        }
        if let (Kind::Tools, Some(session)) = (kind, &self.session) {
            session.pin(route, &mut catalogs);
        }
        let list = route.view(catalogs).result(route, kind, self.era).clone();
        let adds_logins = kind == Kind::Tools && self.needs_login_tool();
        Ok(if adds_logins { self.with_login_tools(list).await } else { list })
    }

    /// Sends a request to the route's server at this position.
    async fn forward(&self, server: usize, request: &Request, inbox: &Inbox) -> Answer {
        Ok(match self.send(server, &self.caller, request, inbox).await? {
            Ok(result) if tasks::may_name_one(&result) => {
                Ok(Box::pin(self.claim_task(server, &request.method, result)).await)
            }
            outcome => outcome,
        })
    }

    /// The same, but a task that it begins is nobody's.
    async fn send(
        &self,
        server: usize,
        caller: &Caller,
        request: &Request,
        inbox: &Inbox,
    ) -> Answer {
        let backend = &self.route().servers[server].backend;
        if self.journey.borrow().asker.is_some_and(|asker| asker != server) {
            return Err(McpError::InvalidParams("requestState is from another server".into()));
        }
        self.journey.borrow_mut().server = Some(server);
        self.check_way(backend).await?;
        let sink = inbox.sink(server);
        let outcome = backend.call(caller, request, &sink, || self.note_sent(backend)).await;
        self.journey.borrow_mut().server = Some(server);
        let outcome = outcome.map_err(blame(backend))?;
        if let Some(error) = self.refuse_link_in(server, &request.method, &outcome) {
            return Ok(Err(error));
        }
        Ok(match outcome {
            Ok(result) => Ok(self.relink(server, result)),
            Err(error) => Err(self.claim_elicitations(server, error)),
        })
    }

    /// Refuses a request that would wait in vain: for Redis, or for the start of its own sender.
    async fn check_way(&self, backend: &Backend) -> Result<(), McpError> {
        if let Some(cluster) = self.visit.gateway.cluster {
            cluster.check_way(backend, &self.caller).map_err(|_| McpError::Outage)?;
        }
        let Some(guest) = &self.visit.guest else { return Ok(()) };
        Box::pin(guest.avoid_deadlock(backend, &self.caller)).await.map_err(blame(backend))
    }

    /// Ends once a reload has taken the server at this position from the caller.
    pub fn until_denied(&self, server: usize) -> impl Future<Output = ()> + use<> {
        let (principal, name) = (self.caller.principal.clone(), self.name(server).clone());
        self.visit.gateway.until_denied(move |live| live.directory.may_use(&principal, &name))
    }

    fn name(&self, server: usize) -> &Arc<str> {
        self.route().servers[server].backend.name()
    }

    fn note_sent(&self, backend: &Backend) {
        self.journey.borrow_mut().sent.get_or_insert_with(Instant::now);
        self.visit.gateway.quota.counters.note_sent(
            &self.visit.principal().account,
            backend.name().clone(),
            clock::now(),
        );
    }
}

fn blame(backend: &Backend) -> impl FnOnce(CallError) -> McpError {
    |cause| match cause {
        CallError::Unplaced => McpError::Outage,
        cause => McpError::Upstream { server: backend.name().clone(), cause },
    }
}

/// A member of `params` that must be text, and must be there once.
pub fn required(params: &Object, key: &str) -> Result<ByteString, McpError> {
    let text = params.string(key).filter(|_| !params.repeats(key));
    text.ok_or_else(|| {
        McpError::InvalidParams(format!("params must hold one `{key}`, as a string"))
    })
}
