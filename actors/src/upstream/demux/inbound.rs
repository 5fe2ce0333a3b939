//! Sorts the messages that come from a server. What cannot be shown to belong to one client goes
//! to no client.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use bytestring::ByteString;
use greenroom_net::CallError;
use greenroom_protocol::jsonrpc::{self, Frame, Message, Outcome};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::outline::Outline;
use greenroom_protocol::{Json, Object, era, uri};
use greenroom_util::offload;
use tokio::sync::oneshot;

use super::Demux;
use crate::log_buffer::Source;
use crate::{Event, InputRequest, Notice, Sink};

const MAX_INPUT_REQUESTS: usize = 1024;
/// A legacy server asks one thing at a time, so its input requests need only one key.
const KEY: &str = "question";
const NO_OUTCOME: CallError = CallError::InvalidResponse("it has neither a result nor an error");
const UNREADABLE: CallError = CallError::InvalidResponse("it is not JSON-RPC");
const UNKNOWN_CLIENT: &str = "the gateway cannot tell which client this request is for, because the server is \
                     shared; set `isolation: session` for it";

/// Parses the id of one of our calls. Ids are numbers, though some servers give them back as
/// strings.
pub fn parse_call_id(id: &Json) -> Option<u64> {
    id.text().trim_matches('"').parse().ok()
}

impl Demux {
    /// Takes a line or event that any call may have caused. Returns true if it answered one.
    pub fn receive(self: &Arc<Self>, bytes: Bytes) -> bool {
        let size = bytes.len();
        let bytes = self.masker.mask(bytes);
        let Ok(frame) = Frame::parse_bounded(bytes.clone()) else {
            return self.receive_malformed(&bytes);
        };
        let mut answered = false;
        for message in frame.messages() {
            match message {
                Message::Response { id, outcome } if !id.is_null() || outcome.is_some() => {
                    answered |= self.complete(&id, outcome.ok_or(NO_OUTCOME), size);
                }
                Message::Response { .. } => self.log_output(&bytes),
                other => self.route(other, None),
            }
        }
        answered
    }

    /// Takes a message that does not parse. A reply whose payload is not JSON, such as one with a
    /// `NaN`, still says which call it ends.
    fn receive_malformed(&self, bytes: &[u8]) -> bool {
        let mut outline = Outline::default();
        if bytes.trim_ascii_start().starts_with(b"{") {
            outline.feed(bytes);
        }
        if let Some(Message::Response { id, outcome: Some(_) }) = outline.finish()
            && self.complete(&id, Err(UNREADABLE), bytes.len())
        {
            return true;
        }
        self.log_output(bytes);
        false
    }

    /// Takes a piece of the HTTP response to `call`, and returns the outcome if that is in it.
    pub async fn receive_for(
        self: &Arc<Self>,
        call: u64,
        bytes: Bytes,
    ) -> Result<Option<Outcome>, CallError> {
        let masker = self.masker.clone();
        let frame = offload(bytes.len(), move || Frame::parse_bounded(masker.mask(bytes))).await;
        let frame = frame.map_err(|_| UNREADABLE)?;
        for message in frame.messages() {
            let Message::Response { id, outcome } = message else {
                self.route(message, Some(call));
                continue;
            };
            self.note_activity();
            // An error may come with no usable id, but nothing with another call's is ever taken.
            return match (parse_call_id(&id), outcome) {
                (_, None) => Err(NO_OUTCOME),
                (Some(id), outcome) if id == call => Ok(outcome),
                (None, Some(Err(error))) => Ok(Some(Err(error))),
                _ => Err(CallError::InvalidResponse("it answers another request")),
            };
        }
        Ok(None)
    }

    /// Ends the call that `id` names, if there is one.
    pub fn complete(&self, id: &Json, reply: Result<Outcome, CallError>, size: usize) -> bool {
        self.note_activity();
        let mut state = self.state.lock();
        let unreadable = || state.calls.pending.iter().find(|(_, call)| call.may_be_unreadable);
        let refused = || unreadable().filter(|_| matches!(reply, Ok(Err(_)))).map(|(id, _)| *id);
        let Some(call) = parse_call_id(id).or_else(refused).and_then(|id| state.calls.answer(id))
        else {
            return false;
        };
        drop(state);
        let reply = if size > call.limit { Err(CallError::TooLarge(call.limit)) } else { reply };
        let _ = call.reply.send(reply);
        true
    }

    fn log_output(&self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(8192)]);
        if !text.trim().is_empty() {
            self.server.log_output(Source::Stdout, &text);
        }
    }

    /// Delivers a request or a notification. `origin` is the call on whose own stream it came.
    fn route(self: &Arc<Self>, message: Message, origin: Option<u64>) {
        self.note_activity();
        match message {
            Message::Request { id, method, .. } if method == "ping" => {
                self.send(jsonrpc::response(&id, &Ok(Json::EMPTY)));
            }
            Message::Request { id, method, params } => {
                self.forward_request(id, &method, &params, origin)
            }
            Message::Notification { method, params } => self.notify(method, params, origin),
            Message::Response { .. } => {}
        }
    }

    fn notify(&self, method: ByteString, mut params: Object, origin: Option<u64>) {
        if let Some(kind) = Kind::announced_by(&method) {
            return self.announce(kind);
        }
        let subscription = params
            .object(era::META)
            .and_then(|meta| parse_call_id(meta.get(era::SUBSCRIPTION_ID)?));
        match (method.as_ref(), subscription) {
            ("notifications/progress", _) => {
                let call = params.take(era::PROGRESS_TOKEN).as_ref().and_then(parse_call_id);
                let of_task = |call| self.state.lock().calls.tasks.get(&call).cloned();
                if let Some(sink) =
                    call.and_then(|call| self.sink_of(call, true).or_else(|| of_task(call)))
                {
                    sink(Event::Progress(params));
                }
            }
            ("notifications/cancelled", _) => {
                let Some(id) = params.get("requestId") else { return };
                if let Some(waiter) = self.close_input_request(id) {
                    waiter.abort();
                } else if let Some(listen) = subscription {
                    // That is how a modern server ends a subscription.
                    self.forget(listen);
                }
            }
            (_, Some(listen)) => {
                if let Some(sink) = self.sink_of(listen, false) {
                    sink(Event::Notification { method, params });
                }
            }
            ("notifications/resources/updated", None) => self.update_watchers(method, params),
            (owned, None) if Notice::may_be_owned(owned) => {
                self.server.notify(&self.scope, Notice::Owned { method, params });
            }
            ("notifications/message", None) => match self.recipient(self.cause(origin), false) {
                Some(sink) => sink(Event::Log(params)),
                None => drop(self.server.log_output(Source::Log, params.to_json().text())),
            },
            (_, None) => match self.recipient(self.cause(origin), false) {
                Some(sink) => sink(Event::Notification { method, params }),
                None => drop(
                    self.server.log_output(Source::Log, &format!("{method} reached no client")),
                ),
            },
        }
    }

    fn update_watchers(&self, method: ByteString, params: Object) {
        let updated = params.string("uri").unwrap_or_default();
        let state = self.state.lock();
        let concerned =
            state.watchers.values().filter(|(watched, _)| uri::is_within(&updated, watched));
        let sinks: Vec<Sink> = concerned.map(|(_, sink)| sink.clone()).collect();
        drop(state);
        for sink in sinks {
            sink(Event::Notification { method: method.clone(), params: params.clone() });
        }
    }

    fn sink_of(&self, call: u64, shows_activity: bool) -> Option<Sink> {
        let mut state = self.state.lock();
        let call = state.calls.pending.get_mut(&call)?;
        call.has_output = true;
        if shows_activity {
            call.active = Instant::now();
        }
        call.sink.clone()
    }

    fn cause(&self, origin: Option<u64>) -> Option<u64> {
        origin.or_else(|| self.state.lock().calls.cause(Instant::now()))
    }

    /// Returns the one client that a message with this cause can be for.
    fn recipient(&self, call: Option<u64>, shows_activity: bool) -> Option<Sink> {
        call.and_then(|call| self.sink_of(call, shows_activity)).or_else(|| {
            self.scope.session()?;
            let (server, scope) = (self.server.clone(), self.scope.clone());
            Some(Arc::new(move |event| server.notify(&scope, Notice::Event(event))) as Sink)
        })
    }

    fn forward_request(
        self: &Arc<Self>,
        id: Json,
        method: &str,
        params: &Object,
        origin: Option<u64>,
    ) {
        let refusal = |code, text: &str| Err(jsonrpc::error(code, text, None));
        let refuse = |text: &str| {
            self.server.log_output(Source::Gateway, &format!("refused {method}: {text}"));
            self.send(jsonrpc::response(&id, &refusal(jsonrpc::INVALID_REQUEST, text)));
        };
        // A server keeps the roots that it is given, and would apply them to its other clients.
        if method == "roots/list"
            && self.server.spec.load().isolation != greenroom_protocol::settings::Isolation::Session
        {
            return refuse("roots are passed on only to a server with `isolation: session`");
        }
        let call = self.cause(origin);
        let Some(sink) = self.recipient(call, true) else { return refuse(UNKNOWN_CLIENT) };
        let mut state = self.state.lock();
        // Any call may ask one question, however many the others have left unanswered.
        let has_asked = || call.is_none() || state.input_requests.values().any(|it| it.1 == call);
        if (state.input_requests.len() >= MAX_INPUT_REQUESTS && has_asked())
            || state.input_requests.contains_key(&id)
        {
            return refuse("too many requests await an answer, or one with this id does");
        }
        let (reply, answers) = oneshot::channel::<crate::Answers>();
        let time_limit = self.server.spec.load().timeouts.call;
        let (demux, own_id) = (self.clone(), id.detached());
        let waiter = tokio::spawn(async move {
            let answers = tokio::time::timeout(time_limit, answers).await.ok().and_then(Result::ok);
            // The time that the client took is not the server's.
            if let (Some(call), Some(_)) = (call, &answers) {
                demux.sink_of(call, true);
            }
            let answer = answers.map(|answers| answers.map(|all| all.get(KEY).cloned()));
            let outcome = answer.and_then(Result::transpose);
            let outcome = outcome
                .unwrap_or_else(|| refusal(jsonrpc::INTERNAL_ERROR, "the client did not answer"));
            demux.send(jsonrpc::response(&own_id, &outcome));
            demux.close_input_request(&own_id);
        });
        state.input_requests.insert(id.detached(), (waiter.abort_handle(), call));
        self.open_input_requests.send_replace(state.input_requests.len());
        drop(state);

        let request =
            Object::default().with("method", Json::of(method)).with("params", params.to_json());
        let asks = Object::default().with(KEY, request.to_json());
        sink(Event::InputRequest(InputRequest { asks, checkpoint: None, reply }));
    }

    fn close_input_request(&self, id: &Json) -> Option<tokio::task::AbortHandle> {
        let mut state = self.state.lock();
        let waiter = state.input_requests.remove(id).map(|(waiter, _)| waiter);
        self.open_input_requests.send_replace(state.input_requests.len());
        waiter
    }
}
