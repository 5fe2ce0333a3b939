//! Measures what Redis adds to a call, and what idle nodes cost. The capacity model rests on these figures.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::client::{self, Client, KEY};
use crate::support::comparison::{Candidate, Comparison, Upstream};
use crate::support::gateway::Gateway;
use crate::support::mock;
use crate::support::process::CpuMeter;
use crate::support::redis::Redis;
use crate::support::target::Target;
use crate::{Options, Result};

const IDLE_NODES: [usize; 3] = [3, 10, 30];
const IDLE: Duration = Duration::from_secs(4);

/// Runs the cluster scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    calls(options).await?;
    idle_nodes().await?;
    Ok(Vec::new())
}

/// Starts a gateway, which joins the Redis and the prefix in `cluster` if that is given. With `limited`,
/// the user and the group both have a limit.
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

async fn calls(options: &Options) -> Result<()> {
    println!("cluster: tools/call");
    let folder = tempfile::tempdir()?;
    let redis = Redis::start(folder.path()).await?;
    let http = json!({"mock": {"url": format!("http://{}/mcp", mock::serve_http()?)}});
    let starts = folder.path().join("starts");
    fs::write(&starts, "")?;
    let mut singleton = json!({"mock": mock::stdio_entry(&starts)?});
    singleton["mock"]["singleton"] = json!(true);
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
    // A call enters at the first of its nodes.
    let mut candidates = [
        ("limited, no Redis", vec![&alone], Upstream::OneCall, 0),
        ("limited, Redis", vec![&limited], Upstream::OneCall, 0),
        ("unlimited, Redis", vec![&unlimited], Upstream::OneCall, 0),
        ("singleton, on this node", vec![&owner], Upstream::NoCall, 3),
        ("singleton, on another", vec![&other, &owner], Upstream::NoCall, 3),
    ]
    .map(|(name, nodes, upstream, baseline)| {
        let mut candidate =
            Candidate::new(name, &nodes[0].process, Client::Bare.call(&nodes[0].base));
        candidate.processes = nodes.iter().map(|node| &node.process).collect();
        (candidate.redis, candidate.baseline) = (Some(&redis.process), baseline);
        candidate.making(upstream)
    });
    Comparison::new(options).run(&mut candidates).await?;
    if fs::read_to_string(starts)?.lines().count() != 1 {
        return Err("the singleton was started more than once".into());
    }
    Ok(())
}

async fn idle_nodes() -> Result<()> {
    println!("\ncluster: CPU µs per second while idle, over {IDLE:?}");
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
        let processes: Vec<_> = nodes.iter().map(|node| &node.process).collect();
        let (of_nodes, of_redis) =
            (CpuMeter::start(&processes)?, CpuMeter::start(&[&redis.process])?);
        let began = Instant::now();
        sleep(IDLE).await;
        let seconds = began.elapsed().as_secs_f64();
        let (each, shared) =
            (of_nodes.micros()? / seconds / count as f64, of_redis.micros()? / seconds);
        println!("{count:>5}{each:>11.0}{shared:>10.0}");
    }
    Ok(())
}
