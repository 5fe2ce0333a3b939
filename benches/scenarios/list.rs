//! Measures `tools/list` over many servers, against nginx with the same bytes in a file.

use std::fs;

use serde_json::json;

use crate::support::client::{self, Client, Request};
use crate::support::contest::{Contender, Contest, Upstream};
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
        Contender::new(&format!("nginx, {way}"), &nginx.process, request)
    };
    let of_kind = |client: Client| {
        let request = client.request(&gateway.url(), 1, "tools/list", json!({}));
        Contender::new(&format!("greenroom, {} client", client.kind()), &gateway.process, request)
    };
    let mut contenders = [
        from_file("sendfile"),
        from_file("read"),
        of_kind(Client::Modern),
        of_kind(Client::legacy(&gateway.url()).await?),
        of_kind(Client::Bare),
    ]
    .map(|contender| contender.making(Upstream::NoCall));
    let expected = Expected { text: "server0_tool0", least_bytes: bytes };
    let before = mock::requests();
    Contest { expected, ..Contest::new(options) }.run(&mut contenders).await?;

    let upstream = (mock::requests() - before) as f64;
    let mut targets = vec![Target::at_most("upstream requests", upstream, 0.0, "")];
    for kind in &contenders[2..] {
        println!("{} against nginx, read: {:.2}x", kind.name, kind.cpu_ratio(&contenders[1]));
        targets.push(kind.cpu_target(&contenders[0], MAX_AGAINST_NGINX));
    }
    Ok(targets)
}
