//! Writes a server's events to a tunnel's stream, and brings back the answers to its input
//! requests.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use greenroom_net::queue;
use greenroom_net::tunnel::{Sender, Stream, StreamError};
use greenroom_protocol::tunnel::{Control, Report};
use greenroom_util::next_id;
use tokio::sync::oneshot;

use crate::{Answers, Event, InputRequest, Sink};

/// This is how far a server's events may run ahead of the tunnel.
const EVENT_BYTES: usize = 8 << 20;

enum Item {
    Event(Event),
    Report(Report),
}

/// A handle that queues events and reports for one stream.
#[derive(Clone)]
pub struct Reporter(Arc<queue::Sender<Item>>);

impl Reporter {
    /// Queues an event. It is dropped if the tunnel is far behind.
    pub fn event(&self, event: Event) {
        let size = event.size();
        self.0.send(Item::Event(event), size);
    }

    /// Returns a sink that queues its events here.
    pub fn sink(&self) -> Sink {
        let reporter = self.clone();
        Arc::new(move |event| reporter.event(event))
    }

    /// Queues a report that is dropped, like an event, if the tunnel is far behind.
    pub fn offer(&self, report: Report, size: usize) {
        self.0.send(Item::Report(report), size);
    }

    /// Queues a report that must not be dropped.
    pub fn report(&self, report: Report) {
        self.0.force_send(Item::Report(report));
    }
}

/// The far side's closing of the stream.
pub struct Hangup {
    /// True if the far side said that it no longer needs the instance.
    pub released: bool,
}

type Waiting = RefCell<HashMap<u64, oneshot::Sender<Answers>>>;

/// Runs `work` until it has ended and every reporter is gone, or until the far side hangs up.
pub async fn run_stream<F: Future<Output = ()>>(
    Stream { tx, mut rx }: Stream,
    answer_limit: usize,
    work: impl FnOnce(Reporter) -> F,
) -> Option<Hangup> {
    let (sender, items) = queue::bounded(EVENT_BYTES);
    let waiting = Waiting::default();
    let listen = async {
        loop {
            match rx.recv(answer_limit).await {
                Ok(Control::Answer { id, answers }) => {
                    if let (Some(asker), Some(answers)) =
                        (waiting.borrow_mut().remove(&id), answers)
                    {
                        let _ = asker.send(answers);
                    }
                }
                other => return Hangup { released: matches!(other, Ok(Control::Release)) },
            }
        }
    };
    let speak = async { tokio::join!(work(Reporter(sender.into())), write(tx, items, &waiting)) };
    tokio::select! {
        biased;
        hangup = listen => Some(hangup),
        _ = speak => None,
    }
}

async fn write(
    mut tx: Sender,
    mut items: queue::Receiver<Item>,
    waiting: &Waiting,
) -> Result<(), StreamError> {
    let mut input_requests = FuturesUnordered::new();
    loop {
        let item = tokio::select! {
            biased;
            Some(withdrawn) = input_requests.next() => {
                let Some(id) = withdrawn else { continue };
                waiting.borrow_mut().remove(&id);
                Item::Report(Report::Withdrawn(id))
            }
            item = items.recv() => match item {
                Some(item) => item,
                None => return Ok(()),
            },
        };
        let report = match item {
            Item::Report(report) => report,
            Item::Event(Event::Progress(params)) => Report::Progress(params),
            Item::Event(Event::Log(params)) => Report::Log(params),
            Item::Event(Event::Notification { method, params }) => {
                Report::Notification { method, params }
            }
            Item::Event(Event::InputRequest(InputRequest { asks, checkpoint, reply })) => {
                let (id, (answer, answered)) = (next_id(), oneshot::channel());
                waiting.borrow_mut().insert(id, answer);
                input_requests.push(pass_answer(id, answered, reply));
                Report::InputRequest { id, asks, checkpoint }
            }
        };
        tx.send(&report).await?;
    }
}

/// Passes an answer to the server. Returns the request's id if the server stops waiting first.
async fn pass_answer(
    id: u64,
    answered: oneshot::Receiver<Answers>,
    mut reply: oneshot::Sender<Answers>,
) -> Option<u64> {
    let answers = tokio::select! {
        answers = answered => answers.ok()?,
        () = reply.closed() => return Some(id),
    };
    let _ = reply.send(answers);
    None
}
