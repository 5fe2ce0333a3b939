//! Relays a stream event by event. It ends as its API ends one only if the provider finished; in every
//! other case the last thing that the client reads is an error.

use std::convert::Infallible;
use std::sync::Arc;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_access::AuthError;
use greenroom_access::web::{KEEP_ALIVE, event_stream};
use greenroom_llm_format::chat::Chunks;
use greenroom_llm_format::meter::StreamStatus;
use greenroom_llm_format::{ApiFormat, errors};
use greenroom_net::CallError;
use greenroom_net::http::BodyReader;
use greenroom_protocol::redact::Redactor;
use greenroom_protocol::{Json, sse};
use tokio::time::timeout;

use crate::endpoint::{Job, Kind};
use crate::error::LlmError;
use crate::objects::Recorder;
use crate::plan::{Plan, Shape};
use crate::provider::{self, Provider};
use crate::relay;
use crate::request::LlmRequest;
use crate::usage::ModelCall;

const DONE: &[u8] = b"[DONE]";

struct Relay {
    incoming: Box<BodyReader>,
    first: Option<Bytes>,
    provider: Arc<Provider>,
    bill: ModelCall,
    client: ApiFormat,
    /// The client's API ends a stream with `[DONE]`.
    says_done: bool,
    /// The client's API names its events.
    names_events: bool,
    translation: Option<Chunks>,
    hide_usage: bool,
    /// The answer is complete, though its usage may be yet to come.
    finished: bool,
    out: Vec<u8>,
    recorder: Option<Box<Recorder>>,
    /// An event in `out` whose ids must be recorded before the client reads it.
    unrecorded: Option<Json>,
}

enum End {
    Complete,
    /// The provider's error is in the output already.
    Reported,
    Broken(CallError),
    /// Through no fault of the provider.
    Interrupted(LlmError),
}

pub fn respond(
    visit: &LlmRequest,
    incoming: Box<BodyReader>,
    first: Bytes,
    plan: Plan,
    bill: ModelCall,
) -> HttpResponse {
    let (client, job) = (visit.endpoint.format, &visit.endpoint.job);
    let relay = Relay {
        incoming,
        first: Some(first),
        bill,
        client,
        says_done: matches!(job, Job::Infer(Kind::Chat | Kind::Completions)),
        names_events: client == ApiFormat::Anthropic || matches!(job, Job::Infer(Kind::Responses)),
        hide_usage: matches!(plan.shape, Shape::Verbatim { hide_usage: true }),
        translation: match &plan.shape {
            Shape::Chat { model, include_usage } => {
                Some(Chunks::new(plan.provider.spec.format, relay::stamp(model), *include_usage))
            }
            Shape::Verbatim { .. } | Shape::Embeddings { .. } | Shape::Images { .. } => None,
        },
        provider: plan.provider,
        recorder: plan.recorder,
        unrecorded: None,
        finished: false,
        out: Vec::new(),
    };
    let (services, identity) = (visit.services, visit.identity.clone());
    let revoked = services.authenticator.until_denied(move |it| identity.renewed(it).is_some());
    let interrupted = Box::pin(services.accounting.admission.closing.run_until_cancelled(revoked));
    let events = stream::unfold(Some((relay, interrupted)), async |state| {
        let (mut relay, mut interrupted) = state?;
        let end = tokio::select! {
            biased;
            revoked = &mut interrupted => {
                Some(End::Interrupted(revoked.map_or(LlmError::ShuttingDown, |()| AuthError::UnknownKey.into())))
            }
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
    async fn advance(&mut self) -> Option<End> {
        let end = self.read().await;
        if let (Some(event), Some(recorder)) = (self.unrecorded.take(), &mut self.recorder) {
            Box::pin(recorder.record_or_warn(&event)).await;
        }
        end
    }

    async fn read(&mut self) -> Option<End> {
        if let Some(end) = self.first.take().and_then(|first| self.take(first)) {
            return Some(end);
        }
        while self.out.is_empty() {
            let patience =
                self.provider.spec.idle_timeout.saturating_sub(self.incoming.silent_for());
            let end = match timeout(patience.min(KEEP_ALIVE), self.incoming.next_data()).await {
                Ok(Ok(Some(data))) => self.take(data),
                Ok(Ok(None)) => self.bare_error().or_else(|| Some(self.ended())),
                Ok(Err(cause)) => self.bare_error().or(Some(End::Broken(cause))),
                Err(_) if self.incoming.silent_for() >= self.provider.spec.idle_timeout => {
                    Some(End::Broken(CallError::TimedOut))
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

    /// Gemini ends a failed stream with its error as plain JSON, outside any event.
    fn bare_error(&mut self) -> Option<End> {
        let rest = Bytes::copy_from_slice(self.incoming.left_over().trim_ascii());
        provider::json(rest.clone()).ok()?.object()?.get("error")?;
        self.take(rest)
    }

    fn ended(&self) -> End {
        if self.finished {
            End::Complete
        } else {
            End::Broken(CallError::Lost("the stream ended before the answer did".into()))
        }
    }

    fn take(&mut self, data: Bytes) -> Option<End> {
        if data.trim_ascii() == DONE {
            return Some(End::Complete);
        }
        let event = match provider::json(data) {
            Ok(event) => self.provider.masks.answers.json(event),
            Err(cause) => return Some(End::Broken(cause)),
        };
        let sign = self.bill.meter().map_or(StreamStatus::More, |meter| meter.see(&event));
        let mask = &self.provider.masks.errors;
        if let StreamStatus::Error(message) = &sign {
            match self.translation {
                Some(_) => self.write_error(&mask.text(message)),
                None => self.write_own(mask.json(event)),
            }
            return Some(End::Reported);
        }
        let has_failed = sign == StreamStatus::Last && event.mentions(r#""response.failed""#);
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
                        return Some(End::Reported);
                    }
                }
            }
            None if self.hide_usage => {
                if let Some(event) = without_usage(event) {
                    self.write_own(event);
                }
            }
            None => self.write_own(event),
        }
        // Another choice may begin after one has finished. Anthropic has only one, and pings after it.
        self.finished = sign == StreamStatus::Finished
            || (self.finished && self.provider.spec.format == ApiFormat::Anthropic);
        matches!(sign, StreamStatus::Last).then_some(End::Complete)
    }

    fn write_own(&mut self, event: Json) {
        let name = self.incoming.event_name().map(|name| self.provider.masks.answers.text(name));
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

    /// The last bytes. The bill is settled before they go, so a client that has read them sees it in its usage.
    fn end(mut self, end: End) -> Bytes {
        let interrupted = matches!(end, End::Interrupted(_));
        let failure = match end {
            End::Complete => {
                let last = self.translation.as_mut().map(Chunks::finish).unwrap_or_default();
                last.into_iter().for_each(|chunk| self.out.extend(sse::named(None, chunk)));
                if self.says_done {
                    self.out.extend([b"data: ", DONE, b"\n\n"].concat());
                }
                None
            }
            End::Reported => Some(
                self.provider.blame(CallError::Lost("it reported an error in its stream".into())),
            ),
            End::Interrupted(error) => {
                self.write_error(&error.to_string());
                Some(error)
            }
            End::Broken(cause) => {
                let error = self.provider.blame(cause);
                self.write_error(&error.to_string());
                Some(error)
            }
        };
        if !interrupted {
            self.provider.note(failure.as_ref());
        }
        match failure {
            Some(error) => drop(self.bill.fail(error)),
            None => {
                self.incoming.release();
                self.bill.succeed();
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

/// A chunk as it would have been had usage not been asked for. None if it is nothing but usage.
fn without_usage(event: Json) -> Option<Json> {
    let Some(mut chunk) = event.mentions(r#""usage""#).then(|| event.object()).flatten() else {
        return Some(event);
    };
    let had_usage = chunk.take("usage").is_some_and(|usage| !usage.is_null());
    let has_choices =
        chunk.get("choices").and_then(Json::items).is_some_and(|choices| !choices.is_empty());
    (has_choices || !had_usage).then(|| chunk.to_json())
}
