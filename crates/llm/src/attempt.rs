//! Sends a plan to its provider, again if that may help. Nothing has gone to the client yet.

use std::time::{Duration, SystemTime};

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderValue, HttpDate};
use awc::{ClientRequest, SendClientRequest};
use bytes::Bytes;
use greenroom_llm_format::meter::Meter;
use greenroom_llm_format::{ApiFormat, chat};
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Response};
use greenroom_protocol::{Json, sse};
use tokio::time::{sleep, timeout};

use crate::error::{Answered, LlmError};
use crate::masking::mask_bytes;
use crate::plan::{Plan, Shape};
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::resolve::Target;
use crate::usage::ModelCall;

const MAX_PAUSE: Duration = Duration::from_secs(10);
const ERROR_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Of a whole answer or one event. A few images in base64 fit.
const MAX_ANSWER_BYTES: usize = 128 << 20;
/// The client's headers that choose features. No other goes on, so neither does its key.
const FORWARDED: [&str; 3] = ["anthropic-version", "anthropic-beta", "openai-beta"];

pub enum Answer {
    /// The gateway's own.
    Made(Json),
    /// A provider's answer on an opened path, which has been read and masked.
    Read(StatusCode, Json),
    Relayed(Received, Plan),
}

pub enum Received {
    Whole(Bytes),
    /// With its first event, which is not an error.
    Events(Box<BodyReader>, Bytes),
    /// Neither JSON nor events, such as audio; or not ours to read.
    Opaque(Box<Response>),
}

/// Whether another target may do better.
pub fn is_providers_fault(error: &LlmError) -> bool {
    match error {
        LlmError::Answered(answered) => {
            answered.status.is_server_error() || answered.status.as_u16() == 429
        }
        other => matches!(other, LlmError::Upstream { .. } | LlmError::Credentials(_)),
    }
}

/// How long to wait before the same provider is tried again, if it is to be.
fn pause(error: &LlmError, backoff: Duration) -> Option<Duration> {
    let asked = match error {
        LlmError::Upstream { cause: CallError::Unreachable(_) | CallError::Lost(_), .. } => None,
        LlmError::Answered(answered) if is_providers_fault(error) => {
            answered.retry_after.as_ref().and_then(retry_after)
        }
        _ => return None,
    };
    let jittered = backoff.min(MAX_PAUSE).mul_f64(1.0 + fastrand::f64() / 4.0);
    asked.map_or(Some(jittered), |asked| (asked <= MAX_PAUSE).then_some(asked))
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until = || {
        let date = SystemTime::from(text.parse::<HttpDate>().ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}

/// `metered` is who is paid if the provider takes the request.
pub async fn with_retries(
    visit: &LlmRequest,
    mut plan: Plan,
    metered: Option<&Target>,
    bill: &mut ModelCall,
) -> Result<Answer, LlmError> {
    let (settings, format) = (&visit.registry.settings, plan.provider.spec.format);
    let mut retries = 0;
    loop {
        bill.run(metered.map(|target| (target.clone(), Meter::new(format, &plan.body))));
        let error = match begin(visit, &plan).await {
            Ok(received) => {
                // A stream shows how well its provider is only as it ends.
                if !matches!(received, Received::Events(..)) {
                    plan.provider.note(None);
                }
                return Ok(Answer::Relayed(received, plan));
            }
            Err(error) => error,
        };
        bill.run(None);
        if let Some(body) = with_shorter_ids(&plan, &error) {
            plan.body = body;
            continue;
        }
        plan.provider.note(Some(&error).filter(|error| is_providers_fault(error)));
        match pause(&error, settings.backoff.saturating_mul(1 << retries))
            .filter(|_| retries < settings.retries)
        {
            Some(pause) => sleep(pause).await,
            None => return Err(error),
        }
        retries += 1;
    }
}

/// The body to send again if OpenAI may have refused the long tool call ids of a translated turn.
///
/// They go whole at first, because the provider may be another gateway that wants them back.
fn with_shorter_ids(plan: &Plan, error: &LlmError) -> Option<Bytes> {
    let is_refusal = matches!(error, LlmError::Answered(answered)
        if answered.status == StatusCode::BAD_REQUEST && answered.format == ApiFormat::OpenAi);
    let request = is_refusal.then(|| super::provider::json(plan.body.clone()).ok())??;
    chat::with_bare_call_ids(&request).map(Json::into_bytes)
}

/// Reads as much of the answer as can be held back: all of a whole one, and the first event of a stream.
async fn begin(visit: &LlmRequest, plan: &Plan) -> Result<Received, LlmError> {
    let response = once(visit, plan).await?;
    let media_type = super::media_type(response.headers());
    let (streamed, json) = (media_type.starts_with(sse::MEDIA_TYPE), media_type.contains("json"));
    let verbatim = matches!(plan.shape, Shape::Verbatim { .. });
    if verbatim && !streamed && !json {
        return Ok(Received::Opaque(Box::new(response)));
    }
    let mut incoming = BodyReader::new(response, MAX_ANSWER_BYTES);
    let read = async {
        if !streamed {
            return incoming.whole().await.map(Received::Whole);
        }
        incoming.expect_events();
        let first =
            incoming.next_data().await?.ok_or(CallError::Lost("the stream was empty".into()))?;
        Ok(Received::Events(Box::new(incoming), first))
    };
    let read =
        timeout(plan.provider.spec.idle_timeout, read).await.unwrap_or(Err(CallError::TimedOut));
    match read.map_err(|cause| plan.provider.blame(cause))? {
        Received::Whole(body) | Received::Events(_, body) if is_error(&body) => {
            Err(answered(&plan.provider, StatusCode::BAD_GATEWAY, &body, None))
        }
        Received::Whole(body) => Ok(Received::Whole(plan.provider.masks.answers.json_bytes(body))),
        received => Ok(received),
    }
}

/// Reads a whole answer as JSON, with the provider's credentials masked.
pub async fn read_json(provider: &Provider, response: Response) -> Result<Json, LlmError> {
    let incoming = BodyReader::new(response, MAX_ANSWER_BYTES);
    let body = timeout(provider.spec.idle_timeout, incoming.whole()).await;
    let json = body.unwrap_or(Err(CallError::TimedOut)).and_then(super::provider::json);
    Ok(provider.masks.answers.json(json.map_err(|cause| provider.blame(cause))?))
}

/// A header of the provider's that is passed on, with its credentials masked.
pub fn masked_header(provider: &Provider, value: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&mask_bytes(&provider.masks.answers, value.as_bytes())).ok()
}

/// Providers report some failures under a 200. One that comes with usage is an answer all the same.
fn is_error(body: &Bytes) -> bool {
    let small = body.len() <= MAX_ERROR_BYTES
        && str::from_utf8(body).is_ok_and(|text| text.contains(r#""error""#));
    let members = small.then(|| super::provider::json(body.clone()).ok()?.object()).flatten();
    members.is_some_and(|it| {
        it.get("error").is_some_and(|error| !error.is_null()) && it.get("usage").is_none()
    })
}

fn answered(
    provider: &Provider,
    status: StatusCode,
    body: &[u8],
    retry_after: Option<HeaderValue>,
) -> LlmError {
    let (body, format) = (
        provider.masks.errors.text(&String::from_utf8_lossy(body)).into_owned(),
        provider.spec.format,
    );
    LlmError::Answered(Box::new(Answered {
        provider: provider.spec.name.clone(),
        status,
        format,
        body,
        retry_after,
    }))
}

fn send(visit: &LlmRequest, plan: &Plan) -> Result<SendClientRequest, CallError> {
    let (provider, theirs) = (&plan.provider, visit.http.headers());
    let location = provider.location(plan.version, &plan.path, &plan.query);
    let forwarded = theirs.iter().filter(|(name, _)| FORWARDED.contains(&name.as_str()));
    let mut extra: HeaderMap = forwarded.map(|(name, it)| (name.clone(), it.clone())).collect();
    // What has been read as JSON is labelled so, whatever curl's default made of it.
    if plan.is_json && !matches!(visit.endpoint.job, crate::endpoint::Job::Opened) {
        return provider.target()?.post(Some(&location), extra, plan.body.clone());
    }
    if plan.is_json {
        extra.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    } else if let Some(media_type) = theirs.get(header::CONTENT_TYPE) {
        extra.insert(header::CONTENT_TYPE, media_type.clone());
    }
    let mut request = provider.target()?.request_at(visit.http.method().clone(), location)?;
    extra.keys().for_each(|name| drop(request.headers_mut().remove(name)));
    Ok(extra.into_iter().fold(request, ClientRequest::append_header).send_body(plan.body.clone()))
}

/// The head of a successful response.
pub async fn once(visit: &LlmRequest, plan: &Plan) -> Result<Response, LlmError> {
    let provider = &plan.provider;
    let send = async { Ok(send(visit, plan)?.await?) };
    let response =
        timeout(provider.spec.idle_timeout, send).await.unwrap_or(Err(CallError::TimedOut));
    let response = response.map_err(|cause| provider.blame(cause))?;
    let status = response.status();
    match status.as_u16() {
        200..=299 => Ok(response),
        // Passed on, it would tell the client that its own key is wrong.
        401 | 403 => Err(LlmError::Credentials(provider.spec.name.clone())),
        400.. => {
            let retry_after = response.headers().get(header::RETRY_AFTER);
            let retry_after = retry_after.and_then(|value| masked_header(provider, value));
            let body =
                timeout(ERROR_TIMEOUT, BodyReader::new(response, MAX_ERROR_BYTES).whole()).await;
            let body = body.ok().and_then(Result::ok).unwrap_or_default();
            Err(answered(provider, status, &body, retry_after))
        }
        other => Err(provider.blame(CallError::Status(other))),
    }
}
