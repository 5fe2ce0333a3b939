//! Reads a provider's successful response, as the vendor's own service would have written it.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Response};
use greenroom_protocol::{Json, Object, sse};
use greenroom_util::pool::Reservation;

use super::aws_events::{self, AwsEventReader};
use crate::wire;

type Reshape = dyn FnOnce(Object) -> Option<Json>;

/// A successful response whose body has not been read. Nothing in it has been masked.
pub struct Incoming {
    pub status: StatusCode,
    /// The beta flags and fields that were left out of the request, because the cloud lacks them.
    pub dropped: Vec<String>,
    response: Response,
    /// The response's headers, if they had to be changed.
    headers: Option<HeaderMap>,
    reshape: Option<Box<Reshape>>,
    /// True if an AWS event stream wraps the model's own events, and false if it has Converse's.
    has_chunks: bool,
}

impl Incoming {
    pub(super) fn new(response: Response) -> Self {
        let status = response.status();
        Self {
            status,
            dropped: Vec::new(),
            response,
            headers: None,
            reshape: None,
            has_chunks: false,
        }
    }

    /// Has a whole answer rewritten as it is read. `reshape` returns None for one that it cannot use.
    pub(super) fn reshaped(self, reshape: impl FnOnce(Object) -> Option<Json> + 'static) -> Self {
        Self { reshape: Some(Box::new(reshape)), ..self }
    }

    /// Takes an AWS event stream to wrap Anthropic's events.
    pub(super) fn with_chunks(self) -> Self {
        Self { has_chunks: true, ..self }
    }

    pub(super) fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers.get_or_insert_with(|| self.response.headers().clone())
    }

    /// Returns the headers.
    pub fn headers(&self) -> &HeaderMap {
        self.headers.as_ref().unwrap_or(self.response.headers())
    }

    /// Whether the body is a stream of events, in any framing.
    pub fn is_stream(&self) -> bool {
        let media_type = wire::media_type(self.headers());
        media_type.starts_with(sse::MEDIA_TYPE) || media_type.starts_with(aws_events::MEDIA_TYPE)
    }

    /// Whether the body is labelled as JSON.
    pub fn is_json(&self) -> bool {
        self.reshape.is_some() || wire::media_type(self.headers()).contains("json")
    }

    /// Reads the whole body, up to `limit` bytes.
    pub async fn whole(
        self,
        limit: usize,
        reservation: Option<&Arc<Reservation>>,
    ) -> Result<Bytes, CallError> {
        let body = BodyReader::new(self.response, limit).reserving(reservation).whole().await?;
        let Some(reshape) = self.reshape else { return Ok(body) };
        let reshaped = wire::parse_json(body)?.object().and_then(reshape);
        let body =
            reshaped.ok_or(CallError::InvalidResponse("it lacks what was asked for"))?.into_bytes();
        if let Some(reservation) = reservation {
            reservation.track(body.len()).await;
        }
        Ok(body)
    }

    /// Reads the body as events, of up to `limit` bytes each.
    pub fn events(self, limit: usize, reservation: Option<&Arc<Reservation>>) -> EventReader {
        if wire::media_type(self.headers()).starts_with(aws_events::MEDIA_TYPE) {
            let reader = AwsEventReader::new(self.response, self.has_chunks, limit, reservation);
            return EventReader(Framing::Aws(reader));
        }
        let mut reader = BodyReader::new(self.response, limit).reserving(reservation);
        reader.expect_events();
        EventReader(Framing::Sse(reader))
    }

    /// Returns the response, for a body that is to be passed on unread.
    pub fn into_response(self) -> Response {
        self.response
    }
}

/// A reader of a stream's events, whatever their framing.
pub struct EventReader(Framing);

enum Framing {
    Sse(BodyReader),
    Aws(AwsEventReader),
}

impl EventReader {
    /// Returns the data of the next event. It is safe to cancel.
    pub async fn next_data(&mut self) -> Result<Option<Bytes>, CallError> {
        match &mut self.0 {
            Framing::Sse(reader) => reader.next_data().await,
            Framing::Aws(reader) => reader.next_data().await,
        }
    }

    /// Returns the name of the event that was last given out, if it had one.
    pub fn event_name(&self) -> Option<&str> {
        match &self.0 {
            Framing::Sse(reader) => reader.event_name(),
            Framing::Aws(reader) => reader.event_name(),
        }
    }

    /// Returns how long it is since any byte came.
    pub fn silent_for(&self) -> Duration {
        match &self.0 {
            Framing::Sse(reader) => reader.silent_for(),
            Framing::Aws(reader) => reader.silent_for(),
        }
    }

    /// Returns the start of the text that has come since the last event.
    pub fn left_over(&self) -> &[u8] {
        match &self.0 {
            Framing::Sse(reader) => reader.left_over(),
            Framing::Aws(_) => &[],
        }
    }

    /// Reads to the end in the background, so that the connection can be used again.
    pub fn release(self) {
        match self.0 {
            Framing::Sse(reader) => reader.release(),
            Framing::Aws(reader) => reader.release(),
        }
    }
}
