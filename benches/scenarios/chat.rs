//! Measures a chat completion with a key, budgets and a price, against nginx, a bare proxy and LiteLLM.

use crate::support::bare::BareProxy;
use crate::support::contest::{Contender, Contest};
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
    let mut contenders = vec![
        Contender::new("nginx", &nginx.process, provider::request(&nginx.base, false)),
        Contender::new("bare proxy", &proxy.process, provider::request(&proxy.base, false)),
        Contender::new("greenroom", &gateway.process, provider::request(&gateway.base, false)),
    ];
    contenders.extend(peer.iter().map(Peer::contender));
    Contest::new(options).run(&mut contenders).await?;

    let own = &contenders[2];
    gateway.expect_counted(own.replies()).await?;
    gateway.expect_charged(own.replies()).await?;
    println!("greenroom against the bare proxy: {:.2}x", own.cpu_ratio(&contenders[1]));
    Ok(vec![own.cpu_target(&contenders[0], MAX_AGAINST_NGINX)])
}
