//! The Streamable HTTP entrance, which modern, legacy and bare clients share.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{Frame, Message};
use greenroom_protocol::{Json, mirror};
use tokio::time::timeout;

use crate::mcp::error::{McpError, Reply};
use crate::mcp::legacy::{self, Legacy, Parsed};
use crate::mcp::modern::{self, Mirrors};
use crate::mcp::nodes::{
    self,
    carry::{self, Door},
};
use crate::mcp::outbox::Outbox;
use crate::mcp::respond::{self, Events};
use crate::mcp::session::{Session, Ticket, tag_in, tag_of};
use crate::mcp::visit::Visit;

const SESSION: HeaderName = HeaderName::from_static(mirror::SESSION);
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(2);

fn ticket(visit: &Visit, headers: &HeaderMap) -> Result<Option<Ticket>, McpError> {
    let open =
        |id: &HeaderValue| Ticket::open(visit.gateway, visit.principal().id(), id.as_bytes());
    headers.get(SESSION).map(open).transpose()
}

pub async fn post(
    visit: Visit,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<HttpResponse, McpError> {
    let mirrors = Mirrors::of(headers);
    let era = if mirrors.say_modern() { Era::Modern } else { Era::Legacy };
    let refuse = |error| Ok(respond::json(Reply::refusal(error, visit.manner(era))));
    let onward = visit.onward().map(|cluster| (cluster, body.clone()));
    let message = match Frame::parse_bounded(body) {
        Ok(Frame::One(message)) => legacy::expected(Ok(message)),
        Ok(Frame::Batch(_)) if era == Era::Modern => {
            return refuse(McpError::InvalidRequest("this protocol version has no batches"));
        }
        Ok(Frame::Batch(items)) => {
            return match legacy::unbatch(&items) {
                Ok(messages) => serve_legacy(visit, headers, messages, true).await,
                Err(error) => refuse(error),
            };
        }
        Err(malformed) => Err(malformed),
    };
    let (id, method, params) = match message {
        Ok(Message::Request { id, method, params }) => (id, method, params),
        Err(malformed) => return refuse(malformed.into()),
        // Over HTTP the modern era has no notification to act on.
        Ok(_) if era == Era::Modern => {
            return ticket(&visit, headers).map(|_| HttpResponse::Accepted().finish());
        }
        Ok(other) => return serve_legacy(visit, headers, vec![Ok(other)], false).await,
    };

    let meta = params.object(era::META).unwrap_or_default();
    // Some legacy clients offer the modern version in `initialize`, and in its header too.
    let modern = era::is_modern(&meta) || (era == Era::Modern && method != "initialize");
    if let Some((cluster, body)) = onward
        && nodes::may_be_kept_elsewhere(&method, &params)
        && let Ok(ticket) = ticket(&visit, headers)
    {
        let manner = visit.manner(if modern { Era::Modern } else { Era::Legacy });
        let carried = Box::pin(async {
            let session = ticket.map(|ticket| visit.gateway.clients.sessions.enter(&visit, ticket));
            let session = session.transpose()?;
            let keeper = nodes::keeper_of(cluster, &visit, session.as_deref(), &method, &params);
            let Some(node) = keeper.await? else { return Ok(None) };
            let request = Some((id.clone(), manner));
            carry::to(&node, &visit, Door::Post, headers, body, request).await.map(Some)
        });
        match carried.await {
            Ok(Some(response)) => return Ok(response),
            Err(error) => return Ok(respond::json(Reply::new(&id, Err(error), manner))),
            Ok(None) => {}
        }
    }
    if !modern && method != "initialize" {
        return serve_legacy(
            visit,
            headers,
            vec![Ok(Message::Request { id, method, params })],
            false,
        )
        .await;
    }
    let outbox = Outbox::for_replies(1);
    let reader = outbox.attach(None);
    let mut opened = None;
    if !modern {
        opened =
            Legacy { visit: visit.clone(), session: None, outbox }.initialize(&id, &params).await;
    } else if let Err(error) = ticket(&visit, headers) {
        outbox.finish(Some(Reply::new(&id, Err(error), visit.manner(Era::Modern))));
    } else {
        modern::request(visit.clone(), &mirrors, id, method, params, meta, outbox).await;
    }
    let mut response = respond::replies(&visit, None, reader, false).await;
    if let Some(id) =
        opened.and_then(|ticket| ticket.seal(visit.gateway, visit.principal().id()).try_into().ok())
    {
        response.headers_mut().insert(SESSION, id);
    }
    Ok(response)
}

async fn serve_legacy(
    visit: Visit,
    headers: &HeaderMap,
    messages: Vec<Parsed>,
    batch: bool,
) -> Result<HttpResponse, McpError> {
    let enter = |ticket| visit.gateway.clients.sessions.enter(&visit, ticket);
    let session = match ticket(&visit, headers).and_then(|ticket| ticket.map(enter).transpose()) {
        Ok(session) => session,
        Err(error) => {
            let id = if let [Ok(Message::Request { id, .. })] = &messages[..] {
                id
            } else {
                &Json::NULL
            };
            return Ok(respond::json(Reply::new(id, Err(error), visit.manner(Era::Legacy))));
        }
    };
    let awaited = messages.iter().filter(|message| legacy::wants_reply(message)).count();
    if let (Some(cluster), Some(session)) = (visit.onward(), &session)
        && awaited < messages.len()
    {
        Box::pin(nodes::spread(cluster, session, &messages)).await?;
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
    Ok(respond::replies(&visit, session, reader, batch).await)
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
        let _ = timeout(TAKEOVER_PATIENCE, actix::spawn(edge.take_over(resumed))).await;
    }
    Ok(events.respond(visit))
}

pub async fn delete(visit: &Visit, headers: &HeaderMap) -> Result<HttpResponse, McpError> {
    let ticket = ticket(visit, headers)?.ok_or(McpError::NoSession)?;
    visit.gateway.clients.sessions.end(visit.gateway, visit.principal().id(), &ticket).await?;
    Ok(HttpResponse::Ok().finish())
}
