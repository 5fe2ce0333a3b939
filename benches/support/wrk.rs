//! Generates load with `wrk`.

use std::fs;

use serde::Deserialize;
use tokio::process::Command;

use super::client::Request;
use crate::Result;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/support/wrk.lua");

/// The result of one run of `wrk`.
#[derive(Deserialize)]
pub struct Load {
    pub replies: u64,
    failed: u64,
    pub seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

/// The conditions that the body of every reply must meet.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub text: &'a str,
    pub min_bytes: usize,
}

/// Sends `requests` in rotation, and fails unless every reply is a 200 that is as expected.
pub async fn run(
    requests: &[Request],
    expected: Expected<'_>,
    connections: u32,
    seconds: u32,
) -> Result<Load> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, requests.iter().map(|it| it.on_the_wire() + "\0").collect::<String>())?;
    let mut command = Command::new("wrk");
    command.args(["--threads", "1", "--timeout", "30", "--script", SCRIPT]);
    command.args(["--connections", &connections.to_string(), "--duration", &seconds.to_string()]);
    command.args([&requests[0].url, "--"]).arg(file.path());
    command.args([expected.text, &expected.min_bytes.to_string()]);
    let output = command.output().await.map_err(|error| format!("cannot run wrk: {error}"))?;
    let report = String::from_utf8_lossy(&output.stdout);
    match serde_json::from_str::<Load>(report.lines().last().unwrap_or_default()) {
        Ok(load) if load.failed == 0 && load.replies > 0 => Ok(load),
        _ => {
            Err(format!("requests failed:\n{report}{}", String::from_utf8_lossy(&output.stderr))
                .into())
        }
    }
}
