//! Measures how often tool search finds the right tool among those of real servers. They are installed
//! under `target/`, get dummy credentials, and are only ever listed. A small embedding model runs beside
//! them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::gateway::{self, Gateway};
use crate::support::process::Process;
use crate::support::target::Target;
use crate::support::{client, install};
use crate::{Options, Result};

const MIN_TOOLS: usize = 200;
const MAX_MISSED_PERCENT: f64 = 10.0;
const MAX_LISTED_PERCENT: f64 = 5.0;
const MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// This is what `embeddings.py` imports.
const MODEL_PACKAGES: &str =
    "huggingface-hub==1.33.0 numpy==2.4.6 onnxruntime==1.32.0 tokenizers==0.22.2";

#[derive(Deserialize)]
struct Server {
    name: String,
    npm: Option<String>,
    pypi: Option<String>,
    program: String,
    #[serde(default)]
    args: Vec<String>,
    /// The server does not start without these variables.
    #[serde(default)]
    dummies: Vec<String>,
}

/// Gives its URL too, once it has loaded the model.
fn serve_model() -> Result<(Process, String)> {
    let mut python = Command::new(install::python("embeddings", MODEL_PACKAGES)?.join("python"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/scenarios/embeddings.py");
    let mut process = Process::spawn(python.args([script, MODEL]).stdout(Stdio::piped()))?;
    let url = BufReader::new(process.stdout().ok_or("no stdout")?).lines().next();
    Ok((process, url.ok_or("the embedding server did not start")??))
}

/// Gives the config's `mcpServers`.
fn install() -> Result<Value> {
    let wanted = include_str!("tool_servers.json");
    let servers: Vec<Server> = serde_json::from_str(wanted)?;
    let home = install::folder("tool-search", wanted, |home| {
        install::npm(home, servers.iter().filter_map(|it| it.npm.as_deref()))?;
        install::pypi(home, servers.iter().filter_map(|it| it.pypi.as_deref()))
    })?;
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

/// Waits until semantic search works: keywords alone find nothing for nonsense, and a model always finds
/// something.
async fn await_vectors(gateway: &Gateway, http: &awc::Client) -> Result<()> {
    for _ in 0..300 {
        if !names(&gateway.search(http, "zzqx").await?.result()?["structuredContent"]).is_empty() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Err("the embedding model was never used".into())
}

/// Runs the search-recall scenario and returns its targets. Keyword search alone is shown for comparison.
/// The targets are for a search with a model.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let mut config = json!({"mcpServers": install()?});
    let (_server, url) = match &options.embeddings_url {
        Some(url) => (None, url.clone()),
        None => serve_model().map(|(server, url)| (Some(server), url))?,
    };
    evaluate(options, &config, None).await?;
    let model = options.embeddings_model.as_deref().unwrap_or(MODEL);
    config["providers"] = json!({"own": {"type": "openai", "baseUrl": url, "models": [model]}});
    config["toolSearchModel"] = json!(format!("own/{model}"));
    evaluate(options, &config, Some(model)).await
}

async fn evaluate(options: &Options, config: &Value, model: Option<&str>) -> Result<Vec<Target>> {
    let (folder, http) = (tempfile::tempdir()?, client::http());
    gateway::write_config(folder.path(), config.clone(), json!({}))?;
    let gateway = Gateway::launch(folder.path())?;
    let slow_http = awc::Client::builder().timeout(Duration::from_secs(150)).finish();
    let full = gateway.list_tools(&slow_http).await?;
    let catalog = full.result()?;
    let catalog = names(&catalog);
    let servers = config["mcpServers"].as_object().map_or(0, Map::len);
    let ranking = model.unwrap_or("words alone");
    println!("search-recall with {ranking}: {} tools of {servers} servers", catalog.len());
    if catalog.len() < MIN_TOOLS {
        return Err(format!("fewer than {MIN_TOOLS} tools were listed").into());
    }
    if model.is_some() {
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
        Target::at_most("missed at 5", percent(asked - among_five, asked), MAX_MISSED_PERCENT, "%"),
        Target::at_most("share of the full list", percent(short, full), MAX_LISTED_PERCENT, "%"),
    ])
}
