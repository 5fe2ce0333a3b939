//! Measures `tools/list` over many servers, against nginx with the same bytes in a file.

use std::fs;

use serde_json::json;

use crate::support::client::{self, Client, Request};
use crate::support::comparison::{Candidate, Comparison, Upstream};
use crate::support::gateway::{self, Gateway};
use crate::support::mock;
use crate::support::nginx::Nginx;
use crate::support::target::Target;
use crate::support::wrk::Expected;
use crate::{Options, Result};

const SERVERS: usize = 50;
const MAX_AGAINST_NGINX: f64 = 2.0;

/// Runs the list scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let folder = tempfile::tempdir()?;
    // With no probes and no refreshes, only a list could cause an upstream request.
    let url = format!("http://{}/mcp", mock::serve_http()?);
    let entry = json!({"url": url, "healthCheck": "0s", "refresh": "24h"});
    gateway::configure(folder.path(), gateway::copies(&entry, SERVERS))?;
    let gateway = Gateway::launch(folder.path())?;
    let list = gateway.list_tools(&client::http()).await?;
    list.expect_tools(SERVERS * mock::TOOLS)?;
    let bytes = list.body.len();
    println!("list: tools/list over {SERVERS} servers of {} tools, {bytes} bytes", mock::TOOLS);

    fs::write(folder.path().join("list.json"), &list.body)?;
    let nginx = Nginx::serving(folder.path()).await?;
    let from_file = |way: &str| {
        let request = Request::get(&format!("{}/{way}/list.json", nginx.base));
        Candidate::new(&format!("nginx, {way}"), &nginx.process, request)
    };
    let of_kind = |client: Client| {
        let request = client.request(&gateway.url(), 1, "tools/list", json!({}));
        Candidate::new(&format!("greenroom, {} client", client.kind()), &gateway.process, request)
    };
    let mut candidates = [
        from_file("sendfile"),
        from_file("read"),
        of_kind(Client::Modern),
        of_kind(Client::legacy(&gateway.url()).await?),
        of_kind(Client::Bare),
    ]
    .map(|candidate| candidate.making(Upstream::NoCall));
    let expected = Expected { text: "server0_tool0", min_bytes: bytes };
    let before = mock::requests();
    Comparison { expected, ..Comparison::new(options) }.run(&mut candidates).await?;

    let upstream = (mock::requests() - before) as f64;
    let mut targets = vec![Target::at_most("upstream requests", upstream, 0.0, "")];
    for kind in &candidates[2..] {
        println!("{} against nginx, read: {:.2}x", kind.name, kind.cpu_ratio(&candidates[1]));
        targets.push(kind.cpu_target(&candidates[0], MAX_AGAINST_NGINX));
    }
    Ok(targets)
}
