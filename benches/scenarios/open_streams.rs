//! Measures memory while many chat streams are open at once, each carrying an event a second.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::support::gateway::Gateway;
use crate::support::target::Target;
use crate::support::{client, mock, provider};
use crate::{Options, Result};

const STREAMS: usize = 2_000;
const HELD_SECONDS: u64 = 5;
const MAX_MEGABYTES: f64 = 150.0;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Fails unless a stream was relayed, stayed open until the provider ended it, and ended in good order.
fn check(body: &[u8]) -> Result<()> {
    let body = String::from_utf8_lossy(body);
    if provider::STREAMS.is_cancelled()
        && body.contains(mock::ANSWER)
        && body.ends_with(provider::DONE)
    {
        Ok(())
    } else {
        Err(format!("a stream went wrong: {body}").into())
    }
}

/// Reads the memory once a second, and then ends the streams.
async fn peak_megabytes(gateway: &Gateway) -> Result<f64> {
    let mut peak: f64 = 0.0;
    for _ in 0..HELD_SECONDS {
        sleep(Duration::from_secs(1)).await;
        peak = peak.max(gateway.process.resident_megabytes()?);
    }
    provider::STREAMS.cancel();
    Ok(peak)
}

/// Runs the open-streams scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("open-streams: {STREAMS} chat streams, held for {HELD_SECONDS} s");
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::before_provider(folder.path(), provider::serve()?)?;
    let idle = gateway.process.resident_megabytes()?;

    let http = client::for_streams(TIMEOUT)?;
    let opening = stream::repeat_with(|| provider::request(&gateway.base, true).start(&http));
    let open: Vec<_> =
        opening.take(STREAMS).buffer_unordered(options.connections as usize).try_collect().await?;

    let read = try_join_all(open.into_iter().map(async |mut reply| check(&reply.body().await?)));
    let read = async { timeout(TIMEOUT + Duration::from_secs(HELD_SECONDS), read).await? };
    let (peak, _) = tokio::try_join!(peak_megabytes(&gateway), read)?;
    gateway.expect_charged(STREAMS as u64).await?;

    let each = (peak - idle) * 1e3 / STREAMS as f64;
    println!("{idle:.1} MB when idle, and {each:.1} KB for each stream");
    Ok(vec![Target::at_most("resident with every stream open", peak, MAX_MEGABYTES, " MB")])
}
