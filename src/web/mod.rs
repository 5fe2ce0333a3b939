//! What the routes for tools and for models do alike with HTTP.

mod body;
pub mod cors;
pub mod held;

use std::convert::Infallible;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::{BoxBody, SizedStream};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use greenroom_protocol::{Json, sse};

pub use self::body::{BodyError, read_body, successful_body};

/// How long a stream may be silent. Proxies give up on one after a minute or so.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
const PIECE: usize = 256 << 10;

/// With the headers that keep proxies from holding events back.
pub fn event_stream(
    events: impl Stream<Item = Result<Bytes, Infallible>> + 'static,
) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(sse::MEDIA_TYPE)
        .insert_header((header::CACHE_CONTROL, "no-cache, no-transform"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events.map_ok(held::unsent))
}

/// actix copies whatever it is given into the connection's buffer, so a large body goes in pieces.
pub fn json(status: StatusCode, json: Json) -> HttpResponse {
    let whole = held::unsent(json.into_bytes());
    let body = if whole.len() <= PIECE {
        BoxBody::new(whole)
    } else {
        let (length, starts) = (whole.len(), (0..whole.len()).step_by(PIECE));
        let piece = move |at| Ok::<_, Infallible>(whole.slice(at..length.min(at + PIECE)));
        BoxBody::new(SizedStream::new(length as u64, stream::iter(starts.map(piece))))
    };
    let mut response = HttpResponse::with_body(status, body);
    let media_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, media_type);
    response
}
