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
use super::headers::Mirrors;
use super::route::{Failure, Headers, Reply, Route};
use super::session::Session;

const MAX_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), MAX_PAUSE);
/// How often a call's broken stream is asked for before the call is given up.
const RESUME_ATTEMPTS: u32 = 4;

pub struct Relay {
    pub route: Route,
    pub client: Client,
    pub session: RefCell<Option<Rc<Session>>>,
    mirrors: Mirrors,
}

/// One line of the client's.
pub struct Line {
    pub bytes: Bytes,
    pub messages: Vec<Message>,
    pub is_batch: bool,
}

impl Line {
    pub fn parse(bytes: Bytes) -> Result<Self, jsonrpc::Malformed> {
        let frame = Frame::parse(bytes.clone())?;
        let is_batch = matches!(frame, Frame::Batch(_));
        Ok(Self { bytes, messages: frame.messages().collect(), is_batch })
    }

    /// The id, method and params of each request.
    pub fn requests(&self) -> impl Iterator<Item = (&Json, &str, &Object)> {
        self.messages.iter().filter_map(|message| match message {
            Message::Request { id, method, params } => Some((id, method.as_ref(), params)),
            Message::Notification { .. } | Message::Response { .. } => None,
        })
    }

    /// The method and params, if this is a modern message.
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
type Awaited<'a> = Vec<(&'a Json, &'a str)>;

impl Relay {
    pub fn new(route: Route, client: Client) -> Self {
        Self { route, client, session: RefCell::default(), mirrors: Mirrors::default() }
    }

    pub fn session(&self) -> Option<Rc<Session>> {
        self.session.borrow().clone()
    }

    /// Sends a line that expects no answer.
    pub async fn deliver(&self, line: &Line) {
        if let Err(failure) = self.route.promptly(self.post(line)).await {
            failure.warn();
        }
    }

    /// Sends a line, and sees to it that each request in it gets exactly one answer.
    pub async fn exchange(&self, line: &Line) {
        let mut awaited: Awaited = line.requests().map(|(id, method, _)| (id, method)).collect();
        let Err(failure) = self.follow(line, &mut awaited).await else { return };
        let outcome = Err(failure.error.clone());
        let errors: Vec<_> =
            awaited.iter().map(|(id, _)| jsonrpc::response(id, &outcome)).collect();
        match errors.first() {
            None => failure.warn(),
            Some(_) if line.is_batch => self.client.tell(Json::array(&errors)).await,
            Some(error) => self.client.tell(error.clone()).await,
        }
    }

    async fn post(&self, line: &Line) -> Result<Reply, Failure> {
        let post =
            async |headers| self.route.send(Method::POST, &headers, line.bytes.clone()).await;
        let Some((method, params)) = line.modern() else {
            return match self.session() {
                Some(session) => session.post(&self.route, line.bytes.clone()).await,
                None => post(Headers::new()).await,
            };
        };
        match post(self.mirrors.headers(method, params)).await {
            Err(failure) if failure.is_refusal_with(jsonrpc::HEADER_MISMATCH) => {
                self.mirrors.refresh(&self.route, params).await?;
                post(self.mirrors.headers(method, params)).await
            }
            sent => sent,
        }
    }

    async fn follow(&self, line: &Line, awaited: &mut Awaited<'_>) -> Result<(), Failure> {
        let mut reply = self.post(line).await?;
        let mut last_event = None;
        loop {
            self.pass_on(&mut reply, awaited).await?;
            if awaited.is_empty() {
                reply.incoming.release();
                return Ok(());
            }
            // A stream that was taken up and gave nothing new will not do better next time.
            last_event =
                reply.incoming.last_event_id().filter(|id| Some(id) != last_event.as_ref());
            reply =
                self.resume(last_event.as_deref()).await.ok_or_else(|| self.route.unanswered())?;
        }
    }

    async fn resume(&self, last_event: Option<&str>) -> Option<Reply> {
        let (session, last_event) = (self.session()?, last_event?);
        for attempt in 0..RESUME_ATTEMPTS {
            sleep(BACKOFF.after(attempt)).await;
            match session.get(&self.route, Some(last_event)).await {
                Err(Failure { status: None, .. }) => {}
                answered => return answered.ok(),
            }
        }
        None
    }

    /// Reads until the response ends, or has answered the last of `awaited`.
    async fn pass_on(&self, reply: &mut Reply, awaited: &mut Awaited<'_>) -> Result<(), Failure> {
        let expects_answers = !awaited.is_empty();
        while let Some((text, frame)) = reply.next().await {
            match &frame {
                // The whole line was refused before any id was read.
                Frame::One(Message::Response { id, outcome: Some(Err(error)) })
                    if id.is_null() && expects_answers =>
                {
                    return Err(Failure { status: None, error: error.clone() });
                }
                Frame::One(Message::Response { outcome: None, .. }) => continue,
                _ => frame.messages().for_each(|message| self.note(message, awaited)),
            }
            self.client.tell(text).await;
            if expects_answers && awaited.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn note(&self, message: Message, awaited: &mut Awaited<'_>) {
        match message {
            Message::Request { id, .. } => self.client.owes_answer(&id),
            Message::Response { id, outcome } => {
                let answered = awaited.extract_if(.., |(open, _)| **open == id).next();
                if let (Some((_, method)), Some(Ok(list))) = (answered, outcome)
                    && method == Kind::Tools.method()
                {
                    self.mirrors.learn(&list);
                }
            }
            Message::Notification { .. } => {}
        }
    }

    /// Keeps the session's standing stream open for ever. `first` is the first attempt at it.
    pub async fn listen(&self, session: &Session, first: Result<Reply, Failure>) {
        let (mut stream, mut short_rounds, mut warned) = (first, 0, false);
        let mut last_event: Option<Arc<str>> = None;
        loop {
            let began = Instant::now();
            match stream {
                Ok(mut reply) => {
                    // No request is awaited, so none can fail.
                    let _ = self.pass_on(&mut reply, &mut Awaited::new()).await;
                    last_event = reply.incoming.last_event_id().or(last_event);
                    warned = false;
                }
                Err(failure) => {
                    if !std::mem::replace(&mut warned, true) {
                        failure.warn();
                    }
                    last_event.take_if(|_| failure.status.is_some_and(|it| it.is_client_error()));
                }
            }
            short_rounds = if began.elapsed() < MAX_PAUSE { short_rounds + 1 } else { 0 };
            sleep(BACKOFF.after(short_rounds)).await;
            stream = session.get(&self.route, last_event.as_deref()).await;
            if stream.is_ok() {
                self.catch_up(session).await;
            }
        }
    }

    /// Nothing shows whether this is the gateway that we left, or one that has since restarted.
    async fn catch_up(&self, session: &Session) {
        session.restore(&self.route).await;
        for kind in session.announced() {
            self.client.tell(jsonrpc::notification(kind.announcement(), &Object::default())).await;
        }
    }
}
