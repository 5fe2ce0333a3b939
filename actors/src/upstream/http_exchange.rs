//! Sends Streamable HTTP requests and reads their streams. Each request is a POST, made by the
//! thread that waits for its reply.

use std::sync::Arc;
use std::time::Duration;

use awc::http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyItem, BodyReader, Response};
use greenroom_protocol::Json;
use greenroom_protocol::era::Era;
use greenroom_protocol::jsonrpc::{self, Frame, Message, Outcome};
use greenroom_protocol::sse::MEDIA_TYPE;
use greenroom_util::Backoff;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Demux;
use super::demux::parse_call_id;
use super::outgoing::Outgoing;
use super::remote::{Remote, RequestKind, SESSION};
use super::throttle::ReadThrottle;
use crate::call::Headers;

const DEFAULT_RETRY: Duration = Duration::from_millis(500);
const MIN_RETRY: Duration = Duration::from_millis(50);
const MAX_RETRY: Duration = Duration::from_secs(30);
const MAX_ERROR: usize = 64 << 10;

/// Posts one request, and reads its response until the reply comes.
pub async fn post(
    remote: &Remote,
    demux: &Arc<Demux>,
    call: &Outgoing<'_>,
    message: Json,
    mirrored: &[(HeaderName, HeaderValue)],
) -> Result<Outcome, CallError> {
    let kind =
        if call.method == "subscriptions/listen" { RequestKind::Listen } else { RequestKind::Post };
    let response = remote.send(kind, message.into_bytes(), call.headers, mirrored).await?;
    let status = response.status();
    if !status.is_success() {
        // The modern era gives some of its errors a status of their own.
        let own_error = call.era == Era::Modern && matches!(status.as_u16(), 400 | 404);
        let mut body_reader = BodyReader::new(response, MAX_ERROR);
        if own_error
            && let Ok(Some(Err(error))) = read_reply(&mut body_reader, demux, call.id).await
        {
            return Ok(Err(error));
        }
        let in_session = status.as_u16() == 404 && remote.has_session();
        if in_session && let Some(error) = unknown_method(&mut body_reader, demux, call.id).await {
            return Ok(Err(error));
        }
        body_reader.release();
        return Err(CallError::Status(status.as_u16()));
    }
    let media_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    call.begun.set(media_type.is_some_and(|kind| kind.starts_with(MEDIA_TYPE.as_bytes())));
    let session = response.headers().get(SESSION).filter(|_| call.method == "initialize").cloned();
    let outcome = follow(remote, demux, call, response).await?;
    // A refusal may carry a session id too, which is worth nothing.
    if let (Some(session), Ok(_)) = (session, &outcome) {
        remote.always_send(SESSION, session);
    }
    Ok(outcome)
}

/// Returns the error in a 404 response, if it says that the method is unknown. Some legacy servers
/// give this error a 404 too, which then says nothing about the session.
async fn unknown_method(body_reader: &mut BodyReader, demux: &Demux, call: u64) -> Option<Json> {
    let BodyItem::Message(bytes) = body_reader.next().await.ok()?? else { return None };
    let bytes = demux.masker.mask(bytes);
    let Frame::One(Message::Response { id, outcome }) = Frame::parse_bounded(bytes).ok()? else {
        return None;
    };
    let error = outcome?.err().filter(|_| parse_call_id(&id) == Some(call))?;
    (jsonrpc::error_code(&error) == Some(jsonrpc::METHOD_NOT_FOUND)).then_some(error)
}

/// Reads until the reply comes. A legacy server may end the stream early and have us resume it.
async fn follow(
    remote: &Remote,
    demux: &Arc<Demux>,
    call: &Outgoing<'_>,
    response: Response,
) -> Result<Outcome, CallError> {
    let mut body_reader = BodyReader::new(response, call.limit).reserving(call.reply);
    let mut cursor = Cursor::default();
    loop {
        let cut = match read_reply(&mut body_reader, demux, call.id).await {
            Ok(Some(outcome)) => {
                body_reader.release();
                return Ok(outcome);
            }
            Ok(None) => CallError::InvalidResponse("it ended without a result or an error"),
            Err(lost @ CallError::Lost(_)) => lost,
            Err(error) => return Err(error),
        };
        cursor.advance(&body_reader);
        if call.era == Era::Modern || cursor.last_event.is_none() {
            return Err(cut);
        }
        sleep(cursor.retry).await;
        // No failure from here on may look like one that allows sending the call again.
        call.begun.set(true);
        let resumed = Box::pin(cursor.get(remote, call.headers, call.limit)).await;
        body_reader = resumed.map_err(|_| cut)?.reserving(call.reply);
    }
}

async fn read_reply(
    body_reader: &mut BodyReader,
    demux: &Arc<Demux>,
    call: u64,
) -> Result<Option<Outcome>, CallError> {
    let mut throttle = ReadThrottle::default();
    while let Some(piece) = body_reader.next().await? {
        // Some servers of the older transport open their stream for any method.
        let BodyItem::Message(bytes) = piece else { return Err(CallError::Status(405)) };
        let size = bytes.len();
        if let Some(outcome) = demux.receive_for(call, bytes).await? {
            return Ok(Some(outcome));
        }
        throttle.spend(size).await;
    }
    Ok(None)
}

/// The position and the delay with which a stream is resumed.
struct Cursor {
    last_event: Option<HeaderValue>,
    retry: Duration,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { last_event: None, retry: DEFAULT_RETRY }
    }
}

impl Cursor {
    fn advance(&mut self, body_reader: &BodyReader) {
        let latest = body_reader.last_event_id().and_then(|id| HeaderValue::from_str(&id).ok());
        self.last_event = latest.or(self.last_event.take());
        self.retry = body_reader.retry.unwrap_or(self.retry).clamp(MIN_RETRY, MAX_RETRY);
    }

    async fn get(
        &self,
        remote: &Remote,
        own: Option<&Headers>,
        limit: usize,
    ) -> Result<BodyReader, CallError> {
        let resume =
            self.last_event.clone().map(|id| (HeaderName::from_static("last-event-id"), id));
        let response =
            remote.send(RequestKind::GetStream, Bytes::new(), own, resume.as_slice()).await?;
        match response.status() {
            status if status.is_success() => Ok(BodyReader::new(response, limit)),
            status => Err(CallError::Status(status.as_u16())),
        }
    }
}

/// Keeps a legacy server's GET stream open, for as long as the server has one.
pub async fn listen(remote: &Remote, demux: &Arc<Demux>, opened: &Notify) {
    let mut cursor = Cursor::default();
    let (mut has_stream, mut idle_rounds) = (false, 0);
    loop {
        let limit = demux.server.spec.load().sizes.result;
        let stream = cursor.get(remote, None, limit).await;
        opened.notify_one();
        let began = tokio::time::Instant::now();
        match stream {
            Ok(mut body_reader) => {
                has_stream = true;
                let _ = read_stream(&mut body_reader, demux).await;
                cursor.advance(&body_reader);
            }
            // These mean "not now", and the others "never".
            Err(CallError::Status(408 | 409 | 429)) if !has_stream => {}
            Err(CallError::Status(400..500)) if !has_stream => return,
            Err(_) => {
                cursor.last_event = None;
                demux.probe_now.notify_one();
            }
        }
        idle_rounds = if began.elapsed() < DEFAULT_RETRY { (idle_rounds + 1).min(8) } else { 0 };
        sleep(Backoff::new(cursor.retry, MAX_RETRY).after(idle_rounds)).await;
    }
}

/// Passes on the messages of a stream that belongs to no one call.
pub async fn read_stream(
    body_reader: &mut BodyReader,
    demux: &Arc<Demux>,
) -> Result<(), CallError> {
    let mut throttle = ReadThrottle::default();
    while let Some(piece) = body_reader.next().await? {
        let BodyItem::Message(bytes) = piece else { continue };
        let size = bytes.len();
        if !demux.receive(bytes) {
            throttle.spend(size).await;
        }
    }
    Ok(())
}
