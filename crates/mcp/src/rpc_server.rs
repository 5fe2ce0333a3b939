//! Serves the requests that other nodes forward to this one.

use std::future::poll_fn;
use std::pin::Pin;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, MessageBody, to_bytes};
use bytes::Bytes;
use greenroom_actors::{Logs, Request};
use greenroom_net::tunnel::Stream;
use greenroom_protocol::Object;

use crate::call::{Call, CallStep};
use crate::context::{RequestContext, TracedRequest};
use crate::error::{ErrorStyle, McpError, Reply};
use crate::forward::{
    ForwardedCaller, MAX_MESSAGE_BYTES, McpRpc, ResponseHead, Transport, WireHeaders,
};
use crate::http::{legacy_sse, respond, streamable};
use crate::session::ClientInfo;
use crate::state::ServiceState;

/// Answers one request on its stream, and gives up if the other node hangs up.
pub async fn serve(service: &'static ServiceState, rpc: McpRpc, mut stream: Stream) {
    let hung_up = stream.tx.closed();
    tokio::select! {
        _ = handle(service, rpc, &mut stream) => {}
        () = hung_up => {}
    }
}

async fn handle(service: &'static ServiceState, rpc: McpRpc, stream: &mut Stream) -> Option<()> {
    match rpc {
        McpRpc::Serve { caller, transport } => {
            let body = stream.rx.recv_bytes(MAX_MESSAGE_BYTES).await.ok()?;
            let response = serve_forwarded(service, caller, transport, body).await;
            let refusal = |error| respond::json(Reply::refusal(error, ErrorStyle::LEGACY));
            send_response(response.unwrap_or_else(refusal), stream).await
        }
        McpRpc::Answer { nonce, id, outcome } => {
            if let Some(session) = service.clients.sessions.get(nonce) {
                session.answer(&id, outcome);
            }
            stream.tx.send_bytes(Bytes::new()).await.ok()
        }
        McpRpc::ListTasks { caller, era, session, capabilities } => {
            let client_info = ClientInfo { capabilities, ..ClientInfo::unknown(Logs::None) };
            let mut context =
                RequestContext::new(caller.enter(service).ok()?.0, era, client_info, None);
            context.caller.session = session;
            let mut call = Call::start(
                TracedRequest::new(context),
                Request::new("tasks/list", Object::default()),
            );
            loop {
                if let CallStep::Done(answer) = call.next().await {
                    return stream.tx.send(&answer.ok()?.ok()?).await.ok();
                }
            }
        }
    }
}

async fn serve_forwarded(
    service: &'static ServiceState,
    caller: ForwardedCaller,
    transport: Transport,
    body: Bytes,
) -> Result<HttpResponse, McpError> {
    let (http, headers) = caller.enter(service)?;
    match transport {
        Transport::Post => streamable::post(http, &headers, body).await,
        Transport::Get => streamable::get(&http, &headers).await,
        Transport::Sse { session } => legacy_sse::post(http, &session, body).await,
    }
}

async fn send_response(response: HttpResponse, stream: &mut Stream) -> Option<()> {
    let (response, mut body) = response.into_parts();
    let streams = body.size() == BodySize::Stream;
    let headers = WireHeaders::of(response.headers());
    stream
        .tx
        .send(&ResponseHead { status: response.status().as_u16(), headers, streams })
        .await
        .ok()?;
    // The other node takes a body that has a length as one message.
    if !streams {
        return stream.tx.send_bytes(to_bytes(body).await.ok()?).await.ok();
    }
    while let Some(chunk) = poll_fn(|cx| Pin::new(&mut body).poll_next(cx)).await {
        stream.tx.send_bytes(chunk.ok()?).await.ok()?;
    }
    stream.tx.send_bytes(Bytes::new()).await.ok()
}
