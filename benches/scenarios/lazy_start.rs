//! Measures what many lazy servers cost a gateway that has their catalogs from an earlier run.

use std::fs;
use std::time::Instant;

use awc::http::Method;
use serde_json::json;

use crate::support::gateway::{self, Gateway};
use crate::support::target::{Target, median};
use crate::support::{client, mock};
use crate::{Options, Result};

const SERVERS: usize = 50;
const MAX_MILLISECONDS: f64 = 150.0;
const MAX_MEGABYTES: f64 = 30.0;

/// Runs the lazy-start scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!(
        "lazy-start: {SERVERS} lazy servers of {} cached tools, median of {} launches",
        mock::TOOLS,
        options.rounds
    );
    let folder = tempfile::tempdir()?;
    let starts = folder.path().join("starts");
    fs::write(&starts, "")?;
    let children_so_far = || fs::read_to_string(&starts).map(|text| text.lines().count());

    let mut entry = mock::stdio_entry(&starts)?;
    entry["start"] = json!("lazy");
    gateway::configure(folder.path(), gateway::copies(&entry, SERVERS))?;

    let filling_the_cache = Gateway::launch(folder.path())?;
    for number in 0..SERVERS {
        filling_the_cache.admin(Method::POST, &format!("servers/server{number}/start")).await?;
    }
    drop(filling_the_cache);
    let children_before = children_so_far()?;

    let (mut milliseconds, mut megabytes) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        let http = client::http();
        let launched = Instant::now();
        let gateway = Gateway::launch(folder.path())?;
        let list = gateway.list_tools(&http).await?;
        milliseconds.push(launched.elapsed().as_secs_f64() * 1e3);
        megabytes.push(gateway.process.resident_megabytes()?);
        list.expect_tools(SERVERS * mock::TOOLS)?;
    }

    Ok(vec![
        Target::at_most(
            "launch to the first full tools/list",
            median(milliseconds),
            MAX_MILLISECONDS,
            " ms",
        ),
        Target::at_most("children spawned", (children_so_far()? - children_before) as f64, 0.0, ""),
        Target::at_most("resident after the list", median(megabytes), MAX_MEGABYTES, " MB"),
    ])
}
