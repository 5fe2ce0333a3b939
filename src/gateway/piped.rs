//! HTTP/1.1 on a stream of a tunnel, as a listener speaks it on a socket.

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, map_config};
use actix_web::dev::{AppConfig, Extensions};
use greenroom_actors::tunnel::Stream;

use super::Gateway;
use super::backlog::Backlogged;
use super::listener::{GOODBYE, KEEP_ALIVE};
use super::server::{Routes, app};

/// Serves these routes and no others, until either end hangs up. What `describe` inserts is each
/// request's `conn_data`.
pub async fn serve_stream(
    gateway: &'static Gateway,
    stream: Stream,
    routes: Routes,
    describe: impl Fn(&mut Extensions) + 'static,
) {
    let app = app(gateway).configure(routes).into_factory().map_err(|error| error.error_response());
    let http = HttpService::build()
        .keep_alive(KEEP_ALIVE)
        .client_disconnect_timeout(GOODBYE)
        .h1_allow_half_closed(false)
        .on_connect_ext(move |_, data| describe(data))
        .h1(map_config(app, |()| AppConfig::default()));
    if let Ok(http) = http.new_service(()).await
        && let Err(error) = http.call((Backlogged::new(stream.into_pipe()), None)).await
    {
        tracing::debug!("a connection through a tunnel has broken: {error}");
    }
}
