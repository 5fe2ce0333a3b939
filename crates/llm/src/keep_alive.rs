//! Keeps a client's connection alive while its stream has yet to begin.
//!
//! The status is held back at first, so that a quick failure has its own. After a wait that a load
//! balancer might cut, the client gets a 200 and keep-alives. The call can still fail over then, and a
//! failure comes as an event.

use std::convert::Infallible;
use std::pin::Pin;

use actix_web::HttpResponse;
use actix_web::body::MessageBody;
use bytes::Bytes;
use futures_util::future::Either;
use futures_util::{StreamExt, stream};
use greenroom_access::web::{KEEP_ALIVE, event_stream};
use tokio::time::timeout;

use crate::request::LlmRequest;

/// Returns the response if it is ready soon, and otherwise a stream that leads up to its body. Once the
/// request `is_committed`, that body must be events.
pub async fn respond(
    request: &LlmRequest,
    mut pending: Pin<Box<impl Future<Output = HttpResponse> + 'static>>,
) -> HttpResponse {
    if let Ok(response) = timeout(KEEP_ALIVE, &mut pending).await {
        return response;
    }
    request.is_committed.set(true);
    let keep_alive = Bytes::from_static(request.endpoint.api.keep_alive());
    let first = stream::iter([keep_alive.clone()]);
    let rest = stream::unfold((Either::Left(pending), keep_alive), async |(state, keep_alive)| {
        let mut body = match state {
            Either::Left(mut pending) => match timeout(KEEP_ALIVE, &mut pending).await {
                Ok(response) => response.into_body(),
                Err(_) => return Some((keep_alive.clone(), (Either::Left(pending), keep_alive))),
            },
            Either::Right(body) => body,
        };
        let chunk = std::future::poll_fn(|cx| Pin::new(&mut body).poll_next(cx)).await?.ok()?;
        Some((chunk, (Either::Right(body), keep_alive)))
    });
    event_stream(first.chain(rest).map(Ok::<_, Infallible>))
}
