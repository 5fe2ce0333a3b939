//! What Redis adds to a call, and what idle nodes cost. The capacity model rests on these figures.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::client::{self, Client};
use crate::support::gateway::{Gateway, KEY, call_params};
use crate::support::redis::Redis;
use crate::support::target::{Target, median};
use crate::support::{mock, wrk};
use crate::{Options, Result};

const IDLE_NODES: [usize; 3] = [3, 10, 30];

/// A way for a call to take. It enters at the first of its nodes.
struct Road<'a> {
    name: &'static str,
    nodes: Vec<&'a Gateway>,
    /// The index of the road that it is compared with.
    baseline: usize,
    turns: Vec<Turn>,
}

struct Turn {
    load: wrk::Load,
    node_micros: f64,
    redis_micros: f64,
}

pub async fn run(options: &Options) -> Result<Vec<Target>> {
    calls(options).await?;
    idle_nodes(options).await?;
    Ok(Vec::new())
}

/// `cluster` is a Redis and a prefix on it. With `limited`, the user and the group both have a limit.
fn launch(
    parent: &Path,
    servers: &Value,
    cluster: Option<(&Redis, &str)>,
    limited: bool,
) -> Result<Gateway> {
    let limits = if limited { json!({"requestsPerMinute": 1_000_000_000}) } else { json!({}) };
    let mut config = json!({
        "listen": "127.0.0.1:0",
        "dataDir": "data",
        "mcpServers": servers,
        "groups": {"team": {"limits": limits}},
        "users": [{"name": "alice", "group": "team", "apiKey": KEY, "limits": limits}],
    });
    if let Some((redis, prefix)) = cluster {
        config["redis"] = json!({"url": redis.url, "prefix": prefix});
        config["secretKey"] = json!(KEY);
    }
    let folder = tempfile::tempdir_in(parent)?.keep();
    fs::write(folder.join("config.json"), config.to_string())?;
    Gateway::launch(&folder)
}

fn cpu_micros<'a>(nodes: impl IntoIterator<Item = &'a Gateway>) -> Result<f64> {
    nodes.into_iter().map(|node| node.process.own_cpu_micros()).sum()
}

async fn calls(options: &Options) -> Result<()> {
    let &Options { rounds, seconds, connections, .. } = options;
    println!("cluster: tools/call");
    println!("{connections} connections, median of {rounds} rounds of {seconds} s");
    let folder = tempfile::tempdir()?;
    let redis = Redis::start(folder.path()).await?;
    let http = json!({"mock": {"url": format!("http://{}/mcp", mock::serve_http()?)}});
    let starts = folder.path().join("starts");
    fs::write(&starts, "")?;
    let (command, args) = (std::env::current_exe()?, json!(["--stdio-mock", starts]));
    let singleton = json!({"mock": {"command": command, "args": args, "singleton": true}});
    let ready = async |servers, prefix: Option<&str>, limited| -> Result<Gateway> {
        let node = launch(folder.path(), servers, prefix.map(|it| (&redis, it)), limited)?;
        node.list_tools(&client::http()).await?.expect_tools(mock::TOOLS)?;
        Ok(node)
    };
    let alone = ready(&http, None, true).await?;
    let limited = ready(&http, Some("limited"), true).await?;
    let unlimited = ready(&http, Some("unlimited"), false).await?;
    // The first to start runs the singleton.
    let owner = ready(&singleton, Some("singleton"), false).await?;
    let other = ready(&singleton, Some("singleton"), false).await?;
    let mut roads = [
        ("limited, no Redis", vec![&alone], 0),
        ("limited, Redis", vec![&limited], 0),
        ("unlimited, Redis", vec![&unlimited], 0),
        ("singleton, on this node", vec![&owner], 3),
        ("singleton, on another", vec![&other, &owner], 3),
    ]
    .map(|(name, nodes, baseline)| Road { name, nodes, baseline, turns: Vec::new() });

    for road in &roads {
        road.turn(&redis, connections, 1).await?;
    }
    for _ in 0..rounds {
        for road in &mut roads {
            road.turns.push(road.turn(&redis, connections, seconds).await?);
        }
    }
    if fs::read_to_string(starts)?.lines().count() != 1 {
        return Err("the singleton was started more than once".into());
    }
    println!("{:<24} requests/s   p50 ms   p99 ms  nodes µs  Redis µs  CPU ratio", "");
    roads.iter().for_each(|road| road.print_row(&roads[road.baseline]));
    Ok(())
}

impl Road<'_> {
    async fn turn(&self, redis: &Redis, connections: u32, seconds: u32) -> Result<Turn> {
        let spent = || -> Result<_> {
            Ok((cpu_micros(self.nodes.iter().copied())?, redis.process.own_cpu_micros()?))
        };
        let request = Client::Bare.request(&self.nodes[0].url(), 1, "tools/call", call_params());
        let before = spent()?;
        let load = wrk::run(&request, mock::ANSWER, connections, seconds).await?;
        let (after, replies) = (spent()?, load.replies as f64);
        let (node_micros, redis_micros) = (after.0 - before.0, after.1 - before.1);
        Ok(Turn { load, node_micros: node_micros / replies, redis_micros: redis_micros / replies })
    }

    /// The ratio is of the nodes' and Redis's CPU together, between turns of one round.
    fn print_row(&self, baseline: &Self) {
        let typical = |figure: fn(&Turn) -> f64| median(self.turns.iter().map(figure));
        let total = |turn: &Turn| turn.node_micros + turn.redis_micros;
        let rounds = self.turns.iter().zip(&baseline.turns);
        println!(
            "{:<24}{:>11.0}{:>9.2}{:>9.2}{:>10.1}{:>10.1}{:>11.2}",
            self.name,
            typical(|turn| turn.load.replies as f64 / turn.load.seconds),
            typical(|turn| turn.load.p50_ms),
            typical(|turn| turn.load.p99_ms),
            typical(|turn| turn.node_micros),
            typical(|turn| turn.redis_micros),
            median(rounds.map(|(own, other)| total(own) / total(other))),
        );
    }
}

async fn idle_nodes(options: &Options) -> Result<()> {
    println!("\ncluster: CPU µs per second while idle, over {} s", options.seconds);
    println!("nodes  each node     Redis");
    let folder = tempfile::tempdir()?;
    let redis = Redis::start(folder.path()).await?;
    let mut nodes = Vec::new();
    for count in IDLE_NODES {
        while nodes.len() < count {
            nodes.push(launch(folder.path(), &json!({}), Some((&redis, "idle")), true)?);
        }
        // Each node that joins has all the others call the roll.
        sleep(Duration::from_secs(1)).await;
        let (before, began) =
            ((cpu_micros(&nodes)?, redis.process.own_cpu_micros()?), Instant::now());
        sleep(Duration::from_secs(options.seconds.into())).await;
        let seconds = began.elapsed().as_secs_f64();
        let each = (cpu_micros(&nodes)? - before.0) / seconds / count as f64;
        let shared = (redis.process.own_cpu_micros()? - before.1) / seconds;
        println!("{count:>5}{each:>11.0}{shared:>10.0}");
    }
    Ok(())
}
