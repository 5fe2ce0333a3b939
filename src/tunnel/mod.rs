//! The gateway's end of the tunnel: takes the WebSocket of `greenroom attach`, and serves the
//! streams that it opens as the user whose key it showed.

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
use greenroom_actors::tunnel::socket::Socket;
use greenroom_actors::tunnel::{Mux, Side, Stream};
use greenroom_protocol::tunnel::{self, Opening};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::codec::{Encoder, FramedRead};
use tokio_util::io::StreamReader;

pub use self::guest::Guest;
use crate::access::{self, Denial, Pass};
use crate::gateway::Gateway;
use crate::mcp::Places;
use crate::telemetry::{Denied, RequestId};
use crate::transfer::broker;

const MOST_SOCKETS_PER_USER: usize = 64;
/// Of those that the far side opens.
const MOST_STREAMS: usize = 1024;
const LARGEST_OPENING: usize = 16 << 10;
const OPENING_PATIENCE: Duration = Duration::from_secs(30);

/// The open sockets, by principal.
#[derive(Default)]
pub struct Sockets(Places<Arc<str>>);

/// Whoever is at the far end of one socket.
#[derive(Clone)]
struct Dialer {
    gateway: &'static Gateway,
    pass: Pass,
    mux: Mux,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("this route takes the WebSocket of `greenroom attach`")]
    NoUpgrade,
    #[error("this gateway speaks the subprotocol {}", tunnel::VERSION)]
    Version,
    #[error("the gateway is shutting down")]
    Draining,
    #[error("a user may have at most {MOST_SOCKETS_PER_USER} tunnels open")]
    Crowded,
}

pub fn routes(config: &mut web::ServiceConfig) {
    config.route(&format!("/{}", tunnel::PATH), web::to(handle));
}

async fn handle(request: HttpRequest, payload: web::Payload) -> HttpResponse {
    upgrade(&request, payload).await.unwrap_or_else(|refusal| refuse(&request, &refusal))
}

async fn upgrade(request: &HttpRequest, payload: web::Payload) -> Result<HttpResponse, Refusal> {
    let (gateway, headers) = (Gateway::of(request), request.headers());
    access::allowed_origin(headers, &gateway.live.load().config)?;
    let pass = access::identify(request, None).await?;
    if !pass.has_key() {
        return Err(Denial::NoKey.into());
    }
    let mut response = ws::handshake(request.head()).map_err(|_| Refusal::NoUpgrade)?;
    let offered = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).filter_map(|it| it.to_str().ok());
    if !offered.flat_map(|list| list.split(',')).any(|name| name.trim() == tunnel::VERSION) {
        return Err(Refusal::Version);
    }
    if gateway.drain.is_draining() {
        return Err(Refusal::Draining);
    }
    let place = gateway.tunnels.0.take(pass.principal.id().clone(), MOST_SOCKETS_PER_USER);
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

fn refuse(request: &HttpRequest, refusal: &Refusal) -> HttpResponse {
    let retry = || Some((header::RETRY_AFTER, 1.into()));
    let (status, reason, header) = match refusal {
        Refusal::Denied(denial) => (denial.status(), denial.reason(), denial.header()),
        Refusal::NoUpgrade => (StatusCode::UPGRADE_REQUIRED, "invalid", None),
        Refusal::Version => (StatusCode::NOT_ACCEPTABLE, "invalid", None),
        Refusal::Draining | Refusal::Crowded => {
            (StatusCode::SERVICE_UNAVAILABLE, "overloaded", retry())
        }
    };
    let (gateway, error) = (Gateway::of(request), refusal.to_string());
    let mut response = HttpResponse::build(status).json(json!({"error": error}));
    if let Some((name, value)) = header {
        response.headers_mut().insert(name, value);
    }
    let denied = Denied {
        id: RequestId::of(request),
        principal: access::verified_id(request),
        path: request.path(),
        reason,
        error,
    };
    gateway.telemetry.denied(&gateway.live.load().config.telemetry, &denied);
    response
}

impl Dialer {
    async fn serve(&self, socket: Socket, payload: web::Payload) {
        let bytes = StreamReader::new(payload.map_err(std::io::Error::other));
        let places = Arc::new(Semaphore::new(MOST_STREAMS));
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
        let revoked = self.gateway.until_denied(|live| self.pass.renewed(&live.access).is_some());
        let cause = tokio::select! {
            cause = socket.read(FramedRead::new(bytes, Codec::new()), accept) => cause,
            () = revoked => "its key is no longer valid".into(),
            () = self.pass.expired() => "its token has expired".into(),
            () = self.gateway.drain.closing.cancelled() => "the gateway is shutting down".into(),
        };
        let user = access::subject(self.pass.principal.id());
        tracing::info!(user, "a tunnel has closed: {cause}");
    }

    async fn take(&self, mut stream: Stream) {
        match timeout(OPENING_PATIENCE, stream.rx.recv(LARGEST_OPENING)).await {
            Ok(Ok(Opening::Fill(offer))) => self.fill(offer, stream).await,
            Ok(Ok(Opening::File(transfer))) => {
                broker::serve(self.gateway, &self.pass, transfer, stream).await;
            }
            Ok(Ok(Opening::Http)) => self.host(stream).await,
            Ok(Ok(Opening::Relay { .. } | Opening::Errand(_)) | Err(_)) | Err(_) => {}
        }
    }
}
