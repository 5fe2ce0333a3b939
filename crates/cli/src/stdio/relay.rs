//! Posts the client's messages, and passes on what comes back on any stream.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use awc::http::Method;
use bytes::Bytes;
use greenroom_protocol::jsonrpc::{self, Frame, Message};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, era};
use greenroom_util::Backoff;
use tokio::time::sleep;

use super::client::Client;
use super::headers::McpHeaders;
use super::route::{Headers, RequestError, Route, SuccessResponse};
use super::session::Session;

const MAX_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), MAX_PAUSE);
/// A call's broken stream is asked for this many times before the call is given up.
const RESUME_ATTEMPTS: u32 = 4;

/// The state that the tasks of all calls share.
pub struct Relay {
    pub route: Route,
    pub client: Client,
    pub session: RefCell<Option<Rc<Session>>>,
    mcp_headers: McpHeaders,
}

/// One line from the client, as it came and as parsed.
pub struct InputLine {
    pub bytes: Bytes,
    pub messages: Vec<Message>,
    pub is_batch: bool,
}

impl InputLine {
    /// Parses a line that holds one message or a batch.
    pub fn parse(bytes: Bytes) -> Result<Self, jsonrpc::Malformed> {
        let frame = Frame::parse(bytes.clone())?;
        let is_batch = matches!(frame, Frame::Batch(_));
        Ok(Self { bytes, messages: frame.messages().collect(), is_batch })
    }

    /// Returns the id, method and params of each request.
    pub fn requests(&self) -> impl Iterator<Item = (&Json, &str, &Object)> {
        self.messages.iter().filter_map(|message| match message {
            Message::Request { id, method, params } => Some((id, method.as_ref(), params)),
            Message::Notification { .. } | Message::Response { .. } => None,
        })
    }

    /// Returns the method and params, if this is a modern message.
    fn modern(&self) -> Option<(&str, &Object)> {
        match self.messages.first().filter(|_| !self.is_batch)? {
            Message::Request { method, params, .. } | Message::Notification { method, params } => {
                era::is_modern(&params.object(era::META)?).then_some((method, params))
            }
            Message::Response { .. } => None,
        }
    }
}

/// The id and method of each request that has no answer yet.
type Unanswered<'a> = Vec<(&'a Json, &'a str)>;

impl Relay {
    /// Makes a relay that has no session yet.
    pub fn new(route: Route, client: Client) -> Self {
        Self { route, client, session: RefCell::default(), mcp_headers: McpHeaders::default() }
    }

    /// Returns the legacy session, if the client has opened one.
    pub fn session(&self) -> Option<Rc<Session>> {
        self.session.borrow().clone()
    }

    /// Sends a line that expects no answer.
    pub async fn deliver(&self, line: &InputLine) {
        if let Err(error) = self.route.with_timeout(self.post(line)).await {
            error.warn();
        }
    }

    /// Sends a line, and sees to it that each request in it gets exactly one answer.
    pub async fn exchange(&self, line: &InputLine) {
        let mut unanswered: Unanswered =
            line.requests().map(|(id, method, _)| (id, method)).collect();
        let Err(error) = self.follow(line, &mut unanswered).await else { return };
        let outcome = Err(error.error.clone());
        let errors: Vec<_> =
            unanswered.iter().map(|(id, _)| jsonrpc::response(id, &outcome)).collect();
        match errors.first() {
            None => error.warn(),
            Some(_) if line.is_batch => self.client.send(Json::array(&errors)).await,
            Some(error) => self.client.send(error.clone()).await,
        }
    }

    async fn post(&self, line: &InputLine) -> Result<SuccessResponse, RequestError> {
        let post =
            async |headers| self.route.send(Method::POST, &headers, line.bytes.clone()).await;
        let Some((method, params)) = line.modern() else {
            return match self.session() {
                Some(session) => session.post(&self.route, line.bytes.clone()).await,
                None => post(Headers::new()).await,
            };
        };
        match post(self.mcp_headers.headers(method, params)).await {
            Err(error) if error.is_refusal_with(jsonrpc::HEADER_MISMATCH) => {
                self.mcp_headers.refresh(&self.route, params).await?;
                post(self.mcp_headers.headers(method, params)).await
            }
            sent => sent,
        }
    }

    async fn follow(
        &self,
        line: &InputLine,
        unanswered: &mut Unanswered<'_>,
    ) -> Result<(), RequestError> {
        let mut reply = self.post(line).await?;
        let mut last_event = None;
        loop {
            self.forward_messages(&mut reply, unanswered).await?;
            if unanswered.is_empty() {
                reply.reader.release();
                return Ok(());
            }
            // A stream that was taken up and gave nothing new will not do better next time.
            last_event = reply.reader.last_event_id().filter(|id| Some(id) != last_event.as_ref());
            reply =
                self.resume(last_event.as_deref()).await.ok_or_else(|| self.route.unanswered())?;
        }
    }

    async fn resume(&self, last_event: Option<&str>) -> Option<SuccessResponse> {
        let (session, last_event) = (self.session()?, last_event?);
        for attempt in 0..RESUME_ATTEMPTS {
            sleep(BACKOFF.after(attempt)).await;
            match session.get(&self.route, Some(last_event)).await {
                Err(RequestError { status: None, .. }) => {}
                answered => return answered.ok(),
            }
        }
        None
    }

    /// Sends the response's messages to the client, until it ends or has answered the last of
    /// `unanswered`.
    async fn forward_messages(
        &self,
        reply: &mut SuccessResponse,
        unanswered: &mut Unanswered<'_>,
    ) -> Result<(), RequestError> {
        let expects_answers = !unanswered.is_empty();
        while let Some((text, frame)) = reply.next().await {
            match &frame {
                // The whole line was refused before any id was read.
                Frame::One(Message::Response { id, outcome: Some(Err(error)) })
                    if id.is_null() && expects_answers =>
                {
                    return Err(RequestError { status: None, error: error.clone() });
                }
                Frame::One(Message::Response { outcome: None, .. }) => continue,
                _ => frame.messages().for_each(|message| self.track(message, unanswered)),
            }
            self.client.send(text).await;
            if expects_answers && unanswered.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn track(&self, message: Message, unanswered: &mut Unanswered<'_>) {
        match message {
            Message::Request { id, .. } => self.client.add_pending(&id),
            Message::Response { id, outcome } => {
                let answered = unanswered.extract_if(.., |(open, _)| **open == id).next();
                if let (Some((_, method)), Some(Ok(list))) = (answered, outcome)
                    && method == Kind::Tools.method()
                {
                    self.mcp_headers.learn(&list);
                }
            }
            Message::Notification { .. } => {}
        }
    }

    /// Keeps the session's standalone stream open for ever. `first` is the first attempt at it.
    pub async fn listen(&self, session: &Session, first: Result<SuccessResponse, RequestError>) {
        let (mut stream, mut quick_failures, mut warned) = (first, 0, false);
        let mut last_event: Option<Arc<str>> = None;
        loop {
            let began = Instant::now();
            match stream {
                Ok(mut reply) => {
                    // No request is awaited, so none can fail.
                    let _ = self.forward_messages(&mut reply, &mut Unanswered::new()).await;
                    last_event = reply.reader.last_event_id().or(last_event);
                    warned = false;
                }
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        error.warn();
                    }
                    last_event.take_if(|_| error.status.is_some_and(|it| it.is_client_error()));
                }
            }
            quick_failures = if began.elapsed() < MAX_PAUSE { quick_failures + 1 } else { 0 };
            sleep(BACKOFF.after(quick_failures)).await;
            stream = session.get(&self.route, last_event.as_deref()).await;
            if stream.is_ok() {
                self.catch_up(session).await;
            }
        }
    }

    /// Restores the session after a reconnection, and tells the client that its lists may have
    /// changed. Nothing shows whether the gateway has restarted meanwhile.
    async fn catch_up(&self, session: &Session) {
        session.restore(&self.route).await;
        for kind in session.announced() {
            self.client.send(jsonrpc::notification(kind.announcement(), &Object::default())).await;
        }
    }
}
