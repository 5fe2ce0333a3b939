//! Measures whether clients without a session leave anything behind.
//!
//! Every request has an id, a progress token and, if modern, a client name of its own, so that anything
//! kept under one of them would grow.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::support::client::{self, Client, call_params};
use crate::support::gateway::Gateway;
use crate::support::mock;
use crate::support::target::Target;
use crate::{Options, Result};

const REQUESTS: u64 = 100_000;
/// Memory is read after each step. One more step comes first, to fill the pools and buffers.
const STEP: u64 = 20_000;
/// This allows 20 bytes a request, which is less than any record of one.
const MAX_GROWTH_MEGABYTES: f64 = 2.0;

async fn exchange(http: &awc::Client, url: &str, id: u64) -> Result<()> {
    let client = if id.is_multiple_of(2) { Client::Modern } else { Client::Bare };
    // An odd period, so that both kinds of client list.
    if id.is_multiple_of(25) {
        return client
            .request(url, id, "tools/list", json!({}))
            .send(http)
            .await?
            .expect_tools(mock::TOOLS);
    }
    let mut params = call_params();
    params["_meta"]["progressToken"] = json!(format!("token-{id}"));
    let result = client.request(url, id, "tools/call", params).send(http).await?.result()?;
    if result["content"][0]["text"] == mock::ANSWER {
        Ok(())
    } else {
        Err(format!("wrong result: {result}").into())
    }
}

/// Runs the flat-memory scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("flat-memory: {REQUESTS} modern and bare requests, after {STEP} to warm up");
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::before_mock(folder.path(), mock::serve_http()?).await?;
    let (http, url) = (client::http(), gateway.url());
    let send = |ids: Range<u64>| {
        let exchanges = stream::iter(ids).map(|id| exchange(&http, &url, id));
        exchanges.buffer_unordered(options.connections as usize).try_collect::<()>()
    };

    let mut readings = Vec::new();
    for step in 0..=REQUESTS / STEP {
        send(step * STEP..(step + 1) * STEP).await?;
        let megabytes = gateway.process.resident_megabytes()?;
        println!("{:>10} requests {megabytes:>6.1} MB", step * STEP);
        readings.push(megabytes);
    }
    let growth = readings[readings.len() - 1] - readings[0];
    Ok(vec![Target::at_most("growth in resident memory", growth, MAX_GROWTH_MEGABYTES, " MB")])
}
