//! Implements `greenroom status`, which shows which server or provider is in trouble, why, and what
//! to do.

use std::collections::BTreeMap;
use std::io;
use std::time::SystemTime;

use clap::Args;
use greenroom_api::{
    ClusterReport, NodeStatus, ProviderProblem, ProviderReport, ServerList, ServerReport,
};
use greenroom_protocol::Object;

use super::api::{ApiArgs, decode, server_route};
use super::capacity;
use super::connection::Routes;
use super::failure::{Exit, Outcome};
use super::nodes::{self, NodeArg};
use super::output::{self, Cell, Severity, TextTable};
use super::reports::{self, ago};

/// The arguments of `greenroom status`.
#[derive(Args)]
pub struct StatusArgs {
    /// Show only this server
    name: Option<String>,
    /// Exit with 1 if a server is down on any node, a provider is not healthy or the gateway has a warning
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    api: ApiArgs,
}

/// Prints the state of the gateway, its nodes, its servers and its providers.
pub async fn run(mut args: StatusArgs) -> Outcome {
    let api = args.api.open(Routes::Admin)?;
    let about = api.get(&args.node.add_to("status")).await?;
    let gateway: NodeStatus = decode(&about)?;
    let overview = match gateway.node {
        Some(_) if args.node.node.is_none() => Some(api.get("cluster").await?),
        _ => None,
    };
    let cluster: Option<ClusterReport> = overview.as_ref().map(decode).transpose()?;
    // A balancer sends each request elsewhere, and only in an outage can that not be undone.
    if cluster.as_ref().is_some_and(|cluster| cluster.outage.is_none()) {
        args.node.node.clone_from(&gateway.node);
    }
    let (reply, servers, providers) = match &args.name {
        Some(name) => {
            let reply = api.get(&args.node.add_to(&server_route(name))).await?;
            (reply.clone(), vec![decode(&reply)?], Vec::new())
        }
        None => {
            let reply = api.get(&args.node.add_to("servers")).await?;
            let ServerList { servers } = decode(&reply)?;
            let listed = api.get(&args.node.add_to("providers")).await?.at(&["providers"]);
            let listed = listed.ok_or("the gateway's reply has no `providers`")?;
            let providers: Vec<ProviderReport> = decode(&listed)?;
            let mut all: Object = reply.object().unwrap_or_default();
            if let Some(overview) = overview {
                all = all.with("cluster", overview);
            }
            (all.with("providers", listed).with("gateway", about).to_json(), servers, providers)
        }
    };
    let mut warnings = warnings(&gateway);
    if let Some(cluster) = &cluster {
        let (shown, server) = (gateway.node.as_deref(), args.name.as_deref());
        warnings.extend(nodes::warnings(cluster, shown, server, &servers));
    }
    if args.api.json {
        output::json(&reply)?;
    } else {
        print(&gateway, &warnings, cluster.as_ref(), &servers)?;
        print_sandboxes(&servers, args.name.is_some())?;
        print_providers(&providers)?;
        if args.name.is_none() {
            capacity::print(&gateway.capacity)?;
        }
    }
    let down = servers.iter().filter(|server| server.is_down());
    let down = down.map(|server| format!("{} is down", server.name));
    let failing = providers.iter().filter(|provider| !provider.is_healthy());
    let failing =
        failing.map(|provider| format!("the provider {} is {}", provider.name, provider.state));
    let problems: Vec<_> = down.chain(failing).chain(warnings).collect();
    if args.check && !problems.is_empty() {
        return Err(Exit::Failed.because(problems.join("; ")).into());
    }
    Ok(())
}

fn warnings(gateway: &NodeStatus) -> Vec<String> {
    let rejected = gateway.reload.as_ref().and_then(|reload| {
        let (when, error) = (ago(reload.at), reload.error.as_ref()?);
        Some(format!("a reload was rejected {when}, so the earlier config still applies: {error}"))
    });
    let store = gateway.store_error.as_ref();
    let store = store.map(|error| format!("the data directory cannot be written: {error}"));
    let draining = gateway.draining.then(|| "the gateway is shutting down".into());
    [rejected, store, draining].into_iter().flatten().collect()
}

fn print(
    gateway: &NodeStatus,
    warnings: &[String],
    cluster: Option<&ClusterReport>,
    servers: &[ServerReport],
) -> io::Result<()> {
    let up = output::format_interval(output::from_millis(gateway.started_at), SystemTime::now());
    output::print(&format!("Greenroom {} at {}, up {up}", gateway.version, gateway.url))?;
    warnings.iter().try_for_each(|warning| output::print(&format!("warning: {warning}")))?;
    cluster.map_or(Ok(()), nodes::print_overview)?;
    if servers.is_empty() {
        return output::print("\nThe config has no servers.");
    }
    output::print(&gateway.node.as_ref().map(|node| format!("\nOn {node}:")).unwrap_or_default())?;
    let titles = [
        "server",
        "state",
        "type",
        "protocol",
        "version",
        "tools",
        "in flight",
        "restarts",
        "pid",
        "sandbox",
    ];
    TextTable::new(&titles, servers.iter().map(row)).print()?;
    for server in servers {
        let fields: Vec<_> = reports::login(server)
            .into_iter()
            .chain(reports::withheld(server))
            .chain(reports::problems(server))
            .collect();
        output::print_section(&server.name, &fields)?;
    }
    Ok(())
}

/// Prints each sandbox warning once, since most hold for every server. With `in_detail` it also
/// prints each sandbox's settings.
fn print_sandboxes(servers: &[ServerReport], in_detail: bool) -> io::Result<()> {
    let mut affected = BTreeMap::<&str, Vec<&str>>::new();
    for server in servers {
        if in_detail {
            output::print_section(
                &format!("{}'s sandbox", server.name),
                &reports::sandbox_details(server),
            )?;
        }
        for warning in reports::sandbox_warnings(server) {
            affected.entry(warning).or_default().push(&server.name);
        }
    }
    affected.into_iter().try_for_each(|(warning, names)| {
        output::print_section(&names.join(", "), &[("sandbox", warning.into())])
    })
}

fn print_providers(providers: &[ProviderReport]) -> io::Result<()> {
    if providers.is_empty() {
        return Ok(());
    }
    let rows = providers.iter().map(|provider| {
        let severity = match (provider.is_healthy(), provider.is_failing()) {
            (true, _) => Severity::Ok,
            (false, false) => Severity::Warning,
            (false, true) => Severity::Error,
        };
        vec![
            Cell::text(&provider.name),
            Cell::text(&provider.state).colored(severity),
            Cell::text(&provider.r#type),
            Cell::number(Some(provider.models.len())),
            Cell::number(Some(provider.failures)),
        ]
    });
    output::print("")?;
    TextTable::new(&["provider", "state", "type", "models", "failures in a row"], rows).print()?;
    for provider in providers {
        let last_error = provider.last_error.clone().map(|error| ("last error", error));
        let lines: Vec<_> =
            last_error.into_iter().chain(provider.problems.iter().map(problem_line)).collect();
        output::print_section(&provider.name, &lines)?;
    }
    Ok(())
}

fn problem_line(problem: &ProviderProblem) -> (&str, String) {
    let key = problem.key.map(|key| format!("key {key}"));
    let subject = key.into_iter().chain(problem.model.clone()).collect::<Vec<_>>().join(" with ");
    let rest = problem.rest_seconds.map(|seconds| format!(", for {seconds} s more"));
    (&problem.state, format!("{subject}{}: {}", rest.unwrap_or_default(), problem.last_error))
}

fn row(server: &ServerReport) -> Vec<Cell> {
    vec![
        Cell::text(&server.name),
        reports::state_cell(server),
        Cell::text(&server.transport),
        Cell::optional(server.protocol_version.as_deref()),
        Cell::optional(reports::versions(server).as_deref()),
        Cell::number(Some(server.tools)),
        Cell::number(Some(server.in_flight)),
        Cell::number(Some(server.restarts)),
        Cell::number(server.pid),
        reports::sandbox_cell(server),
    ]
}
