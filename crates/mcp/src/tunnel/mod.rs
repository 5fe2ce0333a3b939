//! The gateway's end of the tunnel: takes the WebSocket of `greenroom attach`, and serves the
//! streams that it opens as the user whose key it showed.

pub mod broker;
mod guest;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use actix_http::ws::{self, Codec};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt};
use greenroom_access::{AuthError, Identity};
use greenroom_net::tunnel::socket::Socket;
use greenroom_net::tunnel::{Mux, Side, Stream};
use greenroom_protocol::tunnel::{self, Opening};
use greenroom_util::KeyedSemaphore;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::codec::{Encoder, FramedRead};
use tokio_util::io::StreamReader;

pub use self::guest::TunnelConnection;
use crate::service::McpService;

const MAX_SOCKETS_PER_USER: usize = 64;
/// Of those that the far side opens.
const MAX_STREAMS: usize = 1024;
const MAX_OPENING_BYTES: usize = 16 << 10;
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// The open sockets, by principal.
#[derive(Default)]
pub struct Sockets(KeyedSemaphore<Arc<str>>);

/// Whoever is at the far end of one socket.
#[derive(Clone)]
struct Dialer {
    gateway: &'static McpService,
    pass: Identity,
    mux: Mux,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Denied(#[from] AuthError),
    #[error("this route takes the WebSocket of `greenroom attach`")]
    NoUpgrade,
    #[error("this gateway speaks the subprotocol {}", tunnel::VERSION)]
    Version,
    #[error("the gateway is shutting down")]
    Draining,
    #[error("a user may have at most {MAX_SOCKETS_PER_USER} tunnels open")]
    Crowded,
}

/// Adds the route that takes the WebSocket of `greenroom attach`.
pub fn tunnel_route(config: &mut web::ServiceConfig, gateway: &'static McpService) {
    let handler = move |request, payload| handle(gateway, request, payload);
    config.route(&format!("/{}", tunnel::PATH), web::to(handler));
}

async fn handle(
    gateway: &'static McpService,
    request: HttpRequest,
    payload: web::Payload,
) -> HttpResponse {
    upgrade(gateway, &request, payload)
        .await
        .unwrap_or_else(|refusal| refuse(gateway, &request, &refusal))
}

async fn upgrade(
    gateway: &'static McpService,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, Refusal> {
    let headers = request.headers();
    gateway.authenticator.directory().public_url.allowed_origin(request)?;
    let pass = gateway.authenticator.identify(request, None).await?;
    if !pass.has_key() {
        return Err(AuthError::NoKey.into());
    }
    let mut response = ws::handshake(request.head()).map_err(|_| Refusal::NoUpgrade)?;
    let offered = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).filter_map(|it| it.to_str().ok());
    if !offered.flat_map(|list| list.split(',')).any(|name| name.trim() == tunnel::VERSION) {
        return Err(Refusal::Version);
    }
    if gateway.admission.is_draining() {
        return Err(Refusal::Draining);
    }
    let place = gateway.tunnels.0.try_acquire(pass.principal.id().clone(), MAX_SOCKETS_PER_USER);
    let place = place.ok_or(Refusal::Crowded)?;

    let (socket, messages) = Socket::new(Side::Listener);
    let dialer = Dialer { gateway, pass, mux: socket.mux.clone() };
    actix::spawn(async move {
        dialer.serve(socket, payload).await;
        drop(place);
    });
    let mut codec = Codec::new();
    let body = messages.map(move |message| {
        let mut bytes = BytesMut::new();
        codec.encode(message, &mut bytes).map(|()| bytes.freeze())
    });
    response
        .insert_header((header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(tunnel::VERSION)));
    let body = actix_web::body::BodyStream::new(body);
    Ok(HttpResponse::from(response.body(body)).map_into_boxed_body())
}

fn refuse(gateway: &McpService, request: &HttpRequest, refusal: &Refusal) -> HttpResponse {
    let retry = || Some((header::RETRY_AFTER, 1.into()));
    let (status, reason, header) = match refusal {
        Refusal::Denied(denial) => (denial.status(), denial.reason(), denial.header()),
        Refusal::NoUpgrade => (StatusCode::UPGRADE_REQUIRED, "invalid", None),
        Refusal::Version => (StatusCode::NOT_ACCEPTABLE, "invalid", None),
        Refusal::Draining | Refusal::Crowded => {
            (StatusCode::SERVICE_UNAVAILABLE, "overloaded", retry())
        }
    };
    let error = refusal.to_string();
    let mut response = HttpResponse::build(status).json(json!({"error": error}));
    if let Some((name, value)) = header {
        response.headers_mut().insert(name, value);
    }
    gateway.telemetry.note_refusal(request, greenroom_access::verified_id(request), reason, error);
    response
}

impl Dialer {
    async fn serve(&self, socket: Socket, payload: web::Payload) {
        let bytes = StreamReader::new(payload.map_err(std::io::Error::other));
        let places = Arc::new(Semaphore::new(MAX_STREAMS));
        // A stream that finds no place is closed by being dropped.
        let accept = |stream| {
            if let Ok(place) = places.clone().try_acquire_owned() {
                let dialer = self.clone();
                actix::spawn(async move {
                    dialer.take(stream).await;
                    drop(place);
                });
            }
        };
        let revoked =
            self.gateway.until_denied(|live| self.pass.renewed(&live.directory).is_some());
        let cause = tokio::select! {
            cause = socket.read(FramedRead::new(bytes, Codec::new()), accept) => cause,
            () = revoked => "its key is no longer valid".into(),
            () = self.pass.expired() => "its token has expired".into(),
            () = self.gateway.admission.closing.cancelled() => "the gateway is shutting down".into(),
        };
        let user = greenroom_config::principal_id::subject(self.pass.principal.id());
        tracing::info!(user, "a tunnel has closed: {cause}");
    }

    async fn take(&self, mut stream: Stream) {
        match timeout(OPENING_TIMEOUT, stream.rx.recv(MAX_OPENING_BYTES)).await {
            Ok(Ok(Opening::Fill(offer))) => self.fill(offer, stream).await,
            Ok(Ok(Opening::File(transfer))) => {
                broker::serve(self.gateway, &self.pass, transfer, stream).await;
            }
            Ok(Ok(Opening::Http)) => self.host(stream).await,
            Ok(Ok(Opening::Relay { .. } | Opening::Errand(_)) | Err(_)) | Err(_) => {}
        }
    }
}
