//! Speaks HTTP/1.1 on a stream of a tunnel, as a listener does on a socket.

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, map_config};
use actix_web::dev::AppConfig;
use futures_util::future::AbortHandle;
use greenroom_access::ClientConnection;
use greenroom_mcp::{McpService, TunnelConnection};
use greenroom_net::tunnel::Stream;

use super::listener::{DISCONNECT_TIMEOUT, KEEP_ALIVE};
use super::middleware::Middleware;
use super::transport::PacedTransport;

/// Serves the MCP routes and no others, until either end hangs up.
pub async fn serve(
    middleware: Middleware,
    mcp: &'static McpService,
    stream: Stream,
    connection: TunnelConnection,
) {
    let app = middleware.app().configure(|config| greenroom_mcp::routes(config, mcp));
    let app = app.into_factory().map_err(|error| error.error_response());
    let http = HttpService::build()
        .keep_alive(KEEP_ALIVE)
        .client_disconnect_timeout(DISCONNECT_TIMEOUT)
        .h1_allow_half_closed(false)
        .on_connect_ext(move |transport: &PacedTransport<_>, data| {
            transport.insert_into(data);
            connection.clone().insert_into(data);
        })
        .h1(map_config(app, |()| AppConfig::default()));
    // The tunnel closes the stream when that is shed, so nothing aborts this.
    let accounted = ClientConnection::open(middleware.admission, None, AbortHandle::new_pair().0);
    let transport = PacedTransport::new(stream.into_pipe(), |_| false, accounted);
    if let Ok(http) = http.new_service(()).await
        && let Err(error) = http.call((transport, None)).await
    {
        tracing::debug!("a connection through a tunnel has broken: {error}");
    }
}
