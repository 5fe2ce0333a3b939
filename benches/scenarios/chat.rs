//! Measures a chat completion with a key, budgets and a price, against nginx, a bare proxy and LiteLLM.

use crate::support::bare::BareProxy;
use crate::support::comparison::{Candidate, Comparison};
use crate::support::gateway::Gateway;
use crate::support::nginx::Nginx;
use crate::support::peers::{self, Peer};
use crate::support::provider;
use crate::support::target::Target;
use crate::{Options, Result};

const MAX_AGAINST_NGINX: f64 = 1.5;

/// Runs the chat scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("chat: /v1/chat/completions, not streamed");
    let folder = tempfile::tempdir()?;
    let upstream = provider::serve()?;
    let peer = if options.no_peers { None } else { Some(peers::litellm(upstream).await?) };
    let nginx = Nginx::before(folder.path(), upstream).await?;
    let proxy = BareProxy::before(upstream).await?;
    let gateway = Gateway::before_provider(folder.path(), upstream)?;
    let mut candidates = vec![
        Candidate::new("nginx", &nginx.process, provider::request(&nginx.base, false)),
        Candidate::new("bare proxy", &proxy.process, provider::request(&proxy.base, false)),
        Candidate::new("greenroom", &gateway.process, provider::request(&gateway.base, false)),
    ];
    candidates.extend(peer.iter().map(Peer::candidate));
    Comparison::new(options).run(&mut candidates).await?;

    let own = &candidates[2];
    gateway.expect_counted(own.replies()).await?;
    gateway.expect_charged(own.replies()).await?;
    println!("greenroom against the bare proxy: {:.2}x", own.cpu_ratio(&candidates[1]));
    Ok(vec![own.cpu_target(&candidates[0], MAX_AGAINST_NGINX)])
}
