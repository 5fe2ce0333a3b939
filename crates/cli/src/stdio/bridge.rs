//! Takes the client's lines in order. Requests run side by side; a handshake, a notification or an
//! answer has reached the gateway before the next line is looked at.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use greenroom_protocol::Json;
use greenroom_protocol::jsonrpc::{self, Malformed, Message};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::client::Client;
use super::relay::{Line, Relay};
use super::route::Route;
use super::session::Session;

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Bridge {
    relay: Rc<Relay>,
    calls: Vec<Call>,
    /// Holds the session's standing stream.
    listener: Option<JoinHandle<()>>,
}

struct Call {
    /// None for a batch, whose other parts a cancellation must not cut off.
    id: Option<Json>,
    is_subscription: bool,
    task: JoinHandle<()>,
}

impl Bridge {
    pub fn new(route: Route, client: Client) -> Self {
        Self { relay: Rc::new(Relay::new(route, client)), calls: Vec::new(), listener: None }
    }

    /// Returns when the input has ended and every call has its answer, or when nobody reads them.
    pub async fn carry(&mut self, mut lines: mpsc::Receiver<Bytes>) {
        let relay = self.relay.clone();
        let work = async {
            while let Some(bytes) = lines.recv().await {
                match Line::parse(bytes) {
                    Ok(line) => self.take(line).await,
                    Err(malformed) => self.relay.client.tell(complaint(malformed)).await,
                }
            }
            self.finish().await;
        };
        tokio::select! {
            () = work => {}
            () = relay.client.gone() => {}
        }
    }

    /// Ends the session, if there is one.
    pub async fn close(&mut self) {
        if let Some(listener) = self.listener.take() {
            listener.abort();
        }
        if let Some(session) = self.relay.session.take() {
            // A gateway that misses this lets the session lapse.
            let _ = timeout(GOODBYE_TIMEOUT, session.end(&self.relay.route)).await;
        }
    }

    async fn take(&mut self, line: Line) {
        line.messages.iter().for_each(|message| self.note(message));
        match line.messages.first().filter(|_| !line.is_batch) {
            Some(Message::Request { id, method, .. }) if method == "initialize" => {
                let outcome = self.open_session(line.bytes.clone()).await;
                self.relay.client.tell(jsonrpc::response(id, &outcome)).await;
            }
            Some(Message::Request { id, method, .. }) => {
                self.start(Some(id.clone()), method == "subscriptions/listen", line);
            }
            None => self.start(None, false, line),
            Some(Message::Notification { method, params })
                if method == "notifications/cancelled" =>
            {
                let id = params.get("requestId");
                self.abort(|call| id.is_some() && call.id.as_ref() == id);
                // With no session, to close the request is to cancel it.
                if self.relay.session().is_some() {
                    self.relay.deliver(&line).await;
                }
            }
            Some(_) => self.relay.deliver(&line).await,
        }
    }

    fn note(&self, message: &Message) {
        match (message, self.relay.session()) {
            (Message::Request { method, params, .. }, Some(session)) => {
                session.remember(method, params);
            }
            (Message::Response { id, .. }, _) => self.relay.client.has_answered(id),
            _ => {}
        }
    }

    async fn open_session(&mut self, hello: Bytes) -> jsonrpc::Outcome {
        self.close().await;
        let relay = self.relay.clone();
        let session = Rc::new(Session::open(&relay.route, hello).await.map_err(|it| it.error)?);
        relay.session.replace(Some(session.clone()));
        let welcome = session.welcome.clone();
        // Open before the client can subscribe to anything.
        let stream = session.get(&relay.route, None).await;
        self.listener = Some(spawn_local(async move { relay.listen(&session, stream).await }));
        Ok(welcome)
    }

    fn start(&mut self, id: Option<Json>, is_subscription: bool, line: Line) {
        let relay = self.relay.clone();
        let task = spawn_local(async move { relay.exchange(&line).await });
        self.calls.retain(|call| !call.task.is_finished());
        self.calls.push(Call { id, is_subscription, task });
    }

    fn abort(&self, doomed: impl Fn(&Call) -> bool) {
        self.calls.iter().filter(|call| doomed(call)).for_each(|call| call.task.abort());
    }

    /// Waits for the calls that can end. Their questions are refused, since no answer can come.
    async fn finish(&mut self) {
        self.abort(|call| call.is_subscription);
        let refuse_questions = async {
            let error = jsonrpc::error(jsonrpc::INTERNAL_ERROR, "the client has left", None);
            loop {
                let id = self.relay.client.take_question().await;
                let bytes = jsonrpc::response(&id, &Err(error.clone())).into_bytes();
                self.relay.deliver(&Line { bytes, messages: Vec::new(), is_batch: false }).await;
            }
        };
        tokio::select! {
            _ = join_all(self.calls.drain(..).map(|call| call.task)) => {}
            () = refuse_questions => {}
        }
    }
}

fn complaint(malformed: Malformed) -> Json {
    let (id, code) = match &malformed {
        Malformed::Syntax(_) => (Json::NULL, jsonrpc::PARSE_ERROR),
        Malformed::Envelope { id, .. } => (id.clone(), jsonrpc::INVALID_REQUEST),
        Malformed::Params { id } => (id.clone(), jsonrpc::INVALID_PARAMS),
    };
    jsonrpc::response(&id, &Err(jsonrpc::error(code, &malformed.to_string(), None)))
}
