//! Measures a search over many tools, from request to reply. The mock's tools all have the same words, so
//! every tool matches every word of the query, which is the worst case.

use std::time::Instant;

use serde_json::json;

use crate::support::gateway::{self, Gateway};
use crate::support::target::{Target, median};
use crate::support::{client, mock};
use crate::{Options, Result};

const TOOLS: usize = 5000;
const SEARCHES_PER_ROUND: u32 = 100;
const MAX_MILLISECONDS: f64 = 5.0;
const QUERY: &str = "search the index for passages that match a phrase and return the best";

/// Runs the search-speed scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let searches = options.rounds * SEARCHES_PER_ROUND;
    println!("search-speed: {TOOLS} tools, median of {searches} searches");
    let (folder, http) = (tempfile::tempdir()?, client::http());
    let entry = json!({"url": format!("http://{}/mcp", mock::serve_http()?)});
    let servers = (0..TOOLS / mock::TOOLS).map(|number| (format!("server{number}"), entry.clone()));
    gateway::configure(folder.path(), servers.collect())?;
    let gateway = Gateway::launch(folder.path())?;
    gateway.list_tools(&http).await?.expect_tools(TOOLS)?;

    let mut milliseconds = Vec::new();
    for _ in 0..searches {
        let began = Instant::now();
        let reply = gateway.search(&http, QUERY).await?;
        milliseconds.push(began.elapsed().as_secs_f64() * 1e3);
        if reply.result()?["structuredContent"]["tools"].as_array().map(Vec::len) != Some(5) {
            return Err("a search did not give five tools".into());
        }
    }
    println!("the first search, which builds the index: {:.0} ms", milliseconds[0]);
    Ok(vec![Target::at_most("a search", median(milliseconds), MAX_MILLISECONDS, " ms")])
}
