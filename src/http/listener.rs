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
use actix_http::{HttpService, Request};
use actix_server::ServerBuilder;
use actix_service::{
    IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, fn_factory, fn_service,
    map_config,
};
use actix_web::dev::{AppConfig, ServiceResponse};
use arc_swap::ArcSwap;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use greenroom_access::ClientConnection;
use greenroom_config::Config;
use greenroom_util::pool::{FairPool, ShedOrder};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::drain::ListenerDrain;
use super::middleware::Middleware;
use super::transport::PacedTransport;

/// How long an idle connection is kept. It is longer than clients and balancers keep one, so that they are the ones to close it.
pub const KEEP_ALIVE: Duration = Duration::from_secs(120);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a closing connection waits for its client to close too.
pub const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Without this bound, the kernel would keep megabytes of each unread reply, outside any budget.
const MAX_UNSENT_IN_KERNEL: u32 = 128 << 10;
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

/// Adds a socket to the server. Each worker calls `app` once.
pub fn serve<A, S>(
    server: ServerBuilder,
    (socket, is_for_clients): (TcpListener, bool),
    Middleware { admission, drain }: Middleware,
    config: &'static ArcSwap<Config>,
    app: impl Fn() -> A + Clone + Send + 'static,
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
    let unidentified = FairPool::of_units("too many connections show no key", 0, ShedOrder::Oldest);
    server.listen(socket.local_addr()?.to_string(), socket, move || {
        if let Some(drain) = drain {
            drain.add_worker();
        }
        actix::spawn(crate::allocator::release_free_memory());
        let app = app().into_factory().map_err(|error| error.error_response());
        let stopping = stopping.clone();
        let http = HttpService::build()
            .on_connect_ext(move |transport: &PacedTransport<_>, data| {
                transport.insert_into(data);
                drain.iter().for_each(|drain| drain.connected(data));
            })
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(HEAD_TIMEOUT)
            .client_disconnect_timeout(DISCONNECT_TIMEOUT)
            // Without this, a client's disconnect would drop neither its handler nor its stream.
            .h1_allow_half_closed(false)
            // Closes the idle connections, which would otherwise hold up a shutdown.
            .graceful_shutdown_signal(move || {
                let stopping = stopping.clone();
                async move { stopping.notified().await }
            })
            .h1(map_config(app, |()| AppConfig::default()));
        let (tls, unidentified) = (tls.clone(), unidentified.clone());
        fn_factory(move || {
            let (tls, unidentified, http) =
                (tls.clone(), unidentified.clone(), http.new_service(()));
            async move {
                let http = Rc::new(http.await?);
                Ok::<_, ()>(fn_service(move |stream: TcpStream| {
                    let (abort, aborted) = AbortHandle::new_pair();
                    unidentified.set_limit(admission.room_for_unidentified(is_for_clients));
                    let connection = ClientConnection::open(admission, Some(&unidentified), abort);
                    let (unread, http) = (drain.map(ListenerDrain::accepted), http.clone());
                    let accepted = accept(stream, tls.clone(), admission.client_timeout(), unread);
                    let serve = async move {
                        let (stream, peer) = accepted.await?;
                        http.call((PacedTransport::new(stream, has_hung_up, connection), peer))
                            .await
                    };
                    Abortable::new(serve, aborted).map(|served| served.unwrap_or(Ok(())))
                }))
            }
        })
    })
}

type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

fn has_hung_up(socket: &Socket) -> bool {
    let tcp = match socket {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => tls.get_ref().0,
    };
    poll(&mut [PollFd::new(tcp, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

async fn accept(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    client_timeout: Duration,
    _unread: Option<TaskTrackerToken>,
) -> Result<(Socket, Option<SocketAddr>), DispatchError> {
    stream.set_nodelay(true)?;
    let socket = socket2::SockRef::from(&stream);
    socket.set_tcp_notsent_lowat(MAX_UNSENT_IN_KERNEL)?;
    // The kernel drops a client that takes nothing for this long. It counts in 31 bits of milliseconds.
    socket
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
