//! Gives a provider's answer to the client, in the client's format, and settles the bill by it.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_access::web;
use greenroom_llm_format::{ResponseMeta, chat, media};
use greenroom_net::CallError;
use greenroom_net::http::Response;
use greenroom_protocol::Json;
use greenroom_util::clock;
use tokio::time::timeout;

use crate::attempt::{self, Answer, Received};
use crate::error::LlmError;
use crate::masking::ChunkMasker;
use crate::plan::{Plan, Shape};
use crate::request::LlmRequest;
use crate::usage::ModelCall;
use crate::{provider, stream as events};

pub async fn respond(visit: &LlmRequest, answer: Answer, mut bill: ModelCall) -> HttpResponse {
    let made = match answer {
        Answer::Made(json) => Ok(json),
        Answer::Read(status, json) => {
            bill.succeed();
            return web::json(status, json);
        }
        Answer::Relayed(Received::Whole(body), mut plan) => {
            let answer = whole(body, &plan, &mut bill);
            if let (Ok(answer), Some(recorder)) = (&answer, &mut plan.recorder)
                && recorder.is_interested(answer)
            {
                Box::pin(recorder.record_or_warn(answer)).await;
            }
            answer.map_err(|cause| plan.provider.blame(cause))
        }
        Answer::Relayed(Received::Events(incoming, first), plan) => {
            return events::respond(visit, incoming, first, plan, bill);
        }
        Answer::Relayed(Received::Opaque(response), plan) => {
            return opaque(visit, response, plan, bill);
        }
    };
    match made {
        Ok(json) => {
            bill.succeed();
            web::json(StatusCode::OK, json)
        }
        Err(error) => bill.fail(error).respond(visit.endpoint.format),
    }
}

pub fn stamp(model: &str) -> ResponseMeta {
    ResponseMeta {
        model: model.into(),
        created: clock::now(),
        id: hex::encode(greenroom_util::random::<12>()),
    }
}

fn whole(body: Bytes, plan: &Plan, bill: &mut ModelCall) -> Result<Json, CallError> {
    let answer = provider::json(body)?;
    if let Some(meter) = bill.meter() {
        meter.see(&answer);
    }
    let shaped = match &plan.shape {
        Shape::Verbatim { .. } => Ok(answer),
        Shape::Chat { model, .. } => {
            chat::response(plan.provider.spec.format, &answer, &stamp(model))
        }
        Shape::Embeddings { model, asked } => {
            media::embeddings_response(&answer, asked, &stamp(model))
        }
        Shape::Images { model } => media::images_response(&answer, &stamp(model)),
    };
    shaped.map_err(|why| CallError::Garbled(why.0))
}

/// If the provider's side breaks, so does the client's connection: these bodies cannot carry an error.
fn opaque(
    visit: &LlmRequest,
    response: Box<Response>,
    plan: Plan,
    bill: ModelCall,
) -> HttpResponse {
    let mut reply = HttpResponse::build(response.status());
    for name in [header::CONTENT_TYPE, header::CONTENT_DISPOSITION] {
        let value = response.headers().get(&name);
        if let Some(value) = value.and_then(|it| attempt::masked_header(&plan.provider, it)) {
            reply.insert_header((name, value));
        }
    }
    // It comes from our origin, and may be a file that somebody uploaded.
    reply.insert_header((header::CONTENT_SECURITY_POLICY, "sandbox"));
    let chunks =
        stream::unfold(Some((response, plan, ChunkMasker::default(), bill)), async |state| {
            let (mut response, mut plan, mut masker, bill) = state?;
            let provider = &plan.provider;
            let cause = match timeout(provider.spec.idle_timeout, response.next()).await {
                Ok(Some(Ok(chunk))) => {
                    if let Some(recorder) = &mut plan.recorder {
                        recorder.record_chunk(&chunk).await;
                    }
                    let chunk = masker.push(&provider.masks.answers, chunk);
                    return Some((Ok(chunk), Some((response, plan, masker, bill))));
                }
                Ok(None) => {
                    bill.succeed();
                    return Some((Ok(masker.finish()), None));
                }
                Ok(Some(Err(_))) => CallError::Lost("the connection broke during the reply".into()),
                Err(_) => CallError::TimedOut,
            };
            Some((Err(bill.fail(provider.blame(cause))), None))
        });
    // An empty chunk would end the body.
    let chunks =
        chunks.filter(|chunk| std::future::ready(!chunk.as_ref().is_ok_and(Bytes::is_empty)));
    // Dropping the stream settles its bill, in time for the last save.
    let closing = visit.services.accounting.admission.closing.cancelled();
    let cut_off = stream::once(closing).map(|()| Err(LlmError::ShuttingDown));
    reply.streaming(
        stream::select(chunks.map(Some).chain(stream::iter([None])), cut_off.map(Some))
            .scan((), |(), item| std::future::ready(item)),
    )
}
