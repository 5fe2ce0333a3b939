//! Measures memory when idle, and while many MCP sessions each hold their GET stream open.

use std::time::Duration;

use awc::http::Method;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::support::client::{self, Client};
use crate::support::gateway::{self, Gateway};
use crate::support::mock;
use crate::support::target::Target;
use crate::{Options, Result};

const STREAMS: usize = 10_000;
const USERS: usize = 100;
const IDLE_MEGABYTES: f64 = 15.0;
const LOADED_MEGABYTES: f64 = 200.0;
const REST: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the memory scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("memory: idle, and with {STREAMS} sessions' streams open");
    Ok(vec![idle().await?, with_streams(options).await?])
}

/// Measures an idle gateway once it has listed one server's tools and relayed a call.
async fn idle() -> Result<Target> {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::before_mock(folder.path(), mock::serve_http()?).await?;
    Client::Bare.call(&gateway.base).send(&client::http()).await?.expect(mock::ANSWER)?;
    sleep(REST).await;
    let part = |field| gateway.process.megabytes(field);
    let (anonymous, files) = (part("RssAnon:")?, part("RssFile:")?);
    println!("idle: {anonymous:.1} MB anonymous, and {files:.1} MB backed by files");
    Ok(Target::under("resident when idle", part("VmRSS:")?, IDLE_MEGABYTES, " MB"))
}

async fn with_streams(options: &Options) -> Result<Target> {
    let folder = tempfile::tempdir()?;
    let entry = json!({"url": format!("http://{}/mcp", mock::serve_http()?)});
    let configure =
        |servers| gateway::configure_users(folder.path(), gateway::copies(&entry, servers), USERS);
    configure(1)?;
    let gateway = Gateway::launch(folder.path())?;
    gateway.list_tools(&client::http()).await?.expect_tools(mock::TOOLS)?;
    let before = gateway.process.resident_megabytes()?;

    let (http, url) = (client::for_streams(TIMEOUT)?, gateway.url());
    let open = async |number: usize| -> Result<_> {
        let key = gateway::key_of(number % USERS);
        let client = Client::legacy_as(&http, &url, &key).await?;
        let reply = client.standalone_stream(&url).with_key(&key).start(&http).await?;
        if reply.status().is_success() {
            Ok(reply)
        } else {
            Err(format!("stream {number} got HTTP {}", reply.status()).into())
        }
    };
    let opening = stream::iter(0..STREAMS).map(open);
    let mut streams: Vec<_> =
        opening.buffer_unordered(options.connections as usize).try_collect().await?;
    sleep(REST).await;
    let quiet = gateway.process.resident_megabytes()?;

    // News that reaches every stream shows that all were open.
    configure(2)?;
    gateway.admin(Method::POST, "reload").await?;
    for stream in &mut streams {
        let mut received = String::new();
        while !received.contains("notifications/tools/list_changed") {
            let piece = timeout(TIMEOUT, stream.next()).await?.ok_or("a stream has ended")??;
            received += &String::from_utf8_lossy(&piece);
        }
    }
    let told = gateway.process.resident_megabytes()?;
    let each = (quiet - before) * 1e3 / STREAMS as f64;
    println!("{quiet:.1} MB, or {each:.1} KB for each stream; {told:.1} MB after news to all");
    let name = format!("resident with {STREAMS} streams open");
    Ok(Target::under(name, quiet.max(told), LOADED_MEGABYTES, " MB"))
}
