//! Selects a node of a cluster, and prints what the admin API says about the nodes.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use clap::Args;
use greenroom_api::{ClusterReport, NodeResult, NodeSummary, ServerReport, is_down};
use greenroom_protocol::uri;
use serde_json::Value;

use super::output::{self, Cell, Severity, TextTable};
use super::reports::ago;

/// A loss of Redis's data is reported for this long. By then the daily limits have begun anew
/// anyway.
const STATE_LOSS_WARNING_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// The argument that limits a command to one node.
#[derive(Args)]
pub struct NodeArg {
    /// Only this node of a cluster: its id, or the HOST:PORT that its id begins with
    #[arg(long, value_name = "ID")]
    pub node: Option<String>,
}

impl NodeArg {
    /// Returns the route with the node, if one was chosen, in its query.
    pub fn add_to(&self, route: &str) -> String {
        let separator = if route.contains('?') { '&' } else { '?' };
        let query =
            self.node.as_ref().map(|node| format!("{separator}node={}", uri::segment(node)));
        format!("{route}{}", query.unwrap_or_default())
    }
}

/// Returns the warnings about the cluster, and about each node but the one that is `shown` in full.
/// With a `server`, other servers that are down are left out.
pub fn warnings(
    cluster: &ClusterReport,
    shown: Option<&str>,
    server: Option<&str>,
    reports: &[ServerReport],
) -> Vec<String> {
    let outage = cluster.outage.iter();
    let mut warnings: Vec<_> = outage
        .map(|cause| format!("Redis is unavailable, so only this node was reached: {cause}"))
        .chain(cluster.configs_differ.then(|| "the nodes' configs differ".into()))
        .collect();
    let is_old = |at: u64| {
        output::from_millis(at).elapsed().is_ok_and(|age| age > STATE_LOSS_WARNING_PERIOD)
    };
    warnings.extend(cluster.state_lost_at.filter(|at| !is_old(*at)).map(|at| {
        format!("Redis lost its data {}; it needs persistence and `noeviction`", ago(at))
    }));
    for node in cluster.nodes.iter().filter(|node| Some(node.id.as_str()) != shown) {
        let id = &node.id;
        warnings.extend((!node.reachable).then(|| format!("the node {id} does not answer")));
        let rejected = node.reload_error.iter();
        warnings.extend(rejected.map(|error| format!("{id} rejected a reload: {error}")));
        let down = node.servers.iter().filter(|(name, state)| {
            let report = reports.iter().find(|report| report.name == **name);
            report.map_or(is_down(state), |report| report.is_down_when(state))
                && server.is_none_or(|server| server == *name)
        });
        warnings.extend(down.map(|(name, _)| format!("{name} is down on {id}")));
    }
    warnings
}

/// Prints a table of the nodes.
pub fn print_overview(cluster: &ClusterReport) -> io::Result<()> {
    output::print("")?;
    let titles = ["node", "state", "version", "config", "servers", "holds"];
    TextTable::new(&titles, cluster.nodes.iter().map(row)).print()
}

fn row(node: &NodeSummary) -> Vec<Cell> {
    let (state, severity) = match (node.reachable, node.draining) {
        (false, _) => ("unreachable", Severity::Error),
        (true, true) => ("draining", Severity::Warning),
        (true, false) => ("up", Severity::Ok),
    };
    let mut counts = BTreeMap::<_, usize>::new();
    node.servers.values().for_each(|state| *counts.entry(state).or_default() += 1);
    let counts: Vec<_> = counts.iter().map(|(state, n)| format!("{n} {state}")).collect();
    let list = |all: &[String]| Cell::optional((!all.is_empty()).then_some(&all.join(", ")));
    vec![
        Cell::text(&node.id),
        Cell::text(state).colored(severity),
        Cell::optional(node.version.as_deref()),
        Cell::optional(node.config_hash.as_deref()),
        list(&counts),
        list(&node.holds),
    ]
}

/// Prints a table of how an action went on each node. A single gateway gives no such results.
pub fn print_results(results: &[NodeResult]) -> io::Result<()> {
    if results.is_empty() {
        return Ok(());
    }
    let columns = if results.iter().any(|it| it.reply.contains_key("state")) { 4 } else { 2 };
    let rows = results.iter().map(|NodeResult { id, ok, outcome, reply }| {
        let cells = [
            Cell::text(id),
            Cell::text(outcome).colored(if *ok { Severity::Ok } else { Severity::Error }),
            Cell::optional(reply.get("state").and_then(Value::as_str)),
            Cell::number(reply.get("pid").and_then(Value::as_u64)),
        ];
        cells.into_iter().take(columns).collect()
    });
    output::print("")?;
    TextTable::new(&["node", "outcome", "state", "pid"][..columns], rows).print()
}
