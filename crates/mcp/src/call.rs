//! A request on the road, as the edges of both eras follow it: events, and then a result.

use std::rc::Rc;
use std::sync::Arc;

use bytestring::ByteString;
use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};
use futures_util::{FutureExt, Stream, stream};
use greenroom_actors::{Event, Logs, Request, Sink};
use greenroom_net::queue;
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::log_level::LogLevel;
use greenroom_protocol::{Json, Object, era};

use super::error::McpError;
use super::road::Trip;

/// How far a server's events may run ahead of the task that passes them on.
const EVENT_BYTES: usize = 8 << 20;

pub enum Step {
    Event(Event),
    Done(Result<Outcome, McpError>),
}

/// Gathers a call's events, each with the position of its server: a call may go to several.
pub struct Inbox(Arc<queue::Sender<(Option<usize>, Event)>>);

impl Inbox {
    pub fn sink(&self, server: usize) -> Sink {
        let sender = self.0.clone();
        Arc::new(move |event: Event| {
            let size = event.size();
            sender.send((Some(server), event), size);
        })
    }

    /// For an event of the gateway's own.
    pub fn tell(&self, event: Event) {
        let size = event.size();
        self.0.send((None, event), size);
    }
}

/// Dropping it cancels the call upstream.
pub struct Call {
    pub trip: Rc<Trip>,
    result: MaybeDone<LocalBoxFuture<'static, Result<Outcome, McpError>>>,
    events: queue::Receiver<(Option<usize>, Event)>,
}

impl Call {
    pub fn start(trip: Rc<Trip>, request: Request) -> Self {
        let (sender, events) = queue::bounded(EVENT_BYTES);
        let traveller = trip.clone();
        let result = async move { traveller.travel(request, &Inbox(sender.into())).await };
        Self { trip, result: maybe_done(result.boxed_local()), events }
    }

    /// Safe to cancel. Not to be called after [`Step::Done`].
    pub async fn next(&mut self) -> Step {
        loop {
            let event = tokio::select! {
                biased;
                () = &mut self.result => self.events.try_recv(),
                Some(event) = self.events.recv() => Some(event),
            };
            match event {
                Some((None, event)) => return Step::Event(event),
                Some((Some(server), event)) if self.trip.accepts(server, &event) => {
                    self.trip.journey.borrow_mut().server = Some(server);
                    if let Some(error) = self.trip.refuse_link_in_event(server, &event) {
                        return Step::Done(Ok(Err(error)));
                    }
                    return Step::Event(event);
                }
                Some(_) => {}
                None => {
                    let result = std::pin::Pin::new(&mut self.result).take_output();
                    return Step::Done(result.unwrap_or(Err(McpError::Cancelled)));
                }
            }
        }
    }

    /// After [`Step::Done`]: the progress of a task that the call began. It holds on to no session.
    pub fn into_later_progress(self) -> impl Stream<Item = Event> {
        stream::unfold(self.events, async |mut events| {
            loop {
                if let (_, progress @ Event::Progress(_)) = events.recv().await? {
                    return Some((progress, events));
                }
            }
        })
    }

    /// Lets the call go on, and time out, while nobody takes its events. Never returns.
    pub async fn idle<T>(&mut self) -> T {
        (&mut self.result).await;
        std::future::pending().await
    }
}

/// What a request says about how its client wants to be told of events.
pub struct Ears {
    progress_token: Option<Json>,
    pub logs: Logs,
}

impl Ears {
    /// Takes a client's request apart. Nothing of its era, and nothing that it chose as a routing key, goes on.
    pub fn split(
        method: ByteString,
        mut params: Object,
        mut meta: Object,
        logs: Logs,
    ) -> (Request, Self) {
        params.take(era::META);
        let progress_token = meta.take(era::PROGRESS_TOKEN).filter(Json::is_identifier);
        for key in [
            era::VERSION,
            era::CLIENT_CAPABILITIES,
            era::CLIENT_INFO,
            era::LOG_LEVEL,
            era::SUBSCRIPTION_ID,
        ] {
            meta.take(key);
        }
        let request = Request { method, params, meta, wants_progress: progress_token.is_some() };
        (request, Self { progress_token, logs })
    }

    /// For events that belong to no request.
    pub fn for_logs(logs: Logs) -> Self {
        Self { progress_token: None, logs }
    }

    /// The notification for an event, if the client wants it. Questions are not for this.
    pub fn notification(&self, event: Event) -> Option<Json> {
        match event {
            Event::Progress(params) => {
                let params = params.with(era::PROGRESS_TOKEN, self.progress_token.clone()?);
                Some(jsonrpc::notification("notifications/progress", &params))
            }
            Event::Log(params) => {
                let level = params.get("level").and_then(Json::decode::<LogLevel>);
                let wanted = match self.logs {
                    Logs::None => false,
                    Logs::Default => true,
                    Logs::From(least) => level.is_none_or(|level| level >= least),
                };
                wanted.then(|| jsonrpc::notification("notifications/message", &params))
            }
            Event::Notification { method, params } => Some(jsonrpc::notification(&method, &params)),
            Event::InputRequest(_) => None,
        }
    }
}
