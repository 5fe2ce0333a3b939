//! The Streamable HTTP entrance, which modern, legacy and bare clients share.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use bytestring::ByteString;
use greenroom_cluster::{Cluster, NodeId};
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{Frame, Message};
use greenroom_protocol::{Json, Object, mirror};
use tokio::time::timeout;

use crate::error::{McpError, Reply};
use crate::legacy::{self, Legacy, Parsed};
use crate::modern::{self, Mirrors};
use crate::nodes;
use crate::nodes::carry::{self, Door};
use crate::outbox::Outbox;
use crate::respond::{self, Events};
use crate::session::{Session, Ticket, tag_in, tag_of};
use crate::visit::Visit;

const SESSION: HeaderName = HeaderName::from_static(mirror::SESSION);
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(2);

fn ticket(visit: &Visit, headers: &HeaderMap) -> Result<Option<Ticket>, McpError> {
    let open =
        |id: &HeaderValue| Ticket::open(visit.gateway, visit.principal().id(), id.as_bytes());
    headers.get(SESSION).map(open).transpose()
}

/// None for a client that has no session.
fn session(visit: &Visit, ticket: Option<Ticket>) -> Result<Option<Arc<Session>>, McpError> {
    ticket.map(|ticket| visit.gateway.clients.sessions.enter(visit, ticket)).transpose()
}

/// What the body of a POST holds.
enum Posted {
    Request {
        id: Json,
        method: ByteString,
        params: Object,
    },
    /// A notification or a response.
    Other(Message),
    Batch(Vec<Parsed>),
}

impl Posted {
    fn parse(body: Bytes, era: Era) -> Result<Self, McpError> {
        match Frame::parse_bounded(body)? {
            Frame::One(message) => Ok(match legacy::expected(Ok(message))? {
                Message::Request { id, method, params } => Self::Request { id, method, params },
                other => Self::Other(other),
            }),
            Frame::Batch(_) if era == Era::Modern => {
                Err(McpError::InvalidRequest("this protocol version has no batches"))
            }
            Frame::Batch(items) => legacy::unbatch(&items).map(Self::Batch),
        }
    }
}

/// Hands the body to the edge of its era, or to the node that holds its state.
pub async fn post(
    visit: Visit,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<HttpResponse, McpError> {
    let mirrors = Mirrors::of(headers);
    let claimed = if mirrors.say_modern() { Era::Modern } else { Era::Legacy };
    let onward = visit.onward().map(|cluster| (cluster, body.clone()));
    let (id, method, params) = match Posted::parse(body, claimed) {
        Ok(Posted::Request { id, method, params }) => (id, method, params),
        // Over HTTP the modern era has no notification to act on.
        Ok(Posted::Other(_)) if claimed == Era::Modern => {
            return ticket(&visit, headers).map(|_| HttpResponse::Accepted().finish());
        }
        Ok(Posted::Other(other)) => return serve_legacy(&visit, headers, [Ok(other)], false).await,
        Ok(Posted::Batch(messages)) => return serve_legacy(&visit, headers, messages, true).await,
        Err(error) => return Ok(respond::json(Reply::refusal(error, visit.manner(claimed)))),
    };

    let meta = params.object(era::META).unwrap_or_default();
    // Some legacy clients offer the modern version in `initialize`, and in its header too.
    let modern = era::is_modern(&meta) || (claimed == Era::Modern && method != "initialize");
    let manner = visit.manner(if modern { Era::Modern } else { Era::Legacy });
    if let Some((cluster, body)) = onward
        && nodes::may_be_kept_elsewhere(&method, &params)
    {
        let carried = Box::pin(async {
            let keeper = keeper(cluster, &visit, headers, &method, &params).await?;
            let Some(node) = keeper else { return Ok(None) };
            let request = Some((id.clone(), manner));
            carry::to(&node, &visit, Door::Post, headers, body, request).await.map(Some)
        });
        match carried.await {
            Ok(Some(response)) => return Ok(response),
            Err(error) => return Ok(respond::json(Reply::new(&id, Err(error), manner))),
            Ok(None) => {}
        }
    }
    if !modern && method == "initialize" {
        return Ok(Box::pin(open_session(&visit, &id, &params)).await);
    }
    if !modern {
        let request = Ok(Message::Request { id, method, params });
        return serve_legacy(&visit, headers, [request], false).await;
    }
    if let Err(error) = ticket(&visit, headers) {
        return Ok(respond::json(Reply::new(&id, Err(error), manner)));
    }
    let outbox = Outbox::for_replies(1);
    let reader = outbox.attach(None);
    modern::request(visit.clone(), &mirrors, id, method, params, meta, outbox).await;
    Ok(respond::replies(&visit, None, reader, false).await)
}

/// The other node that should serve a request. One with a bad session id is refused on this one.
async fn keeper(
    cluster: &Cluster,
    visit: &Visit,
    headers: &HeaderMap,
    method: &str,
    params: &Object,
) -> Result<Option<NodeId>, McpError> {
    let Ok(ticket) = ticket(visit, headers) else { return Ok(None) };
    let session = session(visit, ticket)?;
    nodes::keeper_of(cluster, visit, session.as_deref(), method, params).await
}

async fn open_session(visit: &Visit, id: &Json, params: &Object) -> HttpResponse {
    let outbox = Outbox::for_replies(1);
    let reader = outbox.attach(None);
    let edge = Legacy { visit: visit.clone(), session: None, outbox };
    let ticket = edge.initialize(id, params).await;
    let mut response = respond::replies(visit, None, reader, false).await;
    if let Some(ticket) = ticket
        && let Ok(sealed) = ticket.seal(visit.gateway, visit.principal().id()).try_into()
    {
        response.headers_mut().insert(SESSION, sealed);
    }
    response
}

/// A single message comes as an array, which costs no allocation.
async fn serve_legacy(
    visit: &Visit,
    headers: &HeaderMap,
    messages: impl AsRef<[Parsed]> + IntoIterator<Item = Parsed>,
    batch: bool,
) -> Result<HttpResponse, McpError> {
    let session = match ticket(visit, headers).and_then(|ticket| session(visit, ticket)) {
        Ok(session) => session,
        Err(error) => {
            let id = match messages.as_ref() {
                [Ok(Message::Request { id, .. })] => id,
                _ => &Json::NULL,
            };
            return Ok(respond::json(Reply::new(id, Err(error), visit.manner(Era::Legacy))));
        }
    };
    let awaited = messages.as_ref().iter().filter(|message| legacy::wants_reply(message)).count();
    if let (Some(cluster), Some(session)) = (visit.onward(), &session)
        && awaited < messages.as_ref().len()
    {
        Box::pin(nodes::spread(cluster, session, messages.as_ref())).await?;
    }
    let outbox = Outbox::for_replies(awaited);
    let reader = outbox.attach(None);
    for message in messages {
        Legacy { visit: visit.clone(), session: session.clone(), outbox: outbox.clone() }
            .receive(message);
    }
    if awaited == 0 {
        return Ok(HttpResponse::Accepted().finish());
    }
    Ok(respond::replies(visit, session, reader, batch).await)
}

/// Opens a session's standing stream, or resumes one of its streams.
pub async fn get(visit: &Visit, headers: &HeaderMap) -> Result<HttpResponse, McpError> {
    let ticket = ticket(visit, headers)?.ok_or(McpError::NoSession)?;
    let session = visit.gateway.clients.sessions.enter(visit, ticket)?;
    let resumed =
        headers.get("last-event-id").and_then(|id| respond::parse_event_id(id.to_str().ok()?));
    if let Some((number, after)) = resumed.filter(|(number, _)| !Session::is_standing(*number)) {
        if let (Some(cluster), Some(tag)) = (visit.onward(), tag_in(number))
            && let Some(node) = carry::find(cluster, |it| tag_of(it) == tag, McpError::NoStream)?
        {
            return carry::to(&node, visit, Door::Get, headers, Bytes::new(), None).await;
        }
        let reader = session.stream(number).ok_or(McpError::NoStream)?.attach(Some(after));
        // An empty stream would have the client come back again and again.
        if reader.is_spent() {
            return Ok(HttpResponse::NoContent().finish());
        }
        return Ok(Events::new(reader).resumable(session, number).respond(visit));
    }
    session.extras().route.clone_from(&visit.route.name);
    session.extras().selection.clone_from(&visit.route.selection);
    let number = session.standing_id;
    let reader = session
        .standing
        .attach(resumed.filter(|(stream, _)| *stream == number).map(|(_, after)| after));
    let events = Events::new(reader).resumable(session.clone(), number).standing();
    if session.courier.is_shared() {
        let edge = Legacy {
            visit: visit.clone(),
            outbox: session.standing.clone(),
            session: Some(session),
        };
        // It goes on without a client that leaves, and a slow server does not hold up the stream.
        let _ = timeout(TAKEOVER_TIMEOUT, actix::spawn(edge.take_over(resumed))).await;
    }
    Ok(events.respond(visit))
}

pub async fn delete(visit: &Visit, headers: &HeaderMap) -> Result<HttpResponse, McpError> {
    let ticket = ticket(visit, headers)?.ok_or(McpError::NoSession)?;
    visit.gateway.clients.sessions.end(visit.gateway, visit.principal().id(), &ticket).await?;
    Ok(HttpResponse::Ok().finish())
}
