//! Implements the smallest possible proxy on actix-web and awc, as a baseline. It reads no body, so it
//! shows what the stack costs.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use actix_web::body::SizedStream;
use actix_web::error::ErrorBadGateway;
use actix_web::http::Uri;
use actix_web::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use tokio::net::TcpStream;

use super::process::{self, Process};
use crate::Result;

/// Pooled connections must outlast the other candidates' turns.
const KEEP_ALIVE: Duration = Duration::from_secs(600);

/// A process that runs the minimal proxy.
pub struct BareProxy {
    pub process: Process,
    pub base: String,
}

impl BareProxy {
    /// Starts the proxy in front of `upstream`.
    pub async fn before(upstream: SocketAddr) -> Result<Self> {
        let address = process::free_address()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--bare-proxy").args([address, upstream].map(|it| it.to_string()));
        let process = Process::spawn(&mut command)?;
        process::listening(address).await.ok_or("the bare proxy did not start")?;
        Ok(Self { process, base: format!("http://{address}") })
    }
}

struct Upstream {
    client: awc::Client,
    origin: Uri,
}

fn client(upstream: SocketAddr) -> awc::Client {
    // awc has no option for TCP_NODELAY.
    let connect = move |to: ConnectInfo<Uri>| async move {
        let socket = TcpStream::connect(upstream).await.map_err(ConnectError::Io)?;
        socket.set_nodelay(true).map_err(ConnectError::Io)?;
        Ok::<_, ConnectError>(Connection::new(to.request().clone(), socket))
    };
    let connector = awc::Connector::new().connector(actix_service::fn_service(connect));
    let pool = connector.limit(0).conn_keep_alive(KEEP_ALIVE).conn_lifetime(KEEP_ALIVE);
    let builder = awc::Client::builder().connector(pool).no_default_headers();
    builder.disable_redirects().disable_timeout().finish()
}

async fn relay(
    request: HttpRequest,
    body: web::Bytes,
    upstream: web::Data<Upstream>,
) -> actix_web::Result<HttpResponse> {
    let mut target = upstream.origin.clone().into_parts();
    target.path_and_query = request.uri().path_and_query().cloned();
    let mut onward = upstream.client.post(target).no_decompress();
    if let Some(kind) = request.headers().get(CONTENT_TYPE) {
        onward = onward.insert_header((CONTENT_TYPE, kind.clone()));
    }
    let answer = onward.send_body(body).await.map_err(ErrorBadGateway)?;

    let mut reply = HttpResponse::build(answer.status());
    if let Some(kind) = answer.headers().get(CONTENT_TYPE) {
        reply.insert_header((CONTENT_TYPE, kind.clone()));
    }
    let length = answer.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let length = length.ok_or_else(|| ErrorBadGateway("the answer has no length"))?;
    Ok(reply.body(SizedStream::new(length, answer)))
}

/// Forwards the requests that arrive at `address` to `upstream`.
pub async fn serve(address: SocketAddr, upstream: SocketAddr) -> Result<()> {
    let origin: Uri = format!("http://{upstream}").parse()?;
    let server = HttpServer::new(move || {
        let upstream = Upstream { client: client(upstream), origin: origin.clone() };
        App::new().app_data(web::Data::new(upstream)).default_service(web::to(relay))
    });
    let server = server.tcp_nodelay(true).keep_alive(KEEP_ALIVE).disable_signals();
    Ok(server.bind(address)?.run().await?)
}
