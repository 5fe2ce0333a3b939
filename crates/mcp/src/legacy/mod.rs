//! The edge for legacy clients, and for bare ones, who are legacy clients without a session.

mod settings;

use std::rc::Rc;
use std::sync::Arc;

use bytestring::ByteString;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use greenroom_actors::{Event, InputRequest, Logs, Request};
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{self, Malformed, Message};
use greenroom_protocol::{Json, Object};

use super::call::{Call, Ears, Step};
use super::error::{McpError, Reply};
use super::nodes::{Who, Word};
use super::outbox::Outbox;
use super::receipt::Receipt;
use super::road::{self, Answer, Profile, Trip};
use super::session::{Courier, Session, Ticket};
use super::visit::Visit;

pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
pub const MAX_NOTIFYING: usize = 32;

pub type Parsed = Result<Message, Malformed>;

pub fn unbatch(items: &[Json]) -> Result<Vec<Parsed>, McpError> {
    if items.is_empty() {
        return Err(McpError::InvalidRequest("the batch is empty"));
    }
    Ok(items.iter().map(|item| expected(Message::parse(item))).collect())
}

/// Servers are forgiven a response with nothing in it. From a client it is a request gone wrong.
pub fn expected(message: Parsed) -> Parsed {
    match message? {
        Message::Response { id, outcome: None } => {
            Err(Malformed::Envelope { id, reason: "the message has no method" })
        }
        other => Ok(other),
    }
}

pub fn wants_reply(message: &Parsed) -> bool {
    matches!(message, Ok(Message::Request { .. }) | Err(_))
}

#[derive(Clone)]
pub struct Legacy {
    pub visit: Visit,
    pub session: Option<Arc<Session>>,
    pub outbox: Arc<Outbox>,
}

impl Legacy {
    fn trip(&self) -> Trip {
        let profile = self.session.as_ref().map(|session| {
            let extras = session.extras();
            extras.ticket.profile(extras.logs)
        });
        let mut profile = profile.unwrap_or(Profile::blank(Logs::Default));
        if !self.visit.streams {
            profile.logs = Logs::None;
        }
        Trip::new(self.visit.clone(), Era::Legacy, profile, self.session.clone())
    }

    fn reply(&self, trip: &Trip, receipt: Receipt, id: &Json, answer: Answer) {
        receipt.close(trip, &answer);
        // A stream can end without a reply to a cancelled request, as the spec would have it. A plain body cannot.
        let silent = self.visit.streams && matches!(answer, Err(McpError::Cancelled));
        self.outbox
            .finish((!silent).then(|| Reply::new(id, answer, self.visit.manner(Era::Legacy))));
    }

    /// Answers `initialize`, and gives the ticket of the new session.
    pub async fn initialize(&self, id: &Json, params: &Object) -> Option<Ticket> {
        let ended = &self.visit.gateway.ended_sessions;
        let ticket = Ticket::issue(ended, self.visit.principal().id(), params);
        let trip = Trip::new(self.visit.clone(), Era::Legacy, ticket.profile(Logs::None), None);
        let mut receipt =
            Receipt::open(&trip, id, &mut Request::new("initialize", Object::default()));
        let greet = async {
            receipt.charge(&trip).await?;
            let greeting = trip.greeting().await;
            let result = greeting.members.with("protocolVersion", Json::of(&ticket.version));
            Ok(Ok(result.with("serverInfo", greeting.info).to_json()))
        };
        let answer: Answer = Box::pin(greet).await;
        let opened = answer.is_ok().then_some(ticket);
        self.reply(&trip, receipt, id, answer);
        opened
    }

    /// Whatever [`wants_reply`] is finished in the outbox, now or later.
    pub fn receive(self, message: Parsed) {
        match message {
            Err(malformed) => self
                .outbox
                .finish(Some(Reply::refusal(malformed.into(), self.visit.manner(Era::Legacy)))),
            Ok(Message::Response { id, outcome }) => {
                if let (Some(session), Some(outcome)) = (self.session, outcome) {
                    session.answer(&id, outcome);
                }
            }
            Ok(Message::Notification { method, params }) => self.notified(method, params),
            Ok(Message::Request { id, method, params }) => self.request(id, method, params),
        }
    }

    /// The task outlives a client that disconnects: in this era that is no cancellation.
    fn request(self, id: Json, method: ByteString, params: Object) {
        let trip = Rc::new(self.trip());
        let meta = params.object(era::META).unwrap_or_default();
        let (mut request, ears) = Ears::split(method, params, meta, trip.caller.logs);
        let mut receipt = Receipt::open(&trip, &id, &mut request);
        // Before the charge, which may wait for Redis, so that a cancellation finds the call.
        let cancelled =
            OptionFuture::from(self.session.as_ref().map(|session| session.begin_call(&id)));
        actix::spawn(async move {
            let answer = tokio::select! {
                biased;
                answer = async {
                    receipt.charge(&trip).await?;
                    self.serve(trip.clone(), request, ears).await
                } => answer,
                Some(_) = cancelled => Err(McpError::Cancelled),
            };
            self.reply(&trip, receipt, &id, answer);
        });
    }

    fn notified(self, method: ByteString, params: Object) {
        let roots = method == ROOTS_CHANGED;
        match (method.as_ref(), &self.session) {
            // With no session, nothing says which of a user's clients chose that id.
            ("notifications/cancelled", session) => {
                if let (Some(session), Some(id)) = (session, params.get("requestId")) {
                    session.cancel_call(id);
                }
            }
            // These speak of our session or our ids, and mean nothing upstream.
            ("notifications/initialized" | "notifications/progress", _) => {}
            (other, _)
                if road::known(other).is_some() || (self.visit.route.is_merged() && !roots) => {}
            _ => self.pass_on(&method, &params, roots),
        }
    }

    /// A notification costs nothing and has no reply, so one that is past a bound is just dropped.
    fn pass_on(&self, method: &ByteString, params: &Object, exclusive: bool) {
        let gateway = self.visit.gateway;
        if gateway.quota.check_local(self.visit.principal()).is_err() {
            return;
        }
        if let Some(session) = self.session.as_ref().filter(|_| exclusive)
            && let Some(cluster) = gateway.cluster
        {
            Word::RootsChanged { who: Who::is(session), params: params.clone() }
                .tell(cluster, None);
            Who::is(session).pass_on_roots(gateway, params.clone());
            return;
        }
        let caller = Rc::new(self.trip().caller);
        for server in &self.visit.route.servers {
            let backend = server.backend.clone();
            let Some(place) =
                gateway.clients.notifying.try_acquire(backend.name().clone(), MAX_NOTIFYING)
            else {
                continue;
            };
            let (caller, method, params) = (caller.clone(), method.clone(), params.clone());
            actix::spawn(async move {
                backend.notify(&caller, &method, &params, exclusive).await;
                drop(place);
            });
        }
    }

    async fn serve(&self, trip: Rc<Trip>, request: Request, ears: Ears) -> Answer {
        match request.method.as_ref() {
            "ping" => return Ok(Ok(Json::EMPTY)),
            "initialize" => {
                return Err(McpError::InvalidRequest("initialize may not be part of a batch"));
            }
            "logging/setLevel" => return Box::pin(self.set_level(&request)).await,
            "resources/subscribe" | "resources/unsubscribe" => {
                return Box::pin(self.subscribe(&trip, &request)).await;
            }
            _ => {}
        }
        let follows_task = request.wants_progress && request.params.get("task").is_some();
        let mut call = Call::start(trip, request);
        let stream = self.visit.streams.then_some(&self.outbox);
        loop {
            match (call.next().await, &self.session) {
                (Step::Done(answer @ Ok(Ok(_))), Some(session)) if follows_task => {
                    actix::spawn(relay_task_progress(call, ears, session.courier.clone()));
                    return answer;
                }
                (Step::Done(answer), _) => return answer,
                (Step::Event(Event::InputRequest(question)), Some(session)) => {
                    session.ask(question, stream.cloned())
                }
                (Step::Event(Event::InputRequest(question)), None) => {
                    answer_for_bare_client(question)
                }
                (Step::Event(event), _) => {
                    if let (Some(stream), Some(message)) = (stream, ears.notification(event)) {
                        stream.push(message);
                    }
                }
            }
        }
    }
}

/// With no session a client cannot be asked, so only a question that asks nothing goes on.
fn answer_for_bare_client(question: InputRequest) {
    if question.asks.is_empty() {
        let _ = question.reply.send(Ok(Object::default()));
        return;
    }
    let text = "the client has no session, so it has declared no capability to be asked anything";
    let error = match question.missing(&Json::EMPTY) {
        Some(missing) => McpError::MissingCapability(missing).to_json(),
        None => jsonrpc::error(jsonrpc::INVALID_REQUEST, text, None),
    };
    question.refuse(error);
}

/// A task's progress token stays good after the call that began it, whose own stream has ended.
async fn relay_task_progress(call: Call, ears: Ears, courier: Courier) {
    let Some(server) = call.trip.journey.borrow().server else { return };
    let denied = call.trip.until_denied(server);
    let mut progress = std::pin::pin!(call.into_later_progress().take_until(denied));
    while let Some(event) = progress.next().await {
        if let Some(message) = ears.notification(event) {
            courier.push(message);
        }
    }
}
