//! Measures the CPU and the memory that a 5 MiB result takes.

use std::net::SocketAddr;

use crate::support::bare::BareProxy;
use crate::support::client::{self, Client};
use crate::support::comparison::{Candidate, Comparison};
use crate::support::gateway::Gateway;
use crate::support::mock::{self, Mock};
use crate::support::nginx::Nginx;
use crate::support::target::Target;
use crate::{Options, Result};

const BYTES: usize = 5 << 20;
const MAX_AGAINST_NGINX: f64 = 3.0;
const MAX_AGAINST_SIZE: f64 = 3.0;
/// Few connections are used, as a run has only some hundred replies, and abandons one on each connection.
const CONNECTIONS: u32 = 4;
const LONE_CALLS: usize = 10;

/// Returns source code, as a tool that reads files returns it: every line has escapes.
fn text() -> String {
    let line = "    println!(\"{count} passages match the phrase\"); // the best come first\n";
    let encoded = serde_json::Value::from(line).to_string().len() - 2;
    line.repeat(BYTES.div_ceil(encoded)) + mock::ANSWER
}

/// Measures peak growth in a gateway that has seen no large result, so that what its allocator keeps of one
/// counts too.
async fn peak_growth_megabytes(upstream: SocketAddr, text: &str) -> Result<f64> {
    let (folder, http) = (tempfile::tempdir()?, client::http());
    let gateway = Gateway::before_mock(folder.path(), upstream).await?;
    gateway.process.forget_peak()?;
    let before = gateway.process.resident_megabytes()?;
    for _ in 0..LONE_CALLS {
        let result = Client::Bare.call(&gateway.base).send(&http).await?.result()?;
        if result["content"][0]["text"] != text {
            return Err("the result was changed on its way".into());
        }
    }
    Ok(gateway.process.peak_megabytes().ok_or("the gateway has ended")? - before)
}

/// Runs the large-result scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("large-result: tools/call, with {} MiB of text", BYTES >> 20);
    let (folder, text) = (tempfile::tempdir()?, text());
    let upstream = Mock::new(mock::TOOLS, &text).serve_http()?;
    let growth = peak_growth_megabytes(upstream, &text).await?;
    println!("{LONE_CALLS} calls, one at a time, raised the resident peak by {growth:.1} MB");

    let nginx = Nginx::before(folder.path(), upstream).await?;
    let proxy = BareProxy::before(upstream).await?;
    let gateway = Gateway::before_mock(folder.path(), upstream).await?;
    let mut candidates = [
        Candidate::new("nginx", &nginx.process, Client::Bare.call(&nginx.base)),
        Candidate::new("bare proxy", &proxy.process, Client::Bare.call(&proxy.base)),
        Candidate::new("greenroom", &gateway.process, Client::Bare.call(&gateway.base)),
    ];
    let mut comparison = Comparison { connections: CONNECTIONS, ..Comparison::new(options) };
    comparison.expected.min_bytes = BYTES;
    comparison.run(&mut candidates).await?;

    let sizes = growth * 1e6 / BYTES as f64;
    Ok(vec![
        candidates[2].cpu_target(&candidates[0], MAX_AGAINST_NGINX),
        Target::at_most("memory against the result's size", sizes, MAX_AGAINST_SIZE, "x"),
    ])
}
