//! Holds the HTTP helpers that the routes for tools and for models share.

mod body;
pub mod cors;

use std::convert::Infallible;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::{BoxBody, SizedStream};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use greenroom_protocol::jsonrpc::Outgoing;
use greenroom_protocol::sse;

pub use self::body::{BodyError, read_body};
pub use crate::memory::unsent;

/// How long a stream may be silent. Proxies give up on one after a minute or so.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 256 << 10;

/// Returns a response of server-sent events, with the headers that keep proxies from holding them back.
pub fn event_stream(
    events: impl Stream<Item = Result<Bytes, Infallible>> + 'static,
) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(sse::MEDIA_TYPE)
        .insert_header((header::CACHE_CONTROL, "no-cache, no-transform"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events.map_ok(unsent))
}

/// Returns a JSON response. actix copies whatever it is given into the connection's buffer, so a large
/// body goes in chunks.
pub fn json(status: StatusCode, json: impl Into<Outgoing>) -> HttpResponse {
    let body = match json.into() {
        Outgoing::Joined(small) if small.text().len() <= CHUNK_BYTES => {
            BoxBody::new(unsent(small.into_bytes()))
        }
        large => {
            let (size, parts) = (large.size() as u64, large.into_parts().map(unsent));
            let chunks = parts.into_iter().flat_map(chunks).map(Ok::<_, Infallible>);
            BoxBody::new(SizedStream::new(size, stream::iter(chunks)))
        }
    };
    let mut response = HttpResponse::with_body(status, body);
    let media_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, media_type);
    response
}

fn chunks(mut rest: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| rest.split_to(rest.len().min(CHUNK_BYTES)))
    })
}
