//! Measures the cost of ten times the servers, the tools, the users and the sessions, each against one base.
//!
//! Every case gets the same number of different calls, spread evenly over its sessions and so over its
//! users, and over its servers and their tools.

use std::time::Instant;

use awc::http::Method;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tempfile::TempDir;

use crate::support::client::{self, Client, Request};
use crate::support::comparison::{Candidate, Comparison, Upstream};
use crate::support::gateway::{self, Gateway};
use crate::support::mock::{self, Mock};
use crate::support::target::{Target, median};
use crate::{Options, Result};

const MAX_CPU_RATIO: f64 = 1.1;
const MAX_GROWTH: f64 = 10.0;

const BASE: Size = Size { name: "base", servers: 10, tools: 50, users: 100, sessions: 1_000 };
const SIZES: [Size; 5] = [
    BASE,
    Size { name: "ten times the servers", servers: 10 * BASE.servers, ..BASE },
    Size { name: "ten times the tools", tools: 10 * BASE.tools, ..BASE },
    Size { name: "ten times the users", users: 10 * BASE.users, ..BASE },
    Size { name: "ten times the sessions", sessions: 10 * BASE.sessions, ..BASE },
];
const CALLS: usize = 10 * BASE.sessions;

#[derive(Clone, Copy)]
struct Size {
    name: &'static str,
    servers: usize,
    /// Each server has this many tools.
    tools: usize,
    users: usize,
    sessions: usize,
}

struct Case {
    size: Size,
    folder: TempDir,
}

impl Case {
    fn new(size: Size) -> Result<Self> {
        let (folder, mock) = (tempfile::tempdir()?, Mock::new(size.tools, mock::ANSWER));
        let entry = json!({"url": format!("http://{}/mcp", mock.serve_http()?)});
        gateway::configure_users(folder.path(), gateway::copies(&entry, size.servers), size.users)?;
        Ok(Self { size, folder })
    }

    /// Gives the milliseconds from launch to the first full list too.
    async fn launch(&self) -> Result<(Gateway, f64)> {
        let (http, launched) = (client::http(), Instant::now());
        let gateway = Gateway::launch(self.folder.path())?;
        let list = gateway.list_tools(&http).await?;
        let milliseconds = launched.elapsed().as_secs_f64() * 1e3;
        list.expect_tools(self.size.servers * self.size.tools)?;
        Ok((gateway, milliseconds))
    }

    /// Opens the sessions.
    async fn calls(&self, gateway: &Gateway, options: &Options) -> Result<Vec<Request>> {
        let Size { servers, tools, users, sessions, .. } = self.size;
        let (http, url) = (client::http(), gateway.url());
        let open = async |session: usize| -> Result<_> {
            let key = gateway::key_of(session % users);
            Ok((Client::legacy_as(&http, &url, &key).await?, key))
        };
        let opening = stream::iter(0..sessions).map(open).buffered(options.connections as usize);
        let clients: Vec<_> = opening.try_collect().await?;

        let name = |call| format!("server{}_tool{}", call % servers, call / servers % tools);
        let mut names: Vec<_> = (0..CALLS).map(name).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut names);
        let call = |(name, (client, key)): (&String, &(Client, String))| {
            client.request(&url, 1, "tools/call", client::call_of(name)).with_key(key)
        };
        Ok(names.iter().zip(clients.iter().cycle()).map(call).collect())
    }

    /// Fails unless every user has made calls, and every server has had some.
    async fn expect_spread(&self, gateway: &Gateway) -> Result<()> {
        let Size { name, servers, users, sessions, .. } = self.size;
        let usage = gateway.admin(Method::GET, "usage").await?;
        let busier_than = |kind: &str, requests: usize| {
            let all = usage[kind].as_object().into_iter().flat_map(|all| all.values());
            all.filter(|it| it["requestsToday"].as_u64() > Some(requests as u64)).count()
        };
        if busier_than("users", sessions / users) < users || busier_than("servers", 0) < servers {
            return Err(format!("{name}: the load missed some users or servers").into());
        }
        Ok(())
    }
}

/// Runs the scale scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let Size { servers, tools, users, sessions, .. } = BASE;
    println!(
        "scale: from {servers} servers of {tools} tools, {users} users and {sessions} sessions"
    );
    let cases = SIZES.into_iter().map(Case::new).collect::<Result<Vec<_>>>()?;
    let mut gateways = Vec::new();
    for case in &cases {
        gateways.push(case.launch().await?.0);
    }
    let mut candidates = Vec::new();
    for (case, gateway) in cases.iter().zip(&gateways) {
        let calls = case.calls(gateway, options).await?;
        let mut candidate = Candidate::new(case.size.name, &gateway.process, calls[0].clone());
        candidate.requests = calls;
        // Probes and refreshes grow with the servers, and are part of the cost.
        candidates.push(candidate.making(Upstream::OneCallAndMore));
    }
    // The margin is small, so the median has to be steadier than elsewhere.
    Comparison { rounds: 2 * options.rounds, ..Comparison::new(options) }
        .run(&mut candidates)
        .await?;

    if candidates.iter().zip(SIZES).any(|(it, size)| it.replies() < size.sessions as u64) {
        return Err("the turns were too short to reach every session: raise --seconds".into());
    }

    let (base, mut targets) = (&candidates[0], Vec::new());
    for grown in &candidates[1..] {
        let (name, memory) = (format!("memory, {}", grown.name), grown.megabytes());
        targets.push(grown.cpu_target(base, MAX_CPU_RATIO));
        targets.push(Target::at_most(name, memory / base.megabytes(), MAX_GROWTH, "x"));
    }
    for (case, gateway) in cases.iter().zip(gateways) {
        case.expect_spread(&gateway).await?;
    }
    targets.extend(starts(&cases, options).await?);
    Ok(targets)
}

/// Times the gateway's start on the data directories that the load has left.
async fn starts(cases: &[Case], options: &Options) -> Result<Vec<Target>> {
    let mut milliseconds = vec![Vec::new(); cases.len()];
    for _ in 0..options.rounds {
        for (case, milliseconds) in cases.iter().zip(&mut milliseconds) {
            milliseconds.push(case.launch().await?.1);
        }
    }
    let milliseconds: Vec<f64> = milliseconds.into_iter().map(median).collect();
    println!("from launch to the first full tools/list, in the order above: {milliseconds:.0?} ms");
    let target = |(case, own): (&Case, &f64)| {
        let name = format!("start time, {}", case.size.name);
        Target::at_most(name, own / milliseconds[0], MAX_GROWTH, "x")
    };
    Ok(cases.iter().zip(&milliseconds).skip(1).map(target).collect())
}
