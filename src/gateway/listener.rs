//! The sockets, and the HTTP/1.1 that is spoken on them, with or without TLS.
//!
//! actix-web's own `HttpServer` offers HTTP/2 on every TLS listener once `awc` is linked in. There a
//! request has no `Host` header to check, and a client that leaves does not drop its handler.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_http::error::DispatchError;
use actix_http::{HttpService, KeepAlive, Request};
use actix_server::ServerBuilder;
use actix_service::{
    IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, fn_factory, fn_service,
    map_config,
};
use actix_web::dev::{AppConfig, ServiceResponse};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::backlog::Backlogged;
use super::crowd::Crowd;
use super::{Door, Gateway};

/// Longer than clients and balancers keep an idle connection, so that they are the ones to close it.
pub const KEEP_ALIVE: Duration = Duration::from_secs(120);
const HEAD: Duration = Duration::from_secs(5);
const HANDSHAKE: Duration = Duration::from_secs(10);
pub const GOODBYE: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 4096;

pub fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let bind = || -> io::Result<_> {
        let socket = TcpListener::bind(address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(socket)
    };
    bind().map_err(|error| format!("cannot listen on {address}: {error}"))
}

/// Adds a socket to the server. Each worker calls `app` for the connections that are within the
/// limit, with true, and for those that are past it.
pub fn serve<A, S>(
    server: ServerBuilder,
    socket: TcpListener,
    gateway: &'static Gateway,
    app: impl Fn(bool) -> A + Clone + Send + 'static,
) -> io::Result<ServerBuilder>
where
    A: IntoServiceFactory<S, Request>,
    S: ServiceFactory<
            Request,
            Config = AppConfig,
            Response = ServiceResponse,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
{
    let tls = gateway.live.load().config.tls.is_some().then(|| acceptor(gateway)).transpose()?;
    let door = gateway.door.as_ref();
    if let Some(door) = door {
        door.add_socket(socket.try_clone()?);
    }
    let stopping = server.graceful_shutdown_signal();
    let crowd = Crowd::new();
    server.listen(socket.local_addr()?.to_string(), socket, move || {
        if let Some(door) = door {
            door.add_worker();
        }
        let [seated, standing] = [true, false].map(|seated| {
            let app = app(seated).into_factory().map_err(|error| error.error_response());
            let (mut http, stopping) = (HttpService::build(), stopping.clone());
            if let Some(door) = door {
                http = http.on_connect_ext(|_, data| door.connected(data));
            }
            http.keep_alive(if seated { KEEP_ALIVE.into() } else { KeepAlive::Disabled })
                .client_request_timeout(HEAD)
                .client_disconnect_timeout(GOODBYE)
                // Without this, a client's disconnect would drop neither its handler nor its stream.
                .h1_allow_half_closed(false)
                // Closes the idle connections, which would otherwise hold up a shutdown.
                .graceful_shutdown_signal(move || {
                    let stopping = stopping.clone();
                    async move { stopping.notified().await }
                })
                .h1(map_config(app, |()| AppConfig::default()))
        });
        let (tls, crowd) = (tls.clone(), crowd.clone());
        fn_factory(move || {
            let (tls, crowd) = (tls.clone(), crowd.clone());
            let (seated, standing) = (seated.new_service(()), standing.new_service(()));
            async move {
                let services = Rc::new((seated.await?, standing.await?));
                Ok::<_, ()>(fn_service(move |stream: TcpStream| {
                    let config = &gateway.live.load().config;
                    let (place, services) =
                        (crowd.enter(config.capacity.connections), services.clone());
                    let unread = door.map(Door::accepted);
                    let greeted = greet(stream, tls.clone(), config.client_timeout, unread);
                    async move {
                        let Some(place) = place else { return Ok(()) };
                        let http = if place.is_seat { &services.0 } else { &services.1 };
                        let (stream, peer) = greeted.await?;
                        http.call((Backlogged::new(stream), peer)).await
                    }
                }))
            }
        })
    })
}

type Connection = (Either<TcpStream, Box<TlsStream<TcpStream>>>, Option<SocketAddr>);

async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    patience: Duration,
    _unread: Option<TaskTrackerToken>,
) -> Result<Connection, DispatchError> {
    stream.set_nodelay(true)?;
    // The kernel drops a client that takes nothing for this long. It counts in 31 bits of milliseconds.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream)
        .set_tcp_user_timeout(Some(patience.min(Duration::from_millis(i32::MAX as u64))))?;
    let peer = stream.peer_addr().ok();
    let Some(tls) = tls else { return Ok((Either::Left(stream), peer)) };
    let shaken = timeout(HANDSHAKE.min(patience), Box::pin(tls.accept(stream)))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let stream = shaken.inspect_err(|error| tracing::debug!(?peer, "no TLS handshake: {error}"))?;
    Ok((Either::Right(Box::new(stream)), peer))
}

fn acceptor(gateway: &'static Gateway) -> io::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(greenroom_actors::http::crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(LiveCertificate(gateway)));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Gives each handshake the certificate of the config in force.
struct LiveCertificate(&'static Gateway);

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.live.load().config.tls.clone()
    }
}

impl std::fmt::Debug for LiveCertificate {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("LiveCertificate")
    }
}
