//! Finds the server that takes our writes, directly, by its sentinels or by a redirect.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection, PubSubSink, PubSubStream};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult,
    TlsCertificates,
};
use tokio_rustls::rustls::RootCertStore;

use super::{Outage, Redis, with_timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings for connecting to Redis. It has no `Debug`, because its URLs hold passwords.
#[derive(Clone, PartialEq)]
pub struct RedisSettings {
    /// The server's URL. With sentinels, its host and port are replaced by the primary's.
    pub url: String,
    pub sentinels: Option<Sentinels>,
    /// The prefix of every key, which keeps apart the gateways that share a server.
    pub prefix: String,
    /// The PEM certificates to trust beside the system's.
    pub roots: Option<String>,
}

/// The sentinels that know which server is the primary.
#[derive(Clone, PartialEq)]
pub struct Sentinels {
    pub urls: Vec<String>,
    /// The name under which they watch the primary.
    pub master: String,
}

/// Fails if the Redis client cannot read this URL.
pub fn check_url(url: &str) -> Result<(), Outage> {
    Ok(url.into_connection_info().map(drop)?)
}

impl RedisSettings {
    /// Returns the URL with no user or password.
    pub fn address(&self) -> Option<String> {
        let info = self.url.as_str().into_connection_info().ok()?;
        let scheme = match info.addr() {
            ConnectionAddr::Tcp(..) => "redis",
            ConnectionAddr::TcpTls { .. } => "rediss",
            _ => return Some(info.addr().to_string()),
        };
        Some(format!("{scheme}://{}/{}", info.addr(), self.database()))
    }

    /// Returns the number of the database that the URL names.
    pub(super) fn database(&self) -> i64 {
        let info = self.url.as_str().into_connection_info();
        info.map_or(0, |info| info.redis_settings().db())
    }

    /// Makes a client for `url`, or for the same at the host and port in `moved`.
    fn client(&self, url: &str, moved: Option<(String, u16)>) -> RedisResult<Client> {
        let info: ConnectionInfo = url.into_connection_info()?;
        let mut address = info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
            && let Some(moved) = moved
        {
            (*host, *port) = moved;
        }
        let is_tls = matches!(address, ConnectionAddr::TcpTls { .. });
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let info = info.set_addr(address).set_tcp_settings(tcp);
        match self.roots.as_ref().filter(|_| is_tls) {
            Some(roots) => Client::build_with_tls(
                info,
                TlsCertificates { client_tls: None, root_cert: Some(with_system_roots(roots)) },
            ),
            None => Client::open(info),
        }
    }

    async fn primary(&self) -> Result<Option<(String, u16)>, Outage> {
        let Some(Sentinels { urls, master }) = &self.sentinels else { return Ok(None) };
        let mut cause = Outage("there is no sentinel".into());
        for url in urls {
            let ask = async {
                let mut sentinel = open(&self.client(url, None)?).await?;
                let mut command = redis::cmd("SENTINEL");
                command.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(&mut sentinel).await
            };
            cause = match with_timeout(ask).await {
                Ok(Some(address)) => return Ok(Some(address)),
                Ok(None) => Outage(format!("a sentinel knows no master named {master:?}")),
                Err(outage) => Outage(format!("a sentinel: {outage}")),
            };
        }
        Err(cause)
    }
}

/// Returns `roots` with the system's certificates as PEM, since the client trusts nothing else once
/// it is given any. The system's are slow to read, so they are cached.
fn with_system_roots(roots: &str) -> Vec<u8> {
    static SYSTEM: LazyLock<String> = LazyLock::new(|| {
        let found = rustls_native_certs::load_native_certs().certs;
        let usable = found.iter().filter(|it| RootCertStore::empty().add((*it).clone()).is_ok());
        let pem = |der| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                STANDARD.encode(der)
            )
        };
        usable.map(pem).collect()
    });
    [SYSTEM.as_str(), roots].concat().into()
}

async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// A connection that receives the messages on a node's channels.
pub struct Subscription {
    sink: PubSubSink,
    messages: PubSubStream,
}

impl Subscription {
    /// Returns a check that the connection still answers, and its messages, which end when it
    /// closes.
    pub fn split(
        self,
    ) -> (impl AsyncFnMut() -> Result<(), Outage>, impl futures_util::Stream<Item = Vec<u8>>) {
        let Self { mut sink, messages } = self;
        let check = async move || with_timeout(sink.ping::<redis::Value>()).await.map(drop);
        (check, messages.map(|message| message.get_payload_bytes().to_vec()))
    }
}

impl Redis {
    /// Connects and subscribes to `channels`. Commands then work on any thread, for as long as this
    /// thread's runtime lives.
    pub async fn connect(&self, channels: &[&str]) -> Result<Subscription, Outage> {
        let settings = &self.0.settings;
        let primary = settings.primary().await?;
        let connect = async {
            let mut client = settings.client(&settings.url, primary)?;
            let mut connection = open(&client).await?;
            // Under Redis Cluster, any shard says which one has our hash tag.
            let probe =
                redis::cmd("EXISTS").arg(self.key("nodes")).exec_async(&mut connection).await;
            if let Err(error) = probe {
                let Some(shard) = redirect(&error) else { return Err(error) };
                client = settings.client(&settings.url, Some(shard))?;
                connection = open(&client).await?;
            }
            let (mut sink, messages) = client.get_async_pubsub().await?.split();
            for channel in channels {
                sink.subscribe(self.channel(channel)).await?;
            }
            Ok((connection, Subscription { sink, messages }))
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        let (mut connection, subscription) =
            connected.map_err(|_| Outage(format!("no answer within {CONNECT_TIMEOUT:?}")))??;
        self.check_state(&mut connection).await?;
        self.suspect_loss();
        *self.0.connection.write() = Ok(connection);
        Ok(subscription)
    }
}

fn redirect(error: &redis::RedisError) -> Option<(String, u16)> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some((host.into(), port.parse().ok()?))
}
