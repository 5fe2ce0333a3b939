//! Sends a request to its provider, and retries it if that may help. Nothing has gone to the client
//! yet.

use std::time::{Duration, SystemTime};

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue, HttpDate};
use bytes::Bytes;
use greenroom_llm_format::meter::UsageMeter;
use greenroom_llm_format::{ApiFormat, chat};
use greenroom_net::CallError;
use greenroom_net::http::Response;
use greenroom_protocol::Json;
use greenroom_util::Backoff;
use tokio::time::{sleep, timeout};

use crate::call::ModelCall;
use crate::error::{LlmError, ProviderError};
use crate::masking::mask_bytes;
use crate::platform::{EventReader, Incoming, Outgoing, Route, SendError};
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::target::ModelTarget;
use crate::upstream_request::{ResponseMode, UpstreamRequest};
use crate::wire;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The limit on a whole answer or one event. A few images in base64 fit.
const MAX_ANSWER_BYTES: usize = 128 << 20;
/// These headers of the client's choose features. No other is forwarded, so neither is its key.
const FORWARDED_HEADERS: [&str; 3] = ["anthropic-version", "anthropic-beta", "openai-beta"];

/// A successful reply that has yet to be written to the client.
pub enum ProviderResponse {
    /// The gateway made it itself.
    Local(Json),
    /// It is a provider's answer on a passthrough path, which has been read and masked.
    Read(StatusCode, Json),
    /// It is a provider's answer to this request, which has yet to be metered and translated.
    Relayed(UpstreamBody, UpstreamRequest),
}

/// The body of a provider's response, as far as it has been read.
pub enum UpstreamBody {
    /// It is not a stream, and has been read to its end.
    Whole(Bytes),
    /// It is a stream, whose first event has been read and is not an error.
    Events(Box<EventReader>, Bytes),
    /// It is passed on unread, as audio and the answers on passthrough paths are.
    Opaque(Box<Response>),
}

/// Whether the provider is to blame for an error, so that another target may do better.
pub fn is_provider_failure(error: &LlmError) -> bool {
    match error {
        LlmError::ProviderError(error) => {
            error.status.is_server_error() || error.status.as_u16() == 429
        }
        other => matches!(other, LlmError::Upstream { .. } | LlmError::Credentials(_)),
    }
}

/// Returns how long to wait before the same provider is tried again, or None if it should not be.
fn retry_delay(error: &LlmError, backoff: Duration) -> Option<Duration> {
    let requested = match error {
        LlmError::Upstream { cause: CallError::Unreachable(_) | CallError::Lost(_), .. } => None,
        LlmError::ProviderError(answer) if is_provider_failure(error) => {
            answer.retry_after.as_ref().and_then(retry_after)
        }
        _ => return None,
    };
    let jittered = backoff.mul_f64(1.0 + fastrand::f64() / 4.0);
    requested
        .map_or(Some(jittered), |requested| (requested <= MAX_RETRY_DELAY).then_some(requested))
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until = || {
        let date = SystemTime::from(text.parse::<HttpDate>().ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}

/// Sends a request, as often as `retry` allows. `metered` is the model to charge for if the provider
/// accepts it.
pub async fn send_with_retries(
    request: &LlmRequest,
    mut outbound: UpstreamRequest,
    metered: Option<&ModelTarget>,
    call: &mut ModelCall,
) -> Result<ProviderResponse, LlmError> {
    let (settings, format) = (&request.registry.settings, outbound.provider.spec.format);
    let mut retries = 0;
    loop {
        call.set_metering(
            metered.map(|target| (target.clone(), UsageMeter::new(format, &outbound.body))),
        );
        let error = match attempt(request, &outbound).await {
            Ok(body) => {
                // A stream shows how well its provider is only as it ends.
                if !matches!(body, UpstreamBody::Events(..)) {
                    outbound.provider.record_outcome(None);
                }
                return Ok(ProviderResponse::Relayed(body, outbound));
            }
            Err(error) => error,
        };
        call.set_metering(None);
        if let Some(body) = with_shorter_ids(&outbound, &error) {
            outbound.body = body;
            continue;
        }
        outbound.provider.record_outcome(Some(&error).filter(|error| is_provider_failure(error)));
        match retry_delay(&error, Backoff::new(settings.backoff, MAX_RETRY_DELAY).after(retries))
            .filter(|_| retries < settings.retries)
        {
            Some(pause) => sleep(pause).await,
            None => return Err(error),
        }
        retries += 1;
    }
}

/// Returns the body to send again if OpenAI may have refused the long tool call ids of a translated
/// turn. They go whole at first, because the provider may be another gateway that wants them back.
fn with_shorter_ids(outbound: &UpstreamRequest, error: &LlmError) -> Option<Bytes> {
    let is_refusal = matches!(error, LlmError::ProviderError(error)
        if error.status == StatusCode::BAD_REQUEST && error.format == ApiFormat::OpenAi);
    let outgoing = is_refusal.then(|| wire::parse_json(outbound.body.clone()).ok())??;
    chat::with_bare_call_ids(&outgoing).map(Json::into_bytes)
}

/// Reads as much of the answer as can be held back: all of a whole one, and the first event of a stream.
async fn attempt(
    request: &LlmRequest,
    outbound: &UpstreamRequest,
) -> Result<UpstreamBody, LlmError> {
    let response = send_once(request, outbound).await?;
    let (streamed, json) = (response.is_stream(), response.is_json());
    let verbatim = matches!(outbound.response_mode, ResponseMode::Verbatim { .. });
    if verbatim && !streamed && !json {
        return Ok(UpstreamBody::Opaque(Box::new(response.into_response())));
    }
    let read = async {
        if !streamed {
            return response
                .whole(MAX_ANSWER_BYTES, Some(&request.reply))
                .await
                .map(UpstreamBody::Whole);
        }
        let mut incoming = response.events(MAX_ANSWER_BYTES, Some(&request.reply));
        let first =
            incoming.next_data().await?.ok_or(CallError::Lost("the stream was empty".into()))?;
        Ok(UpstreamBody::Events(Box::new(incoming), first))
    };
    let read = timeout(outbound.provider.spec.idle_timeout, read)
        .await
        .unwrap_or(Err(CallError::TimedOut));
    match read.map_err(|cause| outbound.provider.upstream_error(cause))? {
        UpstreamBody::Whole(body) | UpstreamBody::Events(_, body) if is_error(&body) => {
            Err(provider_error(&outbound.provider, StatusCode::BAD_GATEWAY, &body, None))
        }
        UpstreamBody::Whole(body) => {
            Ok(UpstreamBody::Whole(outbound.provider.platform.masks().answers.json_bytes(body)))
        }
        body => Ok(body),
    }
}

/// Reads a whole answer as JSON, with the provider's credentials masked.
pub async fn read_json(
    request: &LlmRequest,
    provider: &Provider,
    response: Incoming,
) -> Result<Json, LlmError> {
    let body =
        timeout(provider.spec.idle_timeout, response.whole(MAX_ANSWER_BYTES, Some(&request.reply)))
            .await;
    let json = body.unwrap_or(Err(CallError::TimedOut)).and_then(wire::parse_json);
    Ok(provider
        .platform
        .masks()
        .answers
        .json(json.map_err(|cause| provider.upstream_error(cause))?))
}

/// Returns the value of a provider's header, with its credentials masked.
pub fn masked_header(provider: &Provider, value: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&mask_bytes(&provider.platform.masks().answers, value.as_bytes())).ok()
}

/// Whether a body under a 200 reports a failure. One that comes with usage is an answer all the same.
fn is_error(body: &Bytes) -> bool {
    let small = body.len() <= MAX_ERROR_BYTES
        && str::from_utf8(body).is_ok_and(|text| text.contains(r#""error""#));
    let members = small.then(|| wire::parse_json(body.clone()).ok()?.object()).flatten();
    members.is_some_and(|it| {
        it.get("error").is_some_and(|error| !error.is_null()) && it.get("usage").is_none()
    })
}

fn provider_error(
    provider: &Provider,
    status: StatusCode,
    body: &[u8],
    retry_after: Option<HeaderValue>,
) -> LlmError {
    let (body, format) = (
        provider.platform.masks().errors.text(&String::from_utf8_lossy(body)).into_owned(),
        provider.spec.format,
    );
    LlmError::ProviderError(Box::new(ProviderError {
        provider: provider.spec.name.clone(),
        status,
        format,
        body,
        retry_after,
    }))
}

/// Sends a request once, and returns the response with its body unread if the status is a success.
pub async fn send_once(
    request: &LlmRequest,
    outbound: &UpstreamRequest,
) -> Result<Incoming, LlmError> {
    let (provider, client_headers) = (&outbound.provider, request.http.headers());
    let is_forwarded = |name: &header::HeaderName| {
        FORWARDED_HEADERS.contains(&name.as_str())
            || (name == header::CONTENT_TYPE && !outbound.is_json)
    };
    let forwarded = client_headers.iter().filter(|(name, _)| is_forwarded(name));
    let sent = provider.platform.send(Outgoing {
        key: 0,
        route: Route::Path { method: request.http.method(), path: &outbound.path },
        version: outbound.version,
        model: "",
        query: &outbound.query,
        headers: forwarded.map(|(name, it)| (name.clone(), it.clone())).collect(),
        body: outbound.body.clone(),
    });
    let sent = timeout(provider.spec.idle_timeout, sent).await;
    sent.unwrap_or(Err(CallError::TimedOut.into())).map_err(|error| match error {
        // Passed on, it would tell the client that its own key is wrong.
        SendError::Refused(refusal) if matches!(refusal.status.as_u16(), 401 | 403) => {
            LlmError::Credentials(provider.spec.name.clone())
        }
        SendError::Refused(refusal) => {
            let retry_after = refusal.headers.get(header::RETRY_AFTER);
            let retry_after = retry_after.and_then(|value| masked_header(provider, value));
            provider_error(provider, refusal.status, refusal.body.as_bytes(), retry_after)
        }
        SendError::Call(cause) => provider.upstream_error(cause),
        SendError::Credential { message, .. } => {
            provider.upstream_error(CallError::Unreachable(message))
        }
        SendError::NoRoute => LlmError::NoRoute,
        SendError::Invalid(parameter) => parameter.into(),
    })
}
