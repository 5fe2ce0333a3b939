//! The nodes of a cluster: choosing one, and how a person reads what they say.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use clap::Args;
use greenroom_protocol::uri;
use serde::Deserialize;

use super::output::{self, Cell, Mood, Table};
use super::reports::{ServerReport, ago, is_down};

/// By then the daily limits have begun anew anyway.
const LOSS_MATTERS: Duration = Duration::from_secs(24 * 3600);

#[derive(Args)]
pub struct NodeArg {
    /// Only this node of a cluster: its id, or the HOST:PORT that its id begins with
    #[arg(long, value_name = "ID")]
    pub node: Option<String>,
}

impl NodeArg {
    /// The route, for that node.
    pub fn on(&self, route: &str) -> String {
        let joint = if route.contains('?') { '&' } else { '?' };
        let query = self.node.as_ref().map(|node| format!("{joint}node={}", uri::segment(node)));
        format!("{route}{}", query.unwrap_or_default())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReport {
    nodes: Vec<NodeReport>,
    configs_differ: bool,
    pub outage: Option<String>,
    state_lost_at: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeReport {
    id: String,
    reachable: bool,
    version: Option<String>,
    config_hash: Option<String>,
    servers: BTreeMap<String, String>,
    holds: Vec<String>,
    draining: bool,
    reload_error: Option<String>,
}

impl ClusterReport {
    /// Of the cluster, and of each node but the one that is `shown` in full.
    pub fn warnings(
        &self,
        shown: Option<&str>,
        server: Option<&str>,
        reports: &[ServerReport],
    ) -> Vec<String> {
        let outage = self.outage.iter();
        let mut warnings: Vec<_> = outage
            .map(|cause| format!("Redis is unavailable, so only this node was reached: {cause}"))
            .chain(self.configs_differ.then(|| "the nodes' configs differ".into()))
            .collect();
        let is_old = |at: u64| output::moment(at).elapsed().is_ok_and(|age| age > LOSS_MATTERS);
        warnings.extend(self.state_lost_at.filter(|at| !is_old(*at)).map(|at| {
            format!("Redis lost its data {}; it needs persistence and `noeviction`", ago(at))
        }));
        for node in self.nodes.iter().filter(|node| Some(node.id.as_str()) != shown) {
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

    pub fn print(&self) -> io::Result<()> {
        output::say("")?;
        let titles = ["node", "state", "version", "config", "servers", "holds"];
        Table::new(&titles, self.nodes.iter().map(NodeReport::row)).print()
    }
}

impl NodeReport {
    fn row(&self) -> Vec<Cell> {
        let (state, mood) = match (self.reachable, self.draining) {
            (false, _) => ("unreachable", Mood::Bad),
            (true, true) => ("draining", Mood::Doubtful),
            (true, false) => ("up", Mood::Good),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        self.servers.values().for_each(|state| *counts.entry(state).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(state, n)| format!("{n} {state}")).collect();
        let list = |all: &[String]| Cell::maybe((!all.is_empty()).then_some(&all.join(", ")));
        vec![
            Cell::text(&self.id),
            Cell::text(state).colored(mood),
            Cell::maybe(self.version.as_deref()),
            Cell::maybe(self.config_hash.as_deref()),
            list(&counts),
            list(&self.holds),
        ]
    }
}

/// What a cluster adds to the reply to an action.
#[derive(Deserialize)]
pub struct Round {
    #[serde(default)]
    nodes: Vec<Turn>,
    pub error: Option<String>,
}

#[derive(Deserialize)]
struct Turn {
    id: String,
    ok: bool,
    outcome: String,
    state: Option<String>,
    pid: Option<u32>,
}

impl Round {
    pub fn print(&self) -> io::Result<()> {
        if self.nodes.is_empty() {
            return Ok(());
        }
        let columns = if self.nodes.iter().any(|turn| turn.state.is_some()) { 4 } else { 2 };
        let rows = self.nodes.iter().map(|turn| {
            let cells = [
                Cell::text(&turn.id),
                Cell::text(&turn.outcome).colored(if turn.ok { Mood::Good } else { Mood::Bad }),
                Cell::maybe(turn.state.as_deref()),
                Cell::number(turn.pid),
            ];
            cells.into_iter().take(columns).collect()
        });
        output::say("")?;
        Table::new(&["node", "outcome", "state", "pid"][..columns], rows).print()
    }
}
