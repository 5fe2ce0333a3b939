//! Reports on this node's MCP servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use greenroom_actors::{Backend, Listing, Source};
use greenroom_api::{LastExit, LogLine, OAuthReport, ServerList, ServerLog, ServerReport};
use greenroom_llm_format::meter::text_tokens;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::spec::OAuthMode;
use greenroom_util::clock::unix_millis;

use super::sandbox;
use crate::service::AdminService;

/// Returns the full report of a server, including what must be read from the store.
pub async fn report(service: &AdminService, backend: &Backend) -> ServerReport {
    let (mut report, spec) = (brief_report(service, backend), backend.spec());
    report.sandbox = sandbox::report(backend).await;
    if spec.approval
        && let Some(server) = service.dependencies.mcp.server(&spec.name)
    {
        // A first catalog is not withheld, but about to be pinned.
        service.dependencies.mcp.wait_for_approvals(&server).await;
        report.withheld = server.withheld();
    }
    let Some(mode) = spec.oauth.as_ref().map(|oauth| oauth.mode) else { return report };
    let logins = service.dependencies.oauth.logins(&spec).await.ok();
    let count = logins.as_ref().map(Vec::len);
    let shared = logins.into_iter().flatten().find(|login| login.owner.is_none());
    let shared = shared.filter(|_| mode == OAuthMode::Shared);
    report.oauth = Some(OAuthReport { mode: mode_name(mode).into(), logins: count, shared });
    // Instances come and go with their users' calls, and so do not say whether anybody has a login.
    if let (OAuthMode::User, "idle" | "unauthorized", Some(count)) = (mode, &*report.state, count) {
        report.state = if count == 0 { "unauthorized" } else { "idle" }.into();
        (report.last_error, report.advice) = (None, None);
    }
    if report.state == "unauthorized" && mode != OAuthMode::ClientCredentials {
        let who = if mode == OAuthMode::User { "each user" } else { "an admin" };
        let name = shlex::try_quote(&spec.name).unwrap_or("NAME".into());
        report.advice = Some(format!("{who} logs in with `greenroom login {name}`"));
    }
    report
}

/// Returns the state of each server, as its full report gives it.
pub async fn states(service: &AdminService) -> BTreeMap<String, String> {
    all(service).await.servers.into_iter().map(|it| (it.name, it.state)).collect()
}

/// Returns the tools that the server has listed to the gateway itself, or else to one of its users.
pub fn tool_listing(backend: &Backend) -> Option<Arc<Listing>> {
    let mut listings =
        backend.catalogs().into_iter().filter_map(|it| it.list(Kind::Tools).cloned());
    listings.find(|listing| !listing.placeholder && !listing.entries.is_empty())
}

/// Estimates how many tokens the tools that the config offers add to a prompt.
fn tokens(backend: &Backend) -> usize {
    let (listing, spec) = (tool_listing(backend), backend.spec());
    let tools = listing.iter().flat_map(|it| &it.entries);
    let offered = tools.filter(|tool| spec.curation.allows(&tool.key));
    text_tokens(offered.map(|tool| tool.definition.text().len()).sum())
}

/// Returns the part of a server's report that is in memory, which leaves out its logins and its
/// sandbox.
pub fn brief_report(service: &AdminService, backend: &Backend) -> ServerReport {
    let status = backend.status();
    let from_now = |at: Instant| {
        unix_millis() + at.saturating_duration_since(Instant::now()).as_millis() as u64
    };
    ServerReport {
        name: backend.name().to_string(),
        transport: status.transport.into(),
        state: status.state.name().into(),
        protocol_version: status.server_info.map(|hello| hello.version.clone()),
        pid: status.pid,
        runs_on: status.node.map(|node| node.to_string()),
        restarts: status.restarts,
        tools: status.tools,
        tokens: tokens(backend),
        withheld: service.dependencies.mcp.server(backend.name()).and_then(|it| it.withheld()),
        in_flight: status.in_flight,
        instances: status.instances,
        last_error: status.last_error,
        advice: status.advice,
        version: status.history.version,
        previous_version: status.history.previous_version,
        last_exit: status.history.last_exit.map(|exit| LastExit { at: exit.at, cause: exit.cause }),
        next_retry: status.next_retry.map(from_now),
        oauth: None,
        sandbox: None,
    }
}

/// Returns the full report of every server.
pub async fn all(service: &AdminService) -> ServerList {
    let servers = service.dependencies.mcp.servers();
    ServerList { servers: join_all(servers.iter().map(|it| report(service, &it.backend))).await }
}

/// Returns the lines of a server's log whose number is higher than `after`.
pub fn log(backend: &Backend, after: u64) -> ServerLog {
    let lines = backend.log_lines(after).into_iter().map(|line| {
        let source = match line.source {
            Source::Stderr => "stderr",
            Source::Stdout => "stdout",
            Source::Log => "log",
            Source::Gateway => "gateway",
        };
        LogLine { seq: line.seq, at: line.at, source: source.into(), text: line.text }
    });
    ServerLog { lines: lines.collect(), node: None }
}

fn mode_name(mode: OAuthMode) -> &'static str {
    match mode {
        OAuthMode::Shared => "shared",
        OAuthMode::User => "user",
        OAuthMode::ClientCredentials => "clientCredentials",
    }
}
