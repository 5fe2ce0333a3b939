//! The HTTP+SSE entrance of 2024-11-05. The session lasts as long as its one stream, which carries
//! every reply.

use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use greenroom_protocol::jsonrpc::{Frame, Message};
use greenroom_protocol::{Object, sse};

use super::error::McpError;
use super::http::read_body;
use super::legacy::{self, Legacy};
use super::nodes::carry::{self, Door};
use super::respond::Events;
use super::selection;
use super::session::Ticket;
use super::visit::Visit;
use crate::service::McpService;

const QUERY: &str = "sessionId=";

struct Release(&'static McpService, u128);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.clients.sessions.release(self.0, self.1);
    }
}

pub fn open(visit: &Visit, request: &HttpRequest) -> Result<HttpResponse, McpError> {
    let gateway = visit.gateway;
    let node = gateway.cluster.map(|cluster| cluster.id.clone());
    let ticket = Ticket::issue(&gateway.ended_sessions, visit.principal().id(), &Object::default());
    let ticket = Ticket { node, ..ticket };
    let id = ticket.seal(gateway, visit.principal().id());
    let session = gateway.clients.sessions.enter(visit, ticket)?;
    // Behind a proxy, the gateway may not be at the root.
    let live = gateway.table.load();
    let public = live.directory.public_url.configured.as_ref().filter(|_| visit.guest.is_none());
    let (root, path) =
        (public.map_or("", |url| url.path().trim_end_matches('/')), request.uri().path());
    let chosen: String =
        selection::pairs(request.query_string()).flat_map(|it| ["&", it]).collect();
    let endpoint = sse::endpoint(&format!("{root}{path}?{QUERY}{id}{chosen}"));
    session.extras().selection.clone_from(&visit.route.selection);
    let events = Events::new(session.standing.attach(None));
    Ok(events
        .beginning_with(endpoint, (Release(gateway, session.nonce), session))
        .standing()
        .respond(visit))
}

fn ticket(visit: &Visit, id: &str) -> Result<Ticket, McpError> {
    Ticket::open(visit.gateway, visit.principal().id(), id.as_bytes())
}

pub async fn enter(
    visit: Visit,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, McpError> {
    let id = request.query_string().split('&').find_map(|it| it.strip_prefix(QUERY));
    let id = id.unwrap_or_default();
    let elsewhere = match (visit.onward(), ticket(&visit, id)?.node) {
        (Some(cluster), Some(node)) => carry::find(cluster, |it| *it == node, McpError::NoSession)?,
        _ => None,
    };
    let body = read_body(&visit, request.headers(), payload).await?;
    let Some(node) = elsewhere else { return post(visit, id, body).await };
    carry::to(&node, &visit, Door::Sse { session: id.into() }, request.headers(), body, None).await
}

pub async fn post(visit: Visit, id: &str, body: Bytes) -> Result<HttpResponse, McpError> {
    let Ticket { nonce, node, .. } = ticket(&visit, id)?;
    let session = visit.gateway.clients.sessions.get(nonce).ok_or(McpError::NoSession)?;
    if session.standing.is_full() {
        return Err(McpError::Overloaded("the client is not reading its stream"));
    }
    let messages = match Frame::parse_bounded(body) {
        Ok(Frame::Batch(items)) => legacy::unbatch(&items)?,
        Ok(Frame::One(message)) => vec![legacy::expected(Ok(message))],
        Err(malformed) => vec![Err(malformed)],
    };
    let edge = Legacy { visit, outbox: session.standing.clone(), session: Some(session.clone()) };
    for message in messages {
        match message {
            Ok(Message::Request { id, method, params }) if method == "initialize" => {
                if let Some(introduced) = edge.initialize(&id, &params).await {
                    let ticket = &mut session.extras().ticket;
                    *ticket =
                        Ticket { nonce, expires: ticket.expires, node: node.clone(), ..introduced };
                }
            }
            other => edge.clone().receive(other),
        }
    }
    Ok(HttpResponse::Accepted().finish())
}
