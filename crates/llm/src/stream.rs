//! Relays a stream event by event. It ends as its API ends one only if the provider finished; in every
//! other case the last thing that the client reads is an error.

use std::convert::Infallible;
use std::sync::Arc;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_access::web::{KEEP_ALIVE, event_stream};
use greenroom_llm_format::chat::StreamTranslator;
use greenroom_llm_format::meter::StreamStatus;
use greenroom_llm_format::{ApiFormat, errors};
use greenroom_net::CallError;
use greenroom_protocol::redact::Redactor;
use greenroom_protocol::{Json, sse};
use tokio::time::timeout;

use crate::call::ModelCall;
use crate::endpoint::{InferenceKind, Operation};
use crate::error::LlmError;
use crate::objects::OwnerRecorder;
use crate::platform::EventReader;
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::upstream_request::{ResponseMode, UpstreamRequest};
use crate::wire;

const DONE: &[u8] = b"[DONE]";

struct Relay {
    incoming: Box<EventReader>,
    first: Option<Bytes>,
    provider: Arc<Provider>,
    call: ModelCall,
    client: ApiFormat,
    /// True if the client's API ends a stream with `[DONE]`.
    sends_done: bool,
    /// True if the client's API names its events.
    names_events: bool,
    translation: Option<StreamTranslator>,
    hide_usage: bool,
    /// True once the answer is complete, though its usage may be yet to come.
    finished: bool,
    out: Vec<u8>,
    recorder: Option<Box<OwnerRecorder>>,
    /// An event in `out` whose ids must be recorded before the client reads it.
    unrecorded: Option<Json>,
}

/// The way in which a stream ended.
enum StreamEnd {
    Complete,
    /// The provider's error is in the output already.
    Reported,
    Broken(CallError),
    /// The gateway ended it, through no fault of the provider.
    Interrupted(LlmError),
}

/// Returns the response that relays a stream, whose `first` event has been read. It ends early if the
/// request is [interrupted](LlmRequest::interrupted).
pub fn respond(
    request: &LlmRequest,
    incoming: Box<EventReader>,
    first: Bytes,
    outbound: UpstreamRequest,
    call: ModelCall,
) -> HttpResponse {
    let (client, operation) = (request.endpoint.format, &request.endpoint.operation);
    let relay = Relay {
        incoming,
        first: Some(first),
        call,
        client,
        sends_done: matches!(
            operation,
            Operation::Inference(InferenceKind::Chat | InferenceKind::Completions)
        ),
        names_events: client == ApiFormat::Anthropic
            || matches!(operation, Operation::Inference(InferenceKind::Responses)),
        hide_usage: matches!(outbound.response_mode, ResponseMode::Verbatim { hide_usage: true }),
        translation: match &outbound.response_mode {
            ResponseMode::Chat { model, include_usage } => Some(StreamTranslator::new(
                outbound.provider.spec.format,
                wire::response_meta(model),
                *include_usage,
            )),
            ResponseMode::Verbatim { .. }
            | ResponseMode::Embeddings { .. }
            | ResponseMode::Images { .. } => None,
        },
        provider: outbound.provider,
        recorder: outbound.recorder,
        unrecorded: None,
        finished: false,
        out: Vec::new(),
    };
    let interrupted = Box::pin(request.interrupted());
    let events = stream::unfold(Some((relay, interrupted)), async |state| {
        let (mut relay, mut interrupted) = state?;
        let end = tokio::select! {
            biased;
            error = &mut interrupted => Some(StreamEnd::Interrupted(error)),
            end = relay.advance() => end,
        };
        Some(match end {
            None => (Bytes::from(std::mem::take(&mut relay.out)), Some((relay, interrupted))),
            Some(end) => (relay.end(end), None),
        })
    });
    event_stream(events.map(Ok::<_, Infallible>))
}

impl Relay {
    /// Reads until there is something to write, or the stream has ended.
    async fn advance(&mut self) -> Option<StreamEnd> {
        let end = self.read().await;
        if let (Some(event), Some(recorder)) = (self.unrecorded.take(), &mut self.recorder) {
            Box::pin(recorder.record_or_warn(&event)).await;
        }
        end
    }

    async fn read(&mut self) -> Option<StreamEnd> {
        if let Some(end) = self.first.take().and_then(|first| self.take(first)) {
            return Some(end);
        }
        while self.out.is_empty() {
            let time_left =
                self.provider.spec.idle_timeout.saturating_sub(self.incoming.silent_for());
            let end = match timeout(time_left.min(KEEP_ALIVE), self.incoming.next_data()).await {
                Ok(Ok(Some(data))) => self.take(data),
                Ok(Ok(None)) => self.bare_error().or_else(|| Some(self.ended())),
                Ok(Err(cause)) => self.bare_error().or(Some(StreamEnd::Broken(cause))),
                Err(_) if self.incoming.silent_for() >= self.provider.spec.idle_timeout => {
                    Some(StreamEnd::Broken(CallError::TimedOut))
                }
                // Google's SDK takes a comment for the start of an error.
                Err(_) if self.client == ApiFormat::Gemini => None,
                Err(_) => {
                    self.out.extend(sse::keep_alive());
                    None
                }
            };
            if end.is_some() {
                return end;
            }
        }
        None
    }

    /// Handles the error with which Gemini ends a failed stream, as plain JSON outside any event.
    fn bare_error(&mut self) -> Option<StreamEnd> {
        let rest = Bytes::copy_from_slice(self.incoming.left_over().trim_ascii());
        wire::parse_json(rest.clone()).ok()?.object()?.get("error")?;
        self.take(rest)
    }

    fn ended(&self) -> StreamEnd {
        if self.finished {
            StreamEnd::Complete
        } else {
            StreamEnd::Broken(CallError::Lost("the stream ended before the answer did".into()))
        }
    }

    fn take(&mut self, data: Bytes) -> Option<StreamEnd> {
        if data.trim_ascii() == DONE {
            return Some(StreamEnd::Complete);
        }
        let event = match wire::parse_json(data) {
            Ok(event) => self.provider.platform.masks().answers.json(event),
            Err(cause) => return Some(StreamEnd::Broken(cause)),
        };
        let status = self.call.meter().map_or(StreamStatus::More, |meter| meter.observe(&event));
        let masks = Arc::clone(&self.provider.platform.masks());
        let mask = &masks.errors;
        if let StreamStatus::Error(message) = &status {
            match self.translation {
                Some(_) => self.write_error(&mask.text(message)),
                None => self.write_event(mask.json(event)),
            }
            return Some(StreamEnd::Reported);
        }
        let has_failed = status == StreamStatus::Last && event.mentions(r#""response.failed""#);
        let event = if has_failed { with_masked_error(event, mask) } else { event };
        if self.recorder.as_ref().is_some_and(|recorder| recorder.is_interested(&event)) {
            self.unrecorded = Some(event.clone());
        }
        match &mut self.translation {
            Some(chunks) => {
                for chunk in chunks.push(&event) {
                    // A model that gives up is an error only in the client's API.
                    let is_error = chunk.text().starts_with(r#"{"error""#);
                    self.out.extend(sse::named(None, chunk));
                    if is_error {
                        return Some(StreamEnd::Reported);
                    }
                }
            }
            None if self.hide_usage => {
                if let Some(event) = without_usage(event) {
                    self.write_event(event);
                }
            }
            None => self.write_event(event),
        }
        // Another choice may begin after one has finished. Anthropic has only one, and pings after it.
        self.finished = status == StreamStatus::Finished
            || (self.finished && self.provider.spec.format == ApiFormat::Anthropic);
        matches!(status, StreamStatus::Last).then_some(StreamEnd::Complete)
    }

    fn write_event(&mut self, event: Json) {
        let name = self
            .incoming
            .event_name()
            .map(|name| self.provider.platform.masks().answers.text(name));
        self.out.extend(sse::named(name.as_deref(), event));
    }

    fn write_error(&mut self, message: &str) {
        let mut error =
            errors::body(self.client, 502, message, None, None).object().unwrap_or_default();
        if self.names_events && self.client == ApiFormat::OpenAi {
            // The Responses API has these at the top, though its SDKs raise on the usual shape too.
            error = error
                .with("type", Json::of("error"))
                .with("code", Json::of("server_error"))
                .with("message", Json::of(message));
        }
        self.out.extend(sse::named(self.names_events.then_some("error"), error.to_json()));
    }

    /// Returns the last bytes. The call is settled before they go, so a client that has read them
    /// sees it in its usage.
    fn end(mut self, end: StreamEnd) -> Bytes {
        let interrupted = matches!(end, StreamEnd::Interrupted(_));
        let failure = match end {
            StreamEnd::Complete => {
                let last =
                    self.translation.as_mut().map(StreamTranslator::finish).unwrap_or_default();
                last.into_iter().for_each(|chunk| self.out.extend(sse::named(None, chunk)));
                if self.sends_done {
                    self.out.extend([b"data: ", DONE, b"\n\n"].concat());
                }
                None
            }
            StreamEnd::Reported => Some(
                self.provider
                    .upstream_error(CallError::Lost("it reported an error in its stream".into())),
            ),
            StreamEnd::Interrupted(error) => {
                self.write_error(&error.to_string());
                Some(error)
            }
            StreamEnd::Broken(cause) => {
                let error = self.provider.upstream_error(cause);
                self.write_error(&error.to_string());
                Some(error)
            }
        };
        if !interrupted {
            self.provider.record_outcome(failure.as_ref());
        }
        match failure {
            Some(error) => drop(self.call.fail(error)),
            None => {
                self.incoming.release();
                self.call.succeed();
            }
        }
        self.out.into()
    }
}

/// Masks the error of a failed response. The rest of the event is the user's data.
fn with_masked_error(event: Json, mask: &Redactor) -> Json {
    let (Some(mut members), Some(error)) = (event.object(), event.at(&["response", "error"]))
    else {
        return event;
    };
    members.edit("response", |response| response.set("error", mask.json(error)));
    members.to_json()
}

/// Returns a chunk as it would have been had usage not been asked for, or None if it is nothing but
/// usage.
fn without_usage(event: Json) -> Option<Json> {
    let Some(mut chunk) = event.mentions(r#""usage""#).then(|| event.object()).flatten() else {
        return Some(event);
    };
    let had_usage = chunk.take("usage").is_some_and(|usage| !usage.is_null());
    let has_choices =
        chunk.get("choices").and_then(Json::items).is_some_and(|choices| !choices.is_empty());
    (has_choices || !had_usage).then(|| chunk.to_json())
}
