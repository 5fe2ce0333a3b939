//! Measures `tools/call` from each kind of client, against nginx, a bare proxy and the peers.

use std::fs;

use serde_json::json;

use crate::support::bare::BareProxy;
use crate::support::client::{self, Client};
use crate::support::comparison::{Candidate, Comparison, Upstream};
use crate::support::gateway::{self, Gateway};
use crate::support::mock;
use crate::support::nginx::Nginx;
use crate::support::peers::{self, Peer};
use crate::support::target::Target;
use crate::{Options, Result};

const MAX_AGAINST_NGINX: f64 = 1.5;
const MAX_STDIO_AGAINST_HTTP: f64 = 1.0;

/// Runs the throughput scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("throughput: tools/call");
    let (folder, stdio_folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let upstream = mock::serve_http()?;
    let peers = if options.no_peers { Vec::new() } else { peers::before_mock(upstream).await? };
    let nginx = Nginx::before(folder.path(), upstream).await?;
    let proxy = BareProxy::before(upstream).await?;
    let gateway = Gateway::before_mock(folder.path(), upstream).await?;

    let starts = stdio_folder.path().join("starts");
    fs::write(&starts, "")?;
    gateway::configure(stdio_folder.path(), json!({"mock": mock::stdio_entry(&starts)?}))?;
    let stdio = Gateway::launch(stdio_folder.path())?;
    stdio.list_tools(&client::http()).await?.expect_tools(mock::TOOLS)?;

    let of_kind = |client: Client| {
        let name = format!("greenroom, {} client", client.kind());
        Candidate::new(&name, &gateway.process, client.call(&gateway.base))
    };
    // The plain proxies get the shortest request, which can only raise the ratios.
    let mut candidates = vec![
        Candidate::new("nginx", &nginx.process, Client::Bare.call(&nginx.base)),
        Candidate::new("bare proxy", &proxy.process, Client::Bare.call(&proxy.base)),
        of_kind(Client::Modern),
        of_kind(Client::legacy(&gateway.url()).await?),
        of_kind(Client::Bare),
        Candidate::new("greenroom, stdio server", &stdio.process, Client::Bare.call(&stdio.base))
            .making(Upstream::NoCall),
    ];
    candidates.extend(peers.iter().map(Peer::candidate));
    Comparison::new(options).run(&mut candidates).await?;

    let (kinds, to_stdio) = (&candidates[2..5], &candidates[5]);
    gateway.expect_counted(kinds.iter().map(Candidate::replies).sum()).await?;
    stdio.expect_counted(to_stdio.replies()).await?;
    let mut targets = Vec::new();
    for kind in kinds {
        println!("{} against the bare proxy: {:.2}x", kind.name, kind.cpu_ratio(&candidates[1]));
        targets.push(kind.cpu_target(&candidates[0], MAX_AGAINST_NGINX));
    }
    targets.push(to_stdio.cpu_target(&kinds[2], MAX_STDIO_AGAINST_HTTP));
    Ok(targets)
}
