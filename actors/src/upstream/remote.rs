//! Holds what the two HTTP transports share: where to send, and the headers of the session.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use awc::ClientRequest;
use awc::http::Method;
use awc::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use greenroom_net::http::{BodyReader, PreparedPost, Response, Target};
use greenroom_net::{CallError, queue};
use greenroom_protocol::spec::Endpoint;
use greenroom_protocol::{Json, mirror, sse};

use super::InstancePlan;
use super::masking::Masker;
use crate::call::Headers;
use crate::{Refusal, TokenSource};

/// The header that carries the session's id.
pub const SESSION: HeaderName = HeaderName::from_static(mirror::SESSION);
/// The header that carries the protocol version.
pub const VERSION: HeaderName = HeaderName::from_static(mirror::VERSION);

const MAX_REDIRECTS: usize = 3;
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
const NOTIFIES_AT_ONCE: usize = 16;

/// The HTTP endpoint of one instance.
pub struct Remote {
    pub target: ArcSwap<PreparedPost>,
    credentials: Headers,
    token_source: Option<Arc<dyn TokenSource>>,
    masker: Arc<Masker>,
    in_session: AtomicBool,
}

/// The kind of an HTTP request to an MCP server.
#[derive(Clone, Copy)]
pub enum RequestKind {
    Post,
    /// A POST whose response has no end of its own.
    Listen,
    GetStream,
    EndSession,
}

impl Remote {
    /// Prepares the requests to this endpoint, without connecting.
    pub fn new(
        plan: &InstancePlan,
        endpoint: &Endpoint,
        masker: Arc<Masker>,
    ) -> Result<Self, CallError> {
        let headers = endpoint.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let target = Target::new(&endpoint.url, headers, endpoint.extra_roots.as_deref());
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        let target = target.map_err(CallError::Unreachable)?.with_header(header::ACCEPT, accepted);
        Ok(Self {
            target: ArcSwap::from_pointee(target.into()),
            credentials: plan.credentials.clone(),
            token_source: plan.server.token_source(&plan.spec, &plan.scope),
            masker,
            in_session: AtomicBool::new(false),
        })
    }

    /// Adds a header to every later request, such as the session and the version that a legacy
    /// handshake settles.
    pub fn always_send(&self, name: HeaderName, value: HeaderValue) {
        self.in_session.fetch_or(name == SESSION, Ordering::Relaxed);
        self.target.rcu(|it| {
            PreparedPost::from(Target::clone(it).with_header(name.clone(), value.clone()))
        });
    }

    /// Returns true if the server has issued a session id.
    pub fn has_session(&self) -> bool {
        self.in_session.load(Ordering::Relaxed)
    }

    /// Sends a request, with a new token after a refusal, and follows redirects. `own` are a
    /// caller's headers. Without them, those that the instance began with are sent.
    pub async fn send(
        &self,
        kind: RequestKind,
        body: Bytes,
        own: Option<&Headers>,
        extra: &[(HeaderName, HeaderValue)],
    ) -> Result<Response, CallError> {
        let (mut redirects, mut repeated) = (0, false);
        loop {
            let token = OptionFuture::from(self.token_source.as_ref().map(|it| it.token()))
                .await
                .transpose()?;
            let theirs = own.unwrap_or(&self.credentials).iter();
            let mut headers = HeaderMap::new();
            for (name, value) in theirs.filter(|(name, _)| name != header::ACCEPT).chain(extra) {
                headers.insert(name.clone(), value.clone());
            }
            if let Some(token) = &token {
                self.mask(token);
                headers.insert(header::AUTHORIZATION, token.clone());
            }
            let target = self.target.load_full();
            let prepared = |request, headers: HeaderMap| {
                headers.into_iter().fold(request, ClientRequest::insert_header)
            };
            let sent = match kind {
                RequestKind::Post => target.post(None, headers, body.clone())?,
                RequestKind::Listen => prepared(target.streaming_request(Method::POST), headers)
                    .content_type("application/json")
                    .send_body(body.clone()),
                RequestKind::GetStream => prepared(target.streaming_request(Method::GET), headers)
                    .insert_header((header::ACCEPT, sse::MEDIA_TYPE))
                    .send(),
                RequestKind::EndSession => prepared(target.request(Method::DELETE), headers).send(),
            };
            let response = sent.await?;
            if let (Some(token_source), Some(token), status @ (401 | 403)) =
                (&self.token_source, token, response.status().as_u16())
            {
                let challenges =
                    response.headers().get_all(header::WWW_AUTHENTICATE).cloned().collect();
                if token_source.refused(Refusal { status, challenges, token, repeated }).await?
                    && !repeated
                {
                    repeated = true;
                    continue;
                }
            }
            // The new place is kept, so that later calls take one request.
            match target.redirect(&response) {
                Some(moved) if redirects < MAX_REDIRECTS => {
                    self.target.store(Arc::new(moved.into()))
                }
                _ => return Ok(response),
            }
            redirects += 1;
        }
    }

    /// Masks a token from now on, since a server may quote it in an error or a result.
    fn mask(&self, token: &HeaderValue) {
        if let Some((_, secret)) = token.to_str().ok().and_then(|it| it.split_once(' ')) {
            self.masker.learn_token(secret);
        }
    }

    /// Posts a message whose reply, if it has one, comes another way.
    pub async fn notify(&self, message: Json, own: Option<&Headers>) -> Result<(), CallError> {
        let response = self.send(RequestKind::Post, message.into_bytes(), own, &[]).await?;
        let status = response.status();
        BodyReader::new(response, 0).release();
        if status.is_success() { Ok(()) } else { Err(CallError::Status(status.as_u16())) }
    }

    /// Posts the answers and cancellations that nobody waits for.
    pub async fn post_queued(&self, mut queued: queue::Receiver<Json>) {
        let messages = futures_util::stream::unfold(&mut queued, async |queued| {
            queued.recv().await.map(|message| (message, queued))
        });
        let post = async |message| {
            drop(tokio::time::timeout(NOTIFY_TIMEOUT, self.notify(message, None)).await)
        };
        messages.for_each_concurrent(NOTIFIES_AT_ONCE, post).await;
    }
}
