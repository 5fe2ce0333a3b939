//! Reads bodies, within their limits of size, time and memory.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use actix_web::http::header::{self, ContentEncoding, HeaderMap};
use actix_web::web;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use greenroom_actors::CallError;
use greenroom_actors::http::{Incoming, Response};
use tokio::time::timeout;

use super::held::{REQUESTS, SMALL};
use crate::gateway::{Full, Gateway};

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the request's body did not arrive")]
    Stalled,
    #[error("the request's body must not be compressed")]
    Compressed,
    #[error("overloaded: {0}")]
    Full(Full),
}

const FULL: BodyError =
    BodyError::Full("too many large requests are under way (capacity.requestBytes)");

pub async fn read_body(
    gateway: &Gateway,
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
    let mut read = pin!(gather(gateway, payload, declared, limit));
    // A small body arrives with its head, and is handed over a moment later. It needs no timer.
    if let Some(body) = poll_twice(read.as_mut()).await {
        return body;
    }
    let patience = gateway.live.load().config.client_timeout;
    timeout(patience, read).await.map_err(|_| BodyError::Stalled)?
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

/// Only what has arrived is counted, so a sender that stalls keeps nobody out.
async fn gather(
    gateway: &Gateway,
    mut payload: web::Payload,
    declared: usize,
    limit: usize,
) -> Result<Bytes, BodyError> {
    let (mut body, mut share) = (BytesMut::new(), REQUESTS.share());
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(|_| BodyError::Stalled)?;
        let size = body.len() + chunk.len();
        if size > limit {
            return Err(BodyError::TooLarge(limit));
        }
        let expected = size.max(declared);
        if expected > SMALL {
            if !share.would_fit(expected, gateway.live.load().config.capacity.request_bytes) {
                return Err(FULL);
            }
            share.grow_to(size);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(share.tie_to(body.freeze()))
}

/// The whole body of a response to a request of ours, if its status is a success.
pub async fn successful_body(response: Response, limit: usize) -> Result<Bytes, CallError> {
    if !response.status().is_success() {
        return Err(CallError::Status(response.status().as_u16()));
    }
    Incoming::new(response, limit).whole().await
}
