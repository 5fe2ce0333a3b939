//! Reads AWS's binary event stream, and gives each event as JSON.
//!
//! One of Converse's events is its payload under its type, as in `{"messageStop": {...}}`. Where the
//! stream wraps Anthropic's events, those are given as they are, and an exception becomes an `error`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use greenroom_llm_format::{ApiFormat, errors};
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Response};
use greenroom_protocol::{Json, Object};
use greenroom_util::pool::Reservation;

use crate::wire;

pub const MEDIA_TYPE: &str = "application/vnd.amazon.eventstream";
const CORRUPT: CallError = CallError::InvalidResponse("its event stream is corrupt");

/// Returns the status that other APIs give the failure which one of Bedrock's exceptions names.
pub fn exception_status(name: &str) -> Option<u16> {
    match name.to_ascii_lowercase().trim_end_matches("exception") {
        "validation" => Some(400),
        "throttling" | "servicequotaexceeded" => Some(429),
        "internalserver" => Some(500),
        "modelerror" | "modelstreamerror" => Some(502),
        "serviceunavailable" | "modelnotready" => Some(503),
        "modeltimeout" => Some(504),
        _ => None,
    }
}

/// Turns the bytes of a stream into events.
struct Decoder {
    frames: MessageFrameDecoder,
    unread: BytesMut,
    /// The bytes that have come since the last frame ended.
    pending: usize,
    has_chunks: bool,
    name: Option<String>,
}

impl Decoder {
    fn new(has_chunks: bool) -> Self {
        let frames = MessageFrameDecoder::new_with_size_limits();
        Self { frames, unread: BytesMut::new(), pending: 0, has_chunks, name: None }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        self.pending += bytes.len();
    }

    /// Returns the next event that has come whole.
    fn next(&mut self) -> Result<Option<Json>, CallError> {
        while let DecodedFrame::Complete(frame) =
            self.frames.decode_frame(&mut self.unread).map_err(|_| CORRUPT)?
        {
            self.pending = self.unread.len();
            let header = |name: &str| {
                let found = frame.headers().iter().find(|header| header.name().as_str() == name);
                found.and_then(|it| Some(it.value().as_string().ok()?.as_str())).unwrap_or_default()
            };
            let payload = || wire::parse_json(frame.payload().clone());
            let event = match (header(":message-type"), header(":event-type")) {
                ("event", "chunk") if self.has_chunks => self.chunk(&payload()?)?,
                ("event", _) if self.has_chunks => continue,
                ("event", name) => under(name, payload()?),
                ("exception", _) => {
                    let members = payload().ok().and_then(|it| it.object()).unwrap_or_default();
                    let message = members.string("message").or(members.string("Message"));
                    self.exception(header(":exception-type"), &message.unwrap_or_default())
                }
                ("error", _) => self.exception(header(":error-code"), header(":error-message")),
                _ => return Err(CORRUPT),
            };
            return Ok(Some(event));
        }
        Ok(None)
    }

    fn chunk(&mut self, payload: &Json) -> Result<Json, CallError> {
        let text = payload.at(&["bytes"]).and_then(|it| it.string()).ok_or(CORRUPT)?;
        let event = wire::parse_json(BASE64_STANDARD.decode(&*text).map_err(|_| CORRUPT)?.into())?;
        let name = event.at(&["type"]).and_then(|it| it.string());
        // The name goes on a line of the client's stream.
        self.name = name.filter(|it| !it.contains(char::is_control)).map(|it| it.to_string());
        Ok(event)
    }

    fn exception(&mut self, name: &str, message: &str) -> Json {
        let message = if message.is_empty() { name } else { message };
        let status = exception_status(name);
        if self.has_chunks {
            self.name = Some("error".into());
            return errors::body(ApiFormat::Anthropic, status.unwrap_or(502), message, None, None);
        }
        let name = if name.ends_with("Exception") { name } else { "internalServerException" };
        under(name, Object::default().with("message", Json::of(message)).to_json())
    }
}

fn under(name: &str, payload: Json) -> Json {
    Object::from_iter([(name.into(), payload)]).to_json()
}

/// A reader of the events in a response's body.
pub struct AwsEventReader {
    response: Response,
    decoder: Decoder,
    limit: usize,
    reservation: Option<Arc<Reservation>>,
    last_read: Instant,
    has_ended: bool,
}

impl AwsEventReader {
    /// Makes a reader that accepts up to `limit` bytes in each event. With `has_chunks`, the stream
    /// wraps Anthropic's events.
    pub fn new(
        response: Response,
        has_chunks: bool,
        limit: usize,
        reservation: Option<&Arc<Reservation>>,
    ) -> Self {
        let (decoder, reservation) = (Decoder::new(has_chunks), reservation.cloned());
        Self { response, decoder, limit, reservation, last_read: Instant::now(), has_ended: false }
    }

    /// Returns the next event. It is safe to cancel.
    pub async fn next_data(&mut self) -> Result<Option<Bytes>, CallError> {
        let broken = || CallError::Lost("the connection broke during the reply".into());
        while !self.has_ended {
            if let Some(reservation) = &self.reservation {
                reservation.track(self.decoder.pending).await;
            }
            if let Some(event) = self.decoder.next()? {
                return Ok(Some(event.into_bytes()));
            } else if self.decoder.pending > self.limit {
                return Err(CallError::TooLarge(self.limit));
            }
            let next = self.response.next().await;
            (self.has_ended, self.last_read) = (!matches!(next, Some(Ok(_))), Instant::now());
            match next {
                Some(Ok(bytes)) => self.decoder.push(&bytes),
                None if self.decoder.pending == 0 => {}
                None | Some(Err(_)) => return Err(broken()),
            }
        }
        Ok(None)
    }

    /// Returns the type of the last of Anthropic's events.
    pub fn event_name(&self) -> Option<&str> {
        self.decoder.name.as_deref()
    }

    /// Returns how long it is since any byte came.
    pub fn silent_for(&self) -> Duration {
        self.last_read.elapsed()
    }

    /// Reads to the end in the background.
    pub fn release(self) {
        if !self.has_ended {
            BodyReader::new(self.response, self.limit).release();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `messageStop` event and a `throttlingException`.
    const FRAMES: &str = "\
        AAAAWQAAADB2+EJ/DTptZXNzYWdlLXR5cGUHAAVldmVudAs6ZXZlbnQtdHlwZQcAC21lc3NhZ2VTdG9weyJzdG9w\
        UmVhc29uIjoiZW5kX3R1cm4ife9PAscAAABjAAAAQM1sk2QNOm1lc3NhZ2UtdHlwZQcACWV4Y2VwdGlvbg86ZXhj\
        ZXB0aW9uLXR5cGUHABN0aHJvdHRsaW5nRXhjZXB0aW9ueyJtZXNzYWdlIjoiV2FpdC4iffVPV7Q=";

    fn events(bytes: &[u8], size: usize) -> Result<Vec<String>, CallError> {
        let (mut decoder, mut events) = (Decoder::new(false), Vec::new());
        for piece in bytes.chunks(size) {
            decoder.push(piece);
            while let Some(event) = decoder.next()? {
                events.push(event.text().into());
            }
        }
        Ok(events)
    }

    #[test]
    fn a_stream_gives_the_same_events_however_it_is_cut() {
        let bytes = BASE64_STANDARD.decode(FRAMES).unwrap();
        let expected = [
            r#"{"messageStop":{"stopReason":"end_turn"}}"#,
            r#"{"throttlingException":{"message":"Wait."}}"#,
        ];
        (1..=bytes.len()).for_each(|size| assert_eq!(events(&bytes, size).unwrap(), expected));
    }

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let bytes = BASE64_STANDARD.decode(FRAMES).unwrap();
        for index in 0..bytes.len() {
            let mut spoilt = bytes.clone();
            spoilt[index] ^= 0x10;
            assert_eq!(events(&spoilt, 7), Err(CORRUPT), "{index}");
        }
    }
}
