//! Implements `--listen`, which hands each connection from this account to the gateway. The gateway
//! speaks the HTTP on it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use greenroom_net::tunnel::{Mux, Stream};
use greenroom_protocol::spec::{ServerSpec, Transport};
use greenroom_protocol::tunnel::StreamHeader;
use greenroom_protocol::{Json, jsonrpc};
use tokio::io::{self, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::peer;

/// This is half of the streams that a gateway takes on one socket.
const MAX_CONNECTIONS: usize = 512;
/// This many further connections can be refused at once. Any more wait to be accepted.
const MAX_REFUSALS: usize = 64;
/// A connection waits this long for the tunnel to come up, and has this long to take a refusal.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Lookups of a connection's account are limited, since each takes a thread and a descriptor.
const MAX_LOOKUPS: usize = 4;
const FORBIDDEN: &str = "403 Forbidden";
const UNAVAILABLE: &str = "503 Service Unavailable\r\nretry-after: 1";

/// The bound socket, and the one account that may use it.
pub struct Listener {
    socket: TcpListener,
    owner: u32,
}

/// Receives the multiplexer of the newest socket to the gateway, which may have closed since.
type MuxReceiver = watch::Receiver<Option<Mux>>;

/// Parses the address of `--listen`, which must be a loopback one.
pub fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = greenroom_config::parse_listen(text.trim());
    match address.map_err(|_| "it must be an address and a port, like 127.0.0.1:7331")? {
        address if address.ip().is_loopback() => Ok(address),
        _ => Err("it must be a loopback address, since it asks for no key"),
    }
}

/// Binds the listener, and gives its URL to the stdio servers as `GREENROOM_URL`.
pub async fn bind(address: SocketAddr, specs: &mut [ServerSpec]) -> Result<Listener, String> {
    let owner = peer::own_uid()
        .map_err(|error| format!("--listen cannot tell which account is calling: {error}"))?;
    let failed = |error| format!("cannot listen on {address}: {error}");
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let url = format!("http://{}", listener.local_addr().map_err(failed)?);
    tracing::info!("listening on {url}/mcp");
    for spec in specs {
        if let Transport::Stdio(command) = &mut spec.transport {
            command.env.entry("GREENROOM_URL".into()).or_insert_with(|| url.clone());
        }
    }
    Ok(Listener { socket: listener, owner })
}

/// Accepts connections for ever, and forwards those of the owner through the tunnel.
pub async fn serve(Listener { socket: listener, owner }: Listener, muxes: MuxReceiver) {
    let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS));
    let [accepted, forwarded] =
        [MAX_CONNECTIONS + MAX_REFUSALS, MAX_CONNECTIONS].map(|n| Arc::new(Semaphore::new(n)));
    while let Ok(accepted) = accepted.clone().acquire_owned().await {
        let connection = match listener.accept().await {
            Ok((connection, _)) => connection,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let (permit, muxes) = (forwarded.clone().try_acquire_owned(), muxes.clone());
        let lookups = lookups.clone();
        actix::spawn(async move {
            let _ = connection.set_nodelay(true);
            if permit.is_err() {
                let cause =
                    format!("`greenroom attach` carries at most {MAX_CONNECTIONS} connections");
                refuse(connection, UNAVAILABLE, &cause).await;
            } else if let Err((status, cause)) = admit(&connection, owner, &lookups).await {
                drop(permit);
                refuse(connection, status, cause).await;
                return drop(accepted);
            } else if let Ok(Some(stream)) = timeout(CONNECTION_TIMEOUT, open(muxes)).await {
                stream.splice(connection).await;
            } else {
                refuse(connection, UNAVAILABLE, "the tunnel to the gateway is down").await;
            }
            drop((permit, accepted));
        });
    }
}

/// Checks that a connection is from the owner's account. The error is a status and a cause.
async fn admit(
    connection: &TcpStream,
    owner: u32,
    lookups: &Semaphore,
) -> Result<(), (&'static str, &'static str)> {
    let lookup = async {
        let _permit = lookups.acquire().await;
        let (remote, local) = (connection.peer_addr()?, connection.local_addr()?);
        let uid = tokio::task::spawn_blocking(move || peer::uid_of(remote, local)).await??;
        // If the connection has been reset meanwhile, the row may be that of a later one.
        connection.peer_addr().map(|_| uid)
    };
    match lookup.await {
        Ok(Some(uid)) if uid == owner => Ok(()),
        Ok(_) => {
            Err((FORBIDDEN, "only the account that runs `greenroom attach` may use this address"))
        }
        Err(_) => Err((UNAVAILABLE, "`greenroom attach` cannot tell which account is calling")),
    }
}

async fn open(mut muxes: MuxReceiver) -> Option<Stream> {
    let is_up = |mux: &Option<Mux>| mux.as_ref().is_some_and(|mux| !mux.is_disconnected());
    let mux = muxes.wait_for(is_up).await.ok()?.clone()?;
    mux.open(&StreamHeader::Http).await.ok()
}

async fn refuse(mut connection: TcpStream, status: &str, cause: &str) {
    let error = jsonrpc::error(jsonrpc::INTERNAL_ERROR, cause, None);
    let body = jsonrpc::response(&Json::NULL, &Err(error));
    let reply = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{}",
        body.text().len(),
        body.text()
    );
    // Clients take neither a reply that comes before their request, nor a reset while they send it.
    let exchange = async {
        connection.peek(&mut [0]).await?;
        connection.write_all(reply.as_bytes()).await?;
        connection.shutdown().await?;
        io::copy(&mut connection, &mut io::sink()).await
    };
    let _ = timeout(CONNECTION_TIMEOUT, exchange).await;
}
