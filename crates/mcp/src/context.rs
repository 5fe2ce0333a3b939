//! Describes one JSON-RPC request: its immutable [`RequestContext`], and the [`CallTrace`] of what
//! happens to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytestring::ByteString;
use greenroom_actors::{Caller, Entry, prepare_lists};
use greenroom_protocol::era::Era;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::schema;
use greenroom_storage::ToolLimit;

use crate::http_context::HttpContext;
use crate::request_state::PendingLogin;
use crate::route::{CatalogView, Route, Server};
use crate::session::{ClientInfo, Session};

/// Says who has made one JSON-RPC request, and what else is known of it before it is dispatched.
/// It does not change from then on.
pub struct RequestContext {
    pub http: HttpContext,
    pub era: Era,
    /// The caller as servers see them.
    pub caller: Caller,
    pub session: Option<Arc<Session>>,
    /// The client's protocol version, which is unknown for a client that has not initialized.
    pub version: Option<&'static str>,
    /// The tool limits that the request is charged to, beside its caller's own limits.
    pub tool_limits: Vec<ToolLimit>,
    /// The position of the server whose input request this request answers. It may go to no other.
    pub asking_server: Option<usize>,
    /// The login that the client was sent to, and now returns from.
    pub resumed_login: Option<PendingLogin>,
}

/// Records what happens to a request while it is dispatched.
#[derive(Default)]
pub struct CallTrace {
    /// The position in the route of the server that the request went to, or last heard from.
    pub server: Cell<Option<usize>>,
    /// The server's own name for the tool or prompt, and whether the server lists it.
    pub subject: RefCell<Option<(ByteString, bool)>>,
    /// The time at which the request was first sent to a server.
    pub sent: Cell<Option<Instant>>,
    /// True once the call has been taken out of a `call_tool`.
    pub wrapped: Cell<bool>,
    /// The login that the reply sends the client to.
    pub offered_login: RefCell<Option<PendingLogin>>,
    /// The denial, if a hook has stopped the call or withheld its result.
    pub denial: Cell<Option<HookDenial>>,
}

/// What the record of a call says of a hook's denial. The hook's own reason may quote the call, so it is not kept.
#[derive(Clone, Copy)]
pub struct HookDenial {
    /// The label of the refusal in the metrics.
    pub reason: &'static str,
    /// The hook's number in the config.
    pub hook: usize,
}

/// A request's context and its trace, in the one allocation that an adapter shares with the call.
pub struct TracedRequest {
    pub context: RequestContext,
    pub trace: CallTrace,
}

impl TracedRequest {
    /// Begins the trace of a request.
    pub fn new(context: RequestContext) -> Rc<Self> {
        Rc::new(Self { context, trace: CallTrace::default() })
    }

    /// Returns the server that the request went to, or last heard from.
    pub fn server(&self) -> Option<&Server> {
        self.trace.server.get().map(|position| &self.context.route().servers[position])
    }
}

impl RequestContext {
    /// Makes the context of a request from a client that has described itself in this way.
    pub fn new(
        mut http: HttpContext,
        era: Era,
        client_info: ClientInfo,
        session: Option<Arc<Session>>,
    ) -> Self {
        let caller = Caller {
            principal: http.principal().id().clone(),
            session: session.as_ref().map(|session| session.nonce),
            capabilities: client_info.capabilities,
            info: client_info.info,
            logs: client_info.logs,
            headers: std::mem::take(&mut http.headers),
            reply: Some(http.service.admission.reply_bytes.reserve(&http.consumer).into()),
        };
        Self {
            http,
            era,
            caller,
            session,
            version: client_info.version,
            tool_limits: Vec::new(),
            asking_server: None,
            resumed_login: None,
        }
    }

    /// Returns the route on which the request came.
    pub fn route(&self) -> &Route {
        &self.http.route
    }

    /// Returns the name of the route's server at this position.
    pub fn server_name(&self, server: usize) -> &Arc<str> {
        self.route().servers[server].backend.name()
    }

    /// Returns the view of the caller's catalogs as they are now.
    pub fn view(&self) -> Arc<CatalogView> {
        self.route().view(self.route().catalogs(&self.caller))
    }

    /// Returns the view after a brief wait for the servers that are on their first start.
    pub async fn settled_view(&self) -> Arc<CatalogView> {
        prepare_lists(self.route().servers.iter().map(|server| &server.backend), &self.caller)
            .await;
        self.http.service.wait_for_approvals(&self.route().servers).await;
        self.view()
    }

    /// Returns a future that ends once a reload has taken the server at this position from the
    /// caller.
    pub fn until_denied(&self, server: usize) -> impl Future<Output = ()> + use<> {
        let (principal, name) = (self.caller.principal.clone(), self.server_name(server).clone());
        self.http.service.until_denied(move |table| table.directory.may_use(&principal, &name))
    }

    /// Returns the view in which this caller's names are resolved, which has their session's pinned
    /// catalogs.
    pub fn recalled_view(&self) -> Arc<CatalogView> {
        let mut catalogs = self.route().catalogs(&self.caller);
        if let Some(session) = &self.session {
            session.apply_pins(self.route(), &mut catalogs);
        }
        self.route().view(catalogs)
    }

    /// Returns a server's current entry for the tool that it calls `own`.
    pub fn tool(&self, server: usize, own: &ByteString) -> Option<Entry> {
        let catalog = self.route().servers[server].backend.catalog(&self.caller)?;
        let tools = catalog.entries(Kind::Tools);
        Some(tools[tools.binary_search_by(|tool| tool.key.cmp(own)).ok()?].clone())
    }

    /// Adapts a tool's result to what a client of the caller's era accepts.
    pub fn fit_to_era(&self, server: usize, own: &ByteString, outcome: Outcome) -> Outcome {
        if self.era == Era::Modern {
            return outcome;
        }
        let definition = || self.tool(server, own)?.definition.object();
        outcome.map(|result| schema::fit_legacy_result(result, definition))
    }

    /// Returns true if the caller's instance of this server also serves others. An id that such an
    /// instance gives out again has been reused, as after a restart, and is no longer its first
    /// owner's.
    pub fn is_shared(&self, server: usize) -> bool {
        self.route().servers[server].backend.is_shared(&self.caller)
    }
}
