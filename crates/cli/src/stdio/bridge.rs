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
use super::relay::{InputLine, Relay};
use super::route::Route;
use super::session::Session;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Dispatches the client's lines, and keeps track of the calls under way.
pub struct Bridge {
    relay: Rc<Relay>,
    calls: Vec<Call>,
    /// This task holds the session's standalone stream open.
    listener: Option<JoinHandle<()>>,
}

struct Call {
    /// The id is None for a batch, whose other parts a cancellation must not cut off.
    id: Option<Json>,
    is_subscription: bool,
    task: JoinHandle<()>,
}

impl Bridge {
    /// Makes a bridge between the client and a route of the gateway.
    pub fn new(route: Route, client: Client) -> Self {
        Self { relay: Rc::new(Relay::new(route, client)), calls: Vec::new(), listener: None }
    }

    /// Handles lines until the input has ended and every call has its answer, or until the client
    /// stops reading.
    pub async fn run(&mut self, mut lines: mpsc::Receiver<Bytes>) {
        let relay = self.relay.clone();
        let work = async {
            while let Some(bytes) = lines.recv().await {
                match InputLine::parse(bytes) {
                    Ok(line) => self.handle(line).await,
                    Err(malformed) => self.relay.client.send(malformed_reply(malformed)).await,
                }
            }
            self.finish().await;
        };
        tokio::select! {
            () = work => {}
            () = relay.client.closed() => {}
        }
    }

    /// Ends the session, if there is one.
    pub async fn close(&mut self) {
        if let Some(listener) = self.listener.take() {
            listener.abort();
        }
        if let Some(session) = self.relay.session.take() {
            // A gateway that misses this lets the session lapse.
            let _ = timeout(CLOSE_TIMEOUT, session.end(&self.relay.route)).await;
        }
    }

    async fn handle(&mut self, line: InputLine) {
        line.messages.iter().for_each(|message| self.track(message));
        match line.messages.first().filter(|_| !line.is_batch) {
            Some(Message::Request { id, method, .. }) if method == "initialize" => {
                let outcome = self.open_session(line.bytes.clone()).await;
                self.relay.client.send(jsonrpc::response(id, &outcome)).await;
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

    fn track(&self, message: &Message) {
        match (message, self.relay.session()) {
            (Message::Request { method, params, .. }, Some(session)) => {
                session.remember(method, params);
            }
            (Message::Response { id, .. }, _) => self.relay.client.remove_pending(id),
            _ => {}
        }
    }

    async fn open_session(&mut self, initialize: Bytes) -> jsonrpc::Outcome {
        self.close().await;
        let relay = self.relay.clone();
        let session =
            Rc::new(Session::open(&relay.route, initialize).await.map_err(|it| it.error)?);
        relay.session.replace(Some(session.clone()));
        let initialize_result = session.initialize_result.clone();
        // The stream is opened before the client can subscribe to anything.
        let stream = session.get(&relay.route, None).await;
        self.listener = Some(spawn_local(async move { relay.listen(&session, stream).await }));
        Ok(initialize_result)
    }

    fn start(&mut self, id: Option<Json>, is_subscription: bool, line: InputLine) {
        let relay = self.relay.clone();
        let task = spawn_local(async move { relay.exchange(&line).await });
        self.calls.retain(|call| !call.task.is_finished());
        self.calls.push(Call { id, is_subscription, task });
    }

    fn abort(&self, matches: impl Fn(&Call) -> bool) {
        self.calls.iter().filter(|call| matches(call)).for_each(|call| call.task.abort());
    }

    /// Waits for the calls that can end. The gateway's requests to the client are refused, since no
    /// answer can come.
    async fn finish(&mut self) {
        self.abort(|call| call.is_subscription);
        let refuse_pending = async {
            let error = jsonrpc::error(jsonrpc::INTERNAL_ERROR, "the client has left", None);
            loop {
                let id = self.relay.client.take_pending().await;
                let bytes = jsonrpc::response(&id, &Err(error.clone())).into_bytes();
                self.relay
                    .deliver(&InputLine { bytes, messages: Vec::new(), is_batch: false })
                    .await;
            }
        };
        tokio::select! {
            _ = join_all(self.calls.drain(..).map(|call| call.task)) => {}
            () = refuse_pending => {}
        }
    }
}

fn malformed_reply(malformed: Malformed) -> Json {
    let (id, code) = match &malformed {
        Malformed::Syntax(_) => (Json::NULL, jsonrpc::PARSE_ERROR),
        Malformed::Envelope { id, .. } => (id.clone(), jsonrpc::INVALID_REQUEST),
        Malformed::Params { id } => (id.clone(), jsonrpc::INVALID_PARAMS),
    };
    jsonrpc::response(&id, &Err(jsonrpc::error(code, &malformed.to_string(), None)))
}
