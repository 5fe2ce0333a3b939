//! Serves the Streamable HTTP transport, which clients of both eras share, with or without a
//! session.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use bytestring::ByteString;
use greenroom_cluster::NodeId;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{Frame, Message};
use greenroom_protocol::{Json, Object, mirror};
use greenroom_util::offload;
use tokio::time::timeout;

use super::affinity;
use super::respond::{self, EventStream};
use crate::ended;
use crate::error::{McpError, Reply};
use crate::forward::{self, Transport};
use crate::http_context::HttpContext;
use crate::legacy::{self, LegacyAdapter, ParsedMessage};
use crate::modern::{self, McpHeaders};
use crate::peers::{tag_in, tag_of};
use crate::session::{Session, SessionToken};

const SESSION: HeaderName = HeaderName::from_static(mirror::SESSION);
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(2);

fn session_token(
    http: &HttpContext,
    headers: &HeaderMap,
) -> Result<Option<SessionToken>, McpError> {
    let open = |id: &HeaderValue| http.open_session(id.as_bytes());
    headers.get(SESSION).map(open).transpose()
}

/// Returns the session of a token, or None for a client that has none.
fn session(
    http: &HttpContext,
    token: Option<SessionToken>,
) -> Result<Option<Arc<Session>>, McpError> {
    token.map(|token| http.enter_session(token)).transpose()
}

/// What the body of a POST holds.
enum PostBody {
    Request {
        id: Json,
        method: ByteString,
        params: Object,
    },
    /// A notification or a response.
    Other(Message),
    Batch(Vec<ParsedMessage>),
}

impl PostBody {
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

/// Hands the body to the adapter of its era, or to the node that holds its state.
pub async fn post(
    http: HttpContext,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<HttpResponse, McpError> {
    let mcp_headers = McpHeaders::of(headers);
    let claimed = if mcp_headers.indicate_modern() { Era::Modern } else { Era::Legacy };
    let forwarding_peers = http.forwarding_peers().is_cluster().then(|| body.clone());
    let parsed = offload(body.len(), move || PostBody::parse(body, claimed)).await;
    let (id, method, params) = match parsed {
        Ok(PostBody::Request { id, method, params }) => (id, method, params),
        // Over HTTP the modern era has no notification to act on.
        Ok(PostBody::Other(_)) if claimed == Era::Modern => {
            return session_token(&http, headers).map(|_| HttpResponse::Accepted().finish());
        }
        Ok(PostBody::Other(other)) => {
            return serve_legacy(&http, headers, [Ok(other)], false).await;
        }
        Ok(PostBody::Batch(messages)) => return serve_legacy(&http, headers, messages, true).await,
        Err(error) => return Ok(respond::json(Reply::refusal(error, http.error_style(claimed)))),
    };

    let meta = params.object(era::META).unwrap_or_default();
    // Some legacy clients offer the modern version in `initialize`, and in its header too.
    let modern = era::is_modern(&meta) || (claimed == Era::Modern && method != "initialize");
    let style = http.error_style(if modern { Era::Modern } else { Era::Legacy });
    if let Some(body) = forwarding_peers
        && affinity::may_belong_elsewhere(&method, &params)
    {
        let forwarded = Box::pin(async {
            let owner = find_owner(&http, headers, &method, &params).await?;
            let Some(node) = owner else { return Ok(None) };
            let request = Some((id.clone(), style));
            forward::request(&node, &http, Transport::Post, headers, body, request).await.map(Some)
        });
        match forwarded.await {
            Ok(Some(response)) => return Ok(response),
            Err(error) => return Ok(respond::json(Reply::new(&id, Err(error), style))),
            Ok(None) => {}
        }
    }
    if !modern && method == "initialize" {
        return Ok(Box::pin(initialize(&http, &id, &params)).await);
    }
    if !modern {
        let request = Ok(Message::Request { id, method, params });
        return serve_legacy(&http, headers, [request], false).await;
    }
    if let Err(error) = session_token(&http, headers) {
        return Ok(respond::json(Reply::new(&id, Err(error), style)));
    }
    let (outbox, reader) = http.open_outbox(1);
    modern::request(http.clone(), &mcp_headers, id, method, params, meta, outbox).await;
    Ok(respond::replies(&http, None, reader, false).await)
}

/// Returns the other node that should serve a request. A request with a bad session id is refused
/// on this one.
async fn find_owner(
    http: &HttpContext,
    headers: &HeaderMap,
    method: &str,
    params: &Object,
) -> Result<Option<NodeId>, McpError> {
    let Ok(token) = session_token(http, headers) else { return Ok(None) };
    let session = session(http, token)?;
    affinity::owner_of(http, session.as_deref(), method, params).await
}

async fn initialize(http: &HttpContext, id: &Json, params: &Object) -> HttpResponse {
    let (outbox, reader) = http.open_outbox(1);
    let adapter = LegacyAdapter { http: http.clone(), session: None, outbox };
    let token = adapter.initialize(id, params).await;
    let mut response = respond::replies(http, None, reader, false).await;
    if let Some(token) = token
        && let Ok(sealed) = http.seal_session(&token).try_into()
    {
        response.headers_mut().insert(SESSION, sealed);
    }
    response
}

/// Serves the legacy messages of a POST. A single message comes as an array, which costs no
/// allocation.
async fn serve_legacy(
    http: &HttpContext,
    headers: &HeaderMap,
    messages: impl AsRef<[ParsedMessage]> + IntoIterator<Item = ParsedMessage>,
    batch: bool,
) -> Result<HttpResponse, McpError> {
    let session = match session_token(http, headers).and_then(|token| session(http, token)) {
        Ok(session) => session,
        Err(error) => {
            let id = match messages.as_ref() {
                [Ok(Message::Request { id, .. })] => id,
                _ => &Json::NULL,
            };
            return Ok(respond::json(Reply::new(id, Err(error), http.error_style(Era::Legacy))));
        }
    };
    let awaited = messages.as_ref().iter().filter(|message| legacy::wants_reply(message)).count();
    if let Some(session) = &session
        && awaited < messages.as_ref().len()
    {
        Box::pin(affinity::broadcast(http.forwarding_peers(), session, messages.as_ref())).await?;
    }
    let (outbox, reader) = http.open_outbox(awaited);
    for message in messages {
        LegacyAdapter { http: http.clone(), session: session.clone(), outbox: outbox.clone() }
            .receive(message);
    }
    if awaited == 0 {
        return Ok(HttpResponse::Accepted().finish());
    }
    Ok(respond::replies(http, session, reader, batch).await)
}

/// Opens a session's standalone stream, or resumes one of its streams.
pub async fn get(http: &HttpContext, headers: &HeaderMap) -> Result<HttpResponse, McpError> {
    let token = session_token(http, headers)?.ok_or(McpError::NoSession)?;
    let session = http.enter_session(token)?;
    let resumed =
        headers.get("last-event-id").and_then(|id| respond::parse_event_id(id.to_str().ok()?));
    if let Some((number, after)) = resumed.filter(|(number, _)| !Session::is_standalone(*number)) {
        if let Some(tag) = tag_in(number)
            && let Some(node) =
                http.forwarding_peers().find(|it| tag_of(it) == tag, McpError::NoStream)?
        {
            return forward::request(&node, http, Transport::Get, headers, Bytes::new(), None)
                .await;
        }
        let reader = session.stream(number).ok_or(McpError::NoStream)?.attach(Some(after));
        // An empty stream would have the client come back again and again.
        if reader.is_exhausted() {
            return Ok(HttpResponse::NoContent().finish());
        }
        return Ok(EventStream::new(reader).resumable(session, number).respond(http));
    }
    session.state().route.clone_from(&http.route.name);
    session.state().selection.clone_from(&http.route.selection);
    let number = session.standalone_id;
    let reader = session
        .standalone
        .attach(resumed.filter(|(stream, _)| *stream == number).map(|(_, after)| after));
    let events = EventStream::new(reader).resumable(session.clone(), number).standalone();
    if session.router.is_shared() {
        let adapter = LegacyAdapter {
            http: http.clone(),
            outbox: session.standalone.clone(),
            session: Some(session),
        };
        // The takeover goes on without a client that leaves, and a slow server does not hold up the stream.
        let _ = timeout(TAKEOVER_TIMEOUT, actix::spawn(adapter.take_over(resumed))).await;
    }
    Ok(events.respond(http))
}

/// Ends the session.
pub async fn delete(http: &HttpContext, headers: &HeaderMap) -> Result<HttpResponse, McpError> {
    let token = session_token(http, headers)?.ok_or(McpError::NoSession)?;
    ended::end_session(http.service, http.principal().id(), &token).await?;
    Ok(HttpResponse::Ok().finish())
}
