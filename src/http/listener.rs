//! Binds the sockets and speaks HTTP/1.1 on them, with or without TLS.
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
use arc_swap::ArcSwap;
use greenroom_config::Config;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::backpressure::WriteBackpressure;
use super::drain::ListenerDrain;
use super::limiter::ConnectionLimiter;
use super::middleware::Middleware;

/// How long an idle connection is kept. It is longer than clients and balancers keep one, so that they are the ones to close it.
pub const KEEP_ALIVE: Duration = Duration::from_secs(120);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a closing connection waits for its client to close too.
pub const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const BACKLOG: i32 = 4096;

/// Listens on the address, with a long queue.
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
    Middleware { admission, drain }: Middleware,
    config: &'static ArcSwap<Config>,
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
    let tls = config.load().tls.is_some().then(|| acceptor(config)).transpose()?;
    if let Some(drain) = drain {
        drain.add_socket(socket.try_clone()?);
    }
    let stopping = server.graceful_shutdown_signal();
    let limiter = ConnectionLimiter::new();
    server.listen(socket.local_addr()?.to_string(), socket, move || {
        if let Some(drain) = drain {
            drain.add_worker();
        }
        let [admitted, overflow] = [true, false].map(|admitted| {
            let app = app(admitted).into_factory().map_err(|error| error.error_response());
            let (mut http, stopping) = (HttpService::build(), stopping.clone());
            if let Some(drain) = drain {
                http = http.on_connect_ext(|_, data| drain.connected(data));
            }
            http.keep_alive(if admitted { KEEP_ALIVE.into() } else { KeepAlive::Disabled })
                .client_request_timeout(HEAD_TIMEOUT)
                .client_disconnect_timeout(DISCONNECT_TIMEOUT)
                // Without this, a client's disconnect would drop neither its handler nor its stream.
                .h1_allow_half_closed(false)
                // Closes the idle connections, which would otherwise hold up a shutdown.
                .graceful_shutdown_signal(move || {
                    let stopping = stopping.clone();
                    async move { stopping.notified().await }
                })
                .h1(map_config(app, |()| AppConfig::default()))
        });
        let (tls, limiter) = (tls.clone(), limiter.clone());
        fn_factory(move || {
            let (tls, limiter) = (tls.clone(), limiter.clone());
            let (admitted, overflow) = (admitted.new_service(()), overflow.new_service(()));
            async move {
                let services = Rc::new((admitted.await?, overflow.await?));
                Ok::<_, ()>(fn_service(move |stream: TcpStream| {
                    let (permit, services) =
                        (limiter.try_acquire(admission.capacity().connections), services.clone());
                    let unread = drain.map(ListenerDrain::accepted);
                    let accepted = accept(stream, tls.clone(), admission.client_timeout(), unread);
                    async move {
                        let Some(permit) = permit else { return Ok(()) };
                        let http = if permit.is_admitted { &services.0 } else { &services.1 };
                        let (stream, peer) = accepted.await?;
                        http.call((WriteBackpressure::new(stream), peer)).await
                    }
                }))
            }
        })
    })
}

type Connection = (Either<TcpStream, Box<TlsStream<TcpStream>>>, Option<SocketAddr>);

async fn accept(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    client_timeout: Duration,
    _unread: Option<TaskTrackerToken>,
) -> Result<Connection, DispatchError> {
    stream.set_nodelay(true)?;
    // The kernel drops a client that takes nothing for this long. It counts in 31 bits of milliseconds.
    socket2::SockRef::from(&stream)
        .set_tcp_user_timeout(Some(client_timeout.min(Duration::from_millis(i32::MAX as u64))))?;
    let peer = stream.peer_addr().ok();
    let Some(tls) = tls else { return Ok((Either::Left(stream), peer)) };
    let shaken = timeout(HANDSHAKE_TIMEOUT.min(client_timeout), Box::pin(tls.accept(stream)))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let stream = shaken.inspect_err(|error| tracing::debug!(?peer, "no TLS handshake: {error}"))?;
    Ok((Either::Right(Box::new(stream)), peer))
}

fn acceptor(current: &'static ArcSwap<Config>) -> io::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(greenroom_net::http::crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(CertificateResolver(current)));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Gives each handshake the certificate of the config in force.
struct CertificateResolver(&'static ArcSwap<Config>);

impl ResolvesServerCert for CertificateResolver {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.load().tls.clone()
    }
}

impl std::fmt::Debug for CertificateResolver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("CertificateResolver")
    }
}
