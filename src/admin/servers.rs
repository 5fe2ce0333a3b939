//! Shows, starts, stops, restarts and tries servers.

use std::collections::BTreeMap;
use std::time::Instant;

use actix_web::web::{self, Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use futures_util::future::join_all;
use greenroom_actors::{Backend, Line, OAuthMode, unix_millis};
use greenroom_protocol::Object;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::llm::meter::text_tokens;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::cluster::{Acted, Action, Ask, OnNode};
use super::sandbox::{self, SandboxReport};
use super::{Admin, AdminError, Failure};
use crate::gateway::Gateway;
use crate::oauth::login::{self, LoginReport};
use crate::{approval, mcp};

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerReport {
    name: String,
    /// `stdio`, `http`, `sse` or `tunnel`.
    transport: &'static str,
    /// `idle`, `starting`, `ready`, `backoff`, `failed`, `stopped`, `detached` or `unauthorized`.
    state: &'static str,
    protocol_version: Option<String>,
    pid: Option<u32>,
    /// The other node that has this singleton or slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    runs_on: Option<String>,
    restarts: u64,
    /// How many it lists.
    tools: usize,
    /// Roughly what the tools that its config offers add to a prompt.
    tokens: usize,
    /// With `approval: required`: how many changes this node withholds.
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld: Option<usize>,
    pub in_flight: usize,
    /// How many serve single users or sessions.
    instances: usize,
    last_error: Option<String>,
    /// The next step for `lastError`, or for a slot that is `detached`.
    advice: Option<String>,
    /// The server's own.
    version: Option<String>,
    previous_version: Option<String>,
    last_exit: Option<Exit>,
    /// Milliseconds since 1970.
    pub next_retry: Option<u64>,
    /// Only for a server with `oauth`.
    #[serde(skip_serializing_if = "Option::is_none")]
    oauth: Option<OAuthReport>,
    /// What confines it. Only a stdio server has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    sandbox: Option<SandboxReport>,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
struct OAuthReport {
    /// `shared`, `user` or `clientCredentials`.
    #[schema(value_type = String)]
    mode: OAuthMode,
    /// How many there are. Null while they cannot be read.
    logins: Option<usize>,
    shared: Option<LoginReport>,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
struct Exit {
    at: u64,
    cause: String,
}

pub async fn report(gateway: &'static Gateway, backend: &Backend) -> ServerReport {
    let (mut report, spec) = (glance(gateway, backend), backend.spec());
    report.sandbox = sandbox::report(backend).await;
    if spec.approval
        && let Some(server) = gateway.live.load_full().server(&spec.name)
    {
        // A first catalog is not withheld, but about to be pinned.
        approval::settle(gateway, std::slice::from_ref(server)).await;
        report.withheld = approval::withheld(server);
    }
    let Some(mode) = spec.oauth.as_ref().map(|oauth| oauth.mode) else { return report };
    let logins = login::logins(gateway, &spec).await.ok();
    let count = logins.as_ref().map(Vec::len);
    let shared = logins.into_iter().flatten().find(|login| login.owner.is_none());
    let shared = shared.filter(|_| mode == OAuthMode::Shared);
    report.oauth = Some(OAuthReport { mode, logins: count, shared });
    // Instances come and go with their users' calls, and so do not say whether anybody has a login.
    if let (OAuthMode::User, "idle" | "unauthorized", Some(count)) = (mode, report.state, count) {
        report.state = if count == 0 { "unauthorized" } else { "idle" };
        (report.last_error, report.advice) = (None, None);
    }
    if report.state == "unauthorized" && mode != OAuthMode::ClientCredentials {
        let who = if mode == OAuthMode::User { "each user" } else { "an admin" };
        let name = shlex::try_quote(&spec.name).unwrap_or("NAME".into());
        report.advice = Some(format!("{who} logs in with `greenroom login {name}`"));
    }
    report
}

/// Each server's, as its report has it.
pub async fn states(gateway: &'static Gateway) -> BTreeMap<String, String> {
    all(gateway).await.servers.into_iter().map(|it| (it.name, it.state.into())).collect()
}

/// The gateway's own tools of the server, or else a user's.
fn best_listing(backend: &Backend) -> Option<std::sync::Arc<greenroom_actors::Listing>> {
    let mut listings =
        backend.catalogs().into_iter().filter_map(|it| it.list(Kind::Tools).cloned());
    listings.find(|listing| !listing.placeholder && !listing.entries.is_empty())
}

fn tokens(backend: &Backend) -> usize {
    let (listing, spec) = (best_listing(backend), backend.spec());
    let tools = listing.iter().flat_map(|it| &it.entries);
    let offered = tools.filter(|tool| spec.curation.allows(&tool.key));
    text_tokens(offered.map(|tool| tool.definition.text().len()).sum())
}

/// What is known without a look at the store.
pub fn glance(gateway: &Gateway, backend: &Backend) -> ServerReport {
    let status = backend.status();
    let from_now = |at: Instant| {
        unix_millis() + at.saturating_duration_since(Instant::now()).as_millis() as u64
    };
    ServerReport {
        name: backend.name().to_string(),
        transport: status.transport,
        state: status.state.name(),
        protocol_version: status.hello.map(|hello| hello.version.clone()),
        pid: status.pid,
        runs_on: status.node.map(|node| node.to_string()),
        restarts: status.restarts,
        tools: status.tools,
        tokens: tokens(backend),
        withheld: gateway.live.load().server(backend.name()).and_then(approval::withheld),
        in_flight: status.in_flight,
        instances: status.instances,
        last_error: status.last_error,
        advice: status.advice,
        version: status.history.version,
        previous_version: status.history.previous_version,
        last_exit: status.history.last_exit.map(|exit| Exit { at: exit.at, cause: exit.cause }),
        next_retry: status.next_retry.map(from_now),
        oauth: None,
        sandbox: None,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    /// The server's name.
    pub name: String,
}

pub(super) fn find(gateway: &Gateway, name: &str) -> Result<Backend, AdminError> {
    let backend = gateway.live.load().server(name).map(|server| server.backend.clone());
    backend.ok_or_else(|| AdminError::NoServer(name.into()))
}

#[derive(Serialize, ToSchema)]
pub struct Servers {
    servers: Vec<ServerReport>,
}

pub(super) async fn all(gateway: &'static Gateway) -> Servers {
    let live = gateway.live.load_full();
    Servers { servers: join_all(live.servers.iter().map(|it| report(gateway, &it.backend))).await }
}

/// Every server of one node, by name.
#[utoipa::path(get, path = "/admin/api/servers", params(OnNode), responses((status = OK, body = Servers)))]
pub(super) async fn list(admin: Admin, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Servers).await
}

/// One server, on one node.
#[utoipa::path(get, path = "/admin/api/servers/{name}", params(Named, OnNode), responses((status = OK, body = ServerReport), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn show(
    admin: Admin,
    server: web::Path<Named>,
    on: Query<OnNode>,
) -> Result<HttpResponse, AdminError> {
    admin.read(&on, Ask::Server(server.into_inner().name)).await
}

macro_rules! operation {
    ($(#[$doc:meta])* $name:ident, $action:ident, $path:literal) => {
        $(#[$doc])*
        #[utoipa::path(post, path = $path, params(Named, OnNode), responses(
            (status = OK, body = Acted<ServerReport>, description = "It has taken effect on every node"),
            (status = BAD_GATEWAY, body = Acted<ServerReport>, description = "It failed; see `lastError` and `nodes`"),
            (status = NOT_FOUND, body = Failure),
        ))]
        pub(super) async fn $name(admin: Admin, server: web::Path<Named>, on: Query<OnNode>) -> Result<HttpResponse, AdminError> {
            admin.act(&on, Action::$action(server.into_inner().name)).await
        }
    };
}

operation!(
    /// Starts a server that is idle, stopped, failed or in backoff.
    start, Start, "/admin/api/servers/{name}/start"
);
operation!(
    /// Lets a server finish its calls, and stops it until it is started again.
    stop, Stop, "/admin/api/servers/{name}/stop"
);
operation!(
    /// Replaces a server without failing a call.
    restart, Restart, "/admin/api/servers/{name}/restart"
);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Since {
    /// Only lines whose `seq` is higher.
    after: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Log {
    /// Oldest first. Each has `seq`, `at`, `source` (`stderr`, `stdout`, `log` or `gateway`) and `text`.
    #[schema(value_type = Vec<Object>)]
    pub lines: Vec<Line>,
}

/// A server's recent stderr and lifecycle events, with its secrets masked.
#[utoipa::path(get, path = "/admin/api/servers/{name}/logs", params(Named, Since, OnNode), responses((status = OK, body = Log), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn logs(
    admin: Admin,
    server: web::Path<Named>,
    since: Query<Since>,
    on: Query<OnNode>,
) -> Result<HttpResponse, AdminError> {
    let (server, after) = (server.into_inner().name, since.after.unwrap_or_default());
    admin.read(&on, Ask::Logs { server, after }).await
}

#[derive(Serialize, ToSchema)]
pub struct Tools {
    /// As the server defines them, whatever the rules.
    #[schema(value_type = Vec<Object>)]
    tools: Vec<greenroom_protocol::Json>,
}

/// The tools in a server's catalog, or in a user's if the gateway has none. It is not woken.
#[utoipa::path(get, path = "/admin/api/servers/{name}/tools", params(Named), responses((status = OK, body = Tools), (status = NOT_FOUND, body = Failure)))]
pub(super) async fn tools(
    admin: Admin,
    server: web::Path<Named>,
) -> Result<Json<Tools>, AdminError> {
    let listing = best_listing(&find(admin.gateway, &server.name)?);
    Ok(Json(Tools {
        tools: listing
            .iter()
            .flat_map(|it| &it.entries)
            .map(|entry| entry.definition.clone())
            .collect(),
    }))
}

/// Calls a tool, under the admin's own rules and limits.
#[utoipa::path(post, path = "/admin/api/servers/{name}/call", params(Named),
    request_body(content = Object, description = "`name`, as the server has it, and `arguments`"),
    responses((status = OK, body = Object, description = "The JSON-RPC reply")))]
pub(super) async fn call(
    admin: Admin,
    request: HttpRequest,
    server: web::Path<Named>,
    body: web::Payload,
) -> Result<HttpResponse, AdminError> {
    let limit = find(admin.gateway, &server.name)?.spec().sizes.request;
    let body = crate::web::read_body(admin.gateway, request.headers(), body, limit).await;
    let body = body.map_err(|error| AdminError::Invalid(error.to_string()))?;
    let params = body.try_into().ok().and_then(|text| Object::parse(&text).ok());
    let params = params.ok_or_else(|| {
        AdminError::Invalid(format!("the body must be a JSON object of at most {limit} bytes"))
    })?;
    Ok(mcp::try_tool(&request, admin.pass, &server.name, params).await)
}
