//! What the routes for tools and for models do alike with HTTP.

mod body;
pub mod cors;
pub mod held;

use std::convert::Infallible;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use greenroom_protocol::sse;

pub use self::body::{BodyError, read_body, successful_body};

/// How long a stream may be silent. Proxies give up on one after a minute or so.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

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
