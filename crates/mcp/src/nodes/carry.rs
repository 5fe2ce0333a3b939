//! Carries a request to the node that holds its state, which charges and records it. It is never
//! carried further, and never sent again.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use actix_web::body::{BodySize, MessageBody};
use actix_web::http::StatusCode;
use actix_web::http::header::{HOST, HeaderMap, HeaderName, HeaderValue};
use actix_web::{HttpMessage, HttpResponse};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_access::{AuthError, Identity, Token};
use greenroom_actors::{Logs, Request};
use greenroom_cluster::{Cluster, NodeId, Rpc};
use greenroom_net::tunnel::{Stream, StreamError};
use greenroom_protocol::era::Era;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::{Json, Object, sse};
use greenroom_telemetry::RequestId;
use serde::{Deserialize, Serialize};

use crate::call::{Call, Step};
use crate::error::{Manner, McpError, Reply};
use crate::http::streamable;
use crate::road::{Profile, Trip};
use crate::selection::Selection;
use crate::service::McpService;
use crate::session::{tag_in, tag_of};
use crate::visit::Visit;
use crate::{respond, sse_entrance};

/// The sender has held it to `sizes` already.
const LARGEST: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Chore {
    /// The body follows. Back come a [`Head`], the pieces of the response, and an empty piece.
    Serve { visitor: Visitor, door: Door },
    /// Back comes an empty piece.
    Answer { nonce: u128, id: Json, outcome: Outcome },
    /// Back comes the result of `tasks/list` for that node alone.
    ListTasks { visitor: Visitor, era: Era, session: Option<u128>, capabilities: Json },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Door {
    Post,
    Get,
    Sse { session: String },
}

/// A caller whom the sender has identified. It may have shown no key, or one of that node alone.
#[derive(Serialize, Deserialize)]
pub struct Visitor {
    principal: String,
    token: Option<Arc<Token>>,
    route: Option<String>,
    selection: Option<Selection>,
    streams: bool,
    headers: Headers,
}

#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Headers,
    streams: bool,
}

/// A value need not be UTF-8, so each of its bytes is one character.
#[derive(Serialize, Deserialize)]
struct Headers(Vec<(String, String)>);

impl Headers {
    fn of(headers: &HeaderMap) -> Self {
        let text = |value: &HeaderValue| value.as_bytes().iter().map(|it| *it as char).collect();
        Self(headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect())
    }

    fn append_to(self, headers: &mut HeaderMap) {
        for (name, text) in self.0 {
            let bytes: Vec<u8> = text.chars().map(|it| it as u8).collect();
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), bytes.try_into()) {
                headers.append(name, value);
            }
        }
    }
}

impl Visitor {
    fn of(visit: &Visit, mut headers: HeaderMap) -> Self {
        visit.id.clone().stamp(&mut headers);
        if visit.guest.is_some() {
            // It names the listener of an `attach`.
            headers.remove(HOST);
        }
        Self {
            principal: visit.principal().id().to_string(),
            token: visit.pass.token().cloned(),
            route: visit.route.name.as_deref().map(Into::into),
            selection: visit.route.selection.clone(),
            streams: visit.streams,
            headers: Headers::of(&headers),
        }
    }

    fn enter(self, gateway: &'static McpService) -> Result<(Visit, HeaderMap), McpError> {
        let mut request = actix_http::Request::new();
        self.headers.append_to(request.headers_mut());
        let live = gateway.table.load();
        let pass = match self.token {
            Some(token) => {
                gateway.authenticator.record_token(token.clone());
                Identity::of_token(&live.directory, token)?
            }
            None => Identity::forwarded(&live.directory, &self.principal)
                .ok_or(AuthError::UnknownKey)?,
        };
        let (pass, routes) = live.admit(pass).ok_or(AuthError::UnknownKey)?;
        let route = routes.narrowed(self.route.as_deref(), self.selection);
        let (route, id) = (route.ok_or(McpError::NoServer)?, RequestId::assign(&request));
        let visit = Visit::of(gateway, id, request.headers(), pass, route, self.streams);
        Ok((Visit { carried: true, ..visit }, request.headers().clone()))
    }
}

/// The node that fits, or None for this one. `gone` is the error if there is no such node any more.
pub fn find(
    cluster: &Cluster,
    fits: impl Fn(&NodeId) -> bool,
    gone: McpError,
) -> Result<Option<NodeId>, McpError> {
    if fits(&cluster.id) {
        return Ok(None);
    }
    cluster.peers().into_iter().find(fits).map(Some).ok_or_else(|| lost(cluster, gone))
}

/// Without Redis, nobody can tell whether a node is gone.
pub fn lost(cluster: &Cluster, gone: McpError) -> McpError {
    if cluster.is_unsettled() { McpError::Outage } else { gone }
}

/// `request` is the id and manner of a request, which gets an error if its stream breaks off.
/// Dropping the future or the response is the client's disconnection there.
pub async fn to(
    node: &NodeId,
    visit: &Visit,
    door: Door,
    headers: &HeaderMap,
    body: Bytes,
    request: Option<(Json, Manner)>,
) -> Result<HttpResponse, McpError> {
    let cluster = visit.gateway.cluster.ok_or(McpError::NodeGone)?;
    let ticket = visit.gateway.admission.admit().map_err(McpError::Overloaded)?;
    let gone = match door {
        Door::Post => McpError::NodeGone,
        Door::Get => McpError::NoStream,
        Door::Sse { .. } => McpError::NoSession,
    };
    let chore = Chore::Serve { visitor: Visitor::of(visit, headers.clone()), door };
    let begun = async {
        let mut stream = cluster.call(node, &chore).await?;
        stream.tx.send_bytes(body).await?;
        let head: Head = stream.rx.recv(LARGEST).await?;
        let whole = if head.streams { None } else { Some(stream.rx.recv_bytes(LARGEST).await?) };
        Ok::<_, StreamError>((head, whole, stream))
    };
    let (head, whole, stream) = begun.await.map_err(|_| lost(cluster, gone))?;
    let mut builder = HttpResponse::build(StatusCode::from_u16(head.status).unwrap_or_default());
    let mut response = match whole {
        Some(whole) => builder.body(whole),
        None => {
            let pieces = stream::unfold(Some((stream, request, ticket)), move |open| async move {
                let (mut stream, request, ticket) = open?;
                match stream.rx.recv_bytes(LARGEST).await {
                    Ok(piece) if piece.is_empty() => None,
                    Ok(piece) => Some((piece, Some((stream, request, ticket)))),
                    Err(_) => {
                        let (id, manner) = request?;
                        let reply = Reply::new(&id, Err(lost(cluster, McpError::NodeGone)), manner);
                        Some((sse::message(None, reply.message.joined()), None))
                    }
                }
            });
            builder.streaming(pieces.take_until(visit.revoked()).map(Ok::<_, Infallible>))
        }
    };
    response.headers_mut().clear();
    head.headers.append_to(response.headers_mut());
    Ok(response)
}

/// Gives an answer to the node whose tag is in its id, unless that is this one.
pub async fn answer(
    cluster: &'static Cluster,
    nonce: u128,
    id: &Json,
    outcome: &Outcome,
) -> Result<(), McpError> {
    let Some(tag) = id.decode().and_then(tag_in) else { return Ok(()) };
    let Some(node) = find(cluster, |node| tag_of(node) == tag, McpError::NoQuestion)? else {
        return Ok(());
    };
    let chore = Chore::Answer { nonce, id: id.clone(), outcome: outcome.clone() };
    let given = async { cluster.call(&node, &chore).await?.rx.recv_bytes(0).await };
    given.await.map(drop).map_err(|_| lost(cluster, McpError::NoQuestion))
}

/// A node that is gone has taken its tasks with it.
pub async fn list_tasks(cluster: &'static Cluster, node: NodeId, trip: &Trip) -> Option<Vec<Json>> {
    let mut headers = HeaderMap::new();
    trip.caller.headers.iter().cloned().for_each(|(name, value)| headers.append(name, value));
    let chore = Chore::ListTasks {
        visitor: Visitor::of(&trip.visit, headers),
        era: trip.era,
        session: trip.caller.session,
        capabilities: trip.caller.capabilities.clone(),
    };
    let mut stream = cluster.call(&node, &chore).await.ok()?;
    stream.rx.recv::<Json>(LARGEST).await.ok()?.at(&["tasks"])?.items()
}

pub async fn run_chore(gateway: &'static McpService, chore: Chore, mut stream: Stream) {
    let hung_up = stream.tx.closed();
    tokio::select! {
        _ = perform(gateway, chore, &mut stream) => {}
        () = hung_up => {}
    }
}

async fn perform(gateway: &'static McpService, chore: Chore, stream: &mut Stream) -> Option<()> {
    match chore {
        Chore::Serve { visitor, door } => {
            let body = stream.rx.recv_bytes(LARGEST).await.ok()?;
            let response = serve(gateway, visitor, door, body).await;
            let refusal = |error| respond::json(Reply::refusal(error, Manner::LEGACY));
            send_back(response.unwrap_or_else(refusal), stream).await
        }
        Chore::Answer { nonce, id, outcome } => {
            if let Some(session) = gateway.clients.sessions.get(nonce) {
                session.answer(&id, outcome);
            }
            stream.tx.send_bytes(Bytes::new()).await.ok()
        }
        Chore::ListTasks { visitor, era, session, capabilities } => {
            let profile = Profile { capabilities, ..Profile::blank(Logs::None) };
            let mut trip = Trip::new(visitor.enter(gateway).ok()?.0, era, profile, None);
            trip.caller.session = session;
            let mut call = Call::start(trip.into(), Request::new("tasks/list", Object::default()));
            loop {
                if let Step::Done(answer) = call.next().await {
                    return stream.tx.send(&answer.ok()?.ok()?).await.ok();
                }
            }
        }
    }
}

async fn serve(
    gateway: &'static McpService,
    visitor: Visitor,
    door: Door,
    body: Bytes,
) -> Result<HttpResponse, McpError> {
    let (visit, headers) = visitor.enter(gateway)?;
    match door {
        Door::Post => streamable::post(visit, &headers, body).await,
        Door::Get => streamable::get(&visit, &headers).await,
        Door::Sse { session } => sse_entrance::post(visit, &session, body).await,
    }
}

async fn send_back(response: HttpResponse, stream: &mut Stream) -> Option<()> {
    let (response, mut body) = response.into_parts();
    let head = Head {
        status: response.status().as_u16(),
        headers: Headers::of(response.headers()),
        streams: body.size() == BodySize::Stream,
    };
    stream.tx.send(&head).await.ok()?;
    while let Some(piece) = poll_fn(|cx| Pin::new(&mut body).poll_next(cx)).await {
        stream.tx.send_bytes(piece.ok()?).await.ok()?;
    }
    stream.tx.send_bytes(Bytes::new()).await.ok()
}

impl Rpc for Chore {
    const NAME: &str = "clients";
}
