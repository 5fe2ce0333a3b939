//! Writes a provider's answer to the client in the client's format, and settles the call.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_access::web;
use greenroom_llm_format::{chat, media};
use greenroom_net::CallError;
use greenroom_net::http::Response;
use greenroom_protocol::Json;
use tokio::time::timeout;

use crate::call::ModelCall;
use crate::masking::ChunkMasker;
use crate::request::LlmRequest;
use crate::upstream::{self, ProviderResponse, UpstreamBody};
use crate::upstream_request::{ResponseMode, UpstreamRequest};
use crate::{stream as events, wire};

/// Turns a reply into the HTTP response. A streamed response holds the call until it ends.
pub async fn respond(
    request: &LlmRequest,
    answer: ProviderResponse,
    mut call: ModelCall,
) -> HttpResponse {
    let made = match answer {
        ProviderResponse::Local(json) => Ok(json),
        ProviderResponse::Read(status, json) => {
            call.succeed();
            return web::json(status, json);
        }
        ProviderResponse::Relayed(UpstreamBody::Whole(body), mut outbound) => {
            let answer = whole(body, &outbound, &mut call);
            if let (Ok(answer), Some(recorder)) = (&answer, &mut outbound.recorder)
                && recorder.is_interested(answer)
            {
                Box::pin(recorder.record_or_warn(answer)).await;
            }
            answer.map_err(|cause| outbound.provider.upstream_error(cause))
        }
        ProviderResponse::Relayed(UpstreamBody::Events(incoming, first), outbound) => {
            return events::respond(request, incoming, first, outbound, call);
        }
        ProviderResponse::Relayed(UpstreamBody::Opaque(response), outbound) => {
            return opaque(request, response, outbound, call);
        }
    };
    match made {
        Ok(json) => {
            call.succeed();
            web::json(StatusCode::OK, json)
        }
        Err(error) => call.fail(error).respond(request.endpoint.format),
    }
}

fn whole(body: Bytes, outbound: &UpstreamRequest, call: &mut ModelCall) -> Result<Json, CallError> {
    let answer = wire::parse_json(body)?;
    if let Some(meter) = call.meter() {
        meter.observe(&answer);
    }
    let shaped = match &outbound.response_mode {
        ResponseMode::Verbatim { .. } => Ok(answer),
        ResponseMode::Chat { model, .. } => {
            chat::response(outbound.provider.spec.format, &answer, &wire::response_meta(model))
        }
        ResponseMode::Embeddings { model, request } => {
            media::embeddings_response(&answer, request, &wire::response_meta(model))
        }
        ResponseMode::Images { model } => {
            media::images_response(&answer, &wire::response_meta(model))
        }
    };
    shaped.map_err(|why| CallError::InvalidResponse(why.0))
}

/// Streams a body unread. If the provider's side breaks, so does the client's connection, since such
/// a body cannot carry an error.
fn opaque(
    request: &LlmRequest,
    response: Box<Response>,
    outbound: UpstreamRequest,
    call: ModelCall,
) -> HttpResponse {
    let mut reply = HttpResponse::build(response.status());
    for name in [header::CONTENT_TYPE, header::CONTENT_DISPOSITION] {
        let value = response.headers().get(&name);
        if let Some(value) = value.and_then(|it| upstream::masked_header(&outbound.provider, it)) {
            reply.insert_header((name, value));
        }
    }
    // It comes from our origin, and may be a file that somebody uploaded.
    reply.insert_header((header::CONTENT_SECURITY_POLICY, "sandbox"));
    let chunks =
        stream::unfold(Some((response, outbound, ChunkMasker::default(), call)), async |state| {
            let (mut response, mut outbound, mut masker, call) = state?;
            let provider = &outbound.provider;
            let cause = match timeout(provider.spec.idle_timeout, response.next()).await {
                Ok(Some(Ok(chunk))) => {
                    if let Some(recorder) = &mut outbound.recorder {
                        recorder.record_chunk(&chunk).await;
                    }
                    let chunk = masker.push(&provider.platform.masks().answers, chunk);
                    return Some((Ok(chunk), Some((response, outbound, masker, call))));
                }
                Ok(None) => {
                    call.succeed();
                    return Some((Ok(masker.finish()), None));
                }
                Ok(Some(Err(_))) => CallError::Lost("the connection broke during the reply".into()),
                Err(_) => CallError::TimedOut,
            };
            Some((Err(call.fail(provider.upstream_error(cause))), None))
        });
    // An empty chunk would end the body.
    let chunks =
        chunks.filter(|chunk| std::future::ready(!chunk.as_ref().is_ok_and(Bytes::is_empty)));
    // Dropping the stream settles its call, in time for the last save.
    let cut_off = stream::once(request.interrupted()).map(Err);
    reply.streaming(
        stream::select(chunks.map(Some).chain(stream::iter([None])), cut_off.map(Some))
            .scan((), |(), item| std::future::ready(item)),
    )
}
