//! Reads bodies, within their limits of size, time and memory.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use actix_web::http::header::{self, ContentEncoding, HeaderMap};
use actix_web::web;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::admission::{Admission, Overloaded};
use crate::memory::{MAX_UNCOUNTED_BYTES, REQUESTS};

/// Why a request's body was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the request's body did not arrive")]
    Stalled,
    #[error("the request's body must not be compressed")]
    Compressed,
    #[error("overloaded: {0}")]
    Overloaded(Overloaded),
}

const OVERLOADED: BodyError =
    BodyError::Overloaded("too many large requests are under way (capacity.requestBytes)");

/// Reads a whole body of at most `limit` bytes, within `clientTimeout` and `capacity.requestBytes`.
pub async fn read_body(
    admission: &Admission,
    headers: &HeaderMap,
    payload: web::Payload,
    limit: usize,
) -> Result<Bytes, BodyError> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let declared = text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(0);
    if declared > limit {
        return Err(BodyError::TooLarge(limit));
    }
    // Some clients put a character set here, which says nothing.
    let encoding = text(header::CONTENT_ENCODING).and_then(|it| it.parse::<ContentEncoding>().ok());
    if encoding.is_some_and(|encoding| encoding != ContentEncoding::Identity) {
        return Err(BodyError::Compressed);
    }
    let mut read = pin!(collect_body(admission, payload, declared, limit));
    // A small body arrives with its head, and is handed over a moment later. It needs no timer.
    if let Some(body) = poll_twice(read.as_mut()).await {
        return body;
    }
    timeout(admission.client_timeout(), read).await.map_err(|_| BodyError::Stalled)?
}

async fn poll_twice<T>(mut future: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    let mut first = true;
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if std::mem::take(&mut first) => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
    })
    .await
}

/// Collects a body's chunks. Only what has arrived is counted, so a sender that stalls keeps nobody
/// out.
async fn collect_body(
    admission: &Admission,
    mut payload: web::Payload,
    declared: usize,
    limit: usize,
) -> Result<Bytes, BodyError> {
    let (mut body, mut reservation) = (BytesMut::new(), REQUESTS.reserve());
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(|_| BodyError::Stalled)?;
        let size = body.len() + chunk.len();
        if size > limit {
            return Err(BodyError::TooLarge(limit));
        }
        let expected = size.max(declared);
        if expected > MAX_UNCOUNTED_BYTES {
            if !reservation.would_fit(expected, admission.capacity().request_bytes) {
                return Err(OVERLOADED);
            }
            reservation.grow_to(size);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(reservation.tie_to(body.freeze()))
}
