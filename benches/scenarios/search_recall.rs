//! How often tool search finds the right tool among those of real servers. They are installed under
//! `target/`, get dummy credentials, and are only ever listed.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::client;
use crate::support::gateway::{self, Gateway};
use crate::support::target::Target;
use crate::{Options, Result};

const LEAST_TOOLS: usize = 200;
const MOST_MISSED_PERCENT: f64 = 10.0;
const MOST_LISTED_PERCENT: f64 = 5.0;

#[derive(Deserialize)]
struct Server {
    name: String,
    npm: Option<String>,
    pypi: Option<String>,
    program: String,
    #[serde(default)]
    args: Vec<String>,
    /// The variables that it will not start without.
    #[serde(default)]
    dummies: Vec<String>,
}

fn execute(command: &mut Command) -> Result<()> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(())
}

/// Gives the config's `mcpServers`.
fn install() -> Result<Value> {
    let wanted = include_str!("tool_servers.json");
    let servers: Vec<Server> = serde_json::from_str(wanted)?;
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tool-search");
    if std::fs::read_to_string(home.join("installed")).ok().as_deref() != Some(wanted) {
        let npm = ["install", "--ignore-scripts", "--no-audit", "--save-exact", "--prefix"];
        let packages = servers.iter().flat_map(|it| &it.npm);
        execute(Command::new("npm").args(npm).arg(&home).args(packages))?;
        execute(Command::new("python3").args(["-m", "venv"]).arg(home.join("venv")))?;
        let packages = servers.iter().flat_map(|it| &it.pypi);
        execute(Command::new(home.join("venv/bin/pip")).arg("install").args(packages))?;
        std::fs::write(home.join("installed"), wanted)?;
    }
    let entry = |server: Server| {
        let folder = if server.npm.is_some() { "node_modules/.bin" } else { "venv/bin" };
        let env: Map<_, _> = server.dummies.into_iter().map(|it| (it, "dummy".into())).collect();
        let command = home.join(folder).join(server.program);
        let timeouts = json!({"start": "120s", "list": "120s"});
        (
            server.name,
            json!({"command": command, "args": server.args, "env": env, "timeouts": timeouts}),
        )
    };
    Ok(servers.into_iter().map(entry).collect())
}

fn names(list: &Value) -> Vec<&str> {
    list["tools"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str()).collect()
}

/// Words alone find nothing for nonsense, and a model always finds something.
async fn await_vectors(gateway: &Gateway, http: &awc::Client) -> Result<()> {
    for _ in 0..300 {
        if !names(&gateway.search(http, "zzqx").await?.result()?["structuredContent"]).is_empty() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Err("the embedding model was never used".into())
}

pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let (folder, http) = (tempfile::tempdir()?, client::http());
    let mut config = json!({"mcpServers": install()?});
    if let Some((url, model)) =
        options.embeddings_url.as_ref().zip(options.embeddings_model.as_ref())
    {
        config["providers"] = json!({"own": {"type": "openai", "baseUrl": url, "models": [model]}});
        config["toolSearchModel"] = json!(format!("own/{model}"));
    }
    gateway::write_config(folder.path(), config.clone(), json!({}))?;
    let gateway = Gateway::launch(folder.path())?;
    let patient = awc::Client::builder().timeout(Duration::from_secs(150)).finish();
    let full = gateway.list_tools(&patient).await?;
    let catalog = full.result()?;
    let catalog = names(&catalog);
    let servers = config["mcpServers"].as_object().map_or(0, Map::len);
    println!("search-recall: {} tools of {servers} servers", catalog.len());
    if catalog.len() < LEAST_TOOLS {
        return Err(format!("fewer than {LEAST_TOOLS} tools were listed").into());
    }
    if options.embeddings_url.is_some() {
        await_vectors(&gateway, &http).await?;
    }

    let lines = include_str!("tool_queries.txt").lines().filter(|line| !line.starts_with('#'));
    let half = lines.skip(usize::from(!options.tuning)).step_by(2);
    let (mut asked, mut first, mut among_five, mut answer_bytes) = (0, 0, 0, 0);
    for line in half {
        let (query, right) = line.split_once(" | ").ok_or("a query has no tools")?;
        let right: Vec<&str> = right.split(' ').collect();
        if let Some(absent) = right.iter().find(|tool| !catalog.contains(tool)) {
            return Err(format!("no server lists {absent}").into());
        }
        let result = gateway.search(&http, query).await?.result()?;
        let found = names(&result["structuredContent"]);
        let rank = found.iter().take(5).position(|tool| right.contains(tool));
        asked += 1;
        first += usize::from(rank == Some(0));
        among_five += usize::from(rank.is_some());
        answer_bytes += result["content"][0]["text"].as_str().map_or(0, str::len);
        if options.tuning && rank.is_none() {
            println!("  missed {query:?}: {}", found.join(" "));
        }
    }

    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let (full, short) = (full.body.len(), gateway.list_for_search(&http).await?.body.len());
    let searched = short + answer_bytes / asked;
    println!(
        "{asked} {} queries, model-labelled: recall at 1 is {:.1}%, and at 5 is {:.1}%",
        if options.tuning { "tuning" } else { "held-out" },
        percent(first, asked),
        percent(among_five, asked),
    );
    println!(
        "bytes: {full} in full, {short} with search ({:.1}% saved), {searched} with an average answer too ({:.1}% saved)",
        100.0 - percent(short, full),
        100.0 - percent(searched, full),
    );
    Ok(vec![
        Target::at_most(
            "missed at 5",
            percent(asked - among_five, asked),
            MOST_MISSED_PERCENT,
            "%",
        ),
        Target::at_most("share of the full list", percent(short, full), MOST_LISTED_PERCENT, "%"),
    ])
}
