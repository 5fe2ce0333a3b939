//! Reads the reports on one stream: gives its events to a sink, and sends back the answers.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, FutureExt};
use futures_util::stream::FuturesUnordered;
use greenroom_net::CallError;
use greenroom_net::tunnel::{Stream, StreamError};
use greenroom_protocol::tunnel::{Control, Report};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::upstream::masking::Masker;
use crate::{Answers, Event, InputRequest, Sink};

/// The room that is allowed for what a report holds beside its payload.
const ENVELOPE: usize = 256;
const MAX_INPUT_REQUESTS: usize = 1024;

/// A client's future answer, with the id of its input request.
type Answer = BoxFuture<'static, (u64, Option<Answers>)>;

/// The reader of one relay stream.
pub struct RelayReader {
    pub stream: Stream,
    sink: Sink,
    limit: usize,
    /// The far side masks what it can tell is a credential, but knows only a part of the config.
    masker: Arc<Masker>,
    waiting: HashMap<u64, AbortHandle>,
    answers: FuturesUnordered<Abortable<Answer>>,
}

impl RelayReader {
    /// Makes a reader. `limit` bounds the payload of each report.
    pub fn new(stream: Stream, sink: Sink, limit: usize, masker: Arc<Masker>) -> Self {
        Self {
            stream,
            sink,
            limit,
            masker,
            waiting: HashMap::new(),
            answers: FuturesUnordered::new(),
        }
    }

    /// Returns the next report that is not an event. Progress, input requests and answers restart
    /// `time_limit`.
    pub async fn next(&mut self, time_limit: Option<Duration>) -> Result<Report, CallError> {
        let mut active = Instant::now();
        loop {
            let late = async {
                match time_limit {
                    Some(time_limit) => sleep_until(active + time_limit).await,
                    None => pending().await,
                }
            };
            let report = tokio::select! {
                report = self.stream.rx.recv_bytes(self.limit + ENVELOPE) => report,
                Some(answered) = self.answers.next() => {
                    if let Ok((id, answers)) = answered {
                        self.waiting.remove(&id);
                        // If the stream has closed, what is left to read on it says why.
                        let _ = self.stream.tx.send(&Control::Answer { id, answers }).await;
                        active = Instant::now();
                    }
                    continue;
                }
                () = late => return Err(CallError::TimedOut),
            };
            let report = report.and_then(|bytes| {
                serde_json::from_slice(&self.masker.mask(bytes)).map_err(|_| StreamError::Malformed)
            });
            let event = match report {
                Ok(Report::Progress(params)) => Event::Progress(params),
                Ok(Report::Log(params)) => Event::Log(params),
                Ok(Report::Notification { method, params }) => {
                    Event::Notification { method, params }
                }
                Ok(Report::InputRequest { id, asks, checkpoint }) => {
                    Event::InputRequest(InputRequest {
                        asks,
                        checkpoint,
                        reply: self.await_answer(id)?,
                    })
                }
                Ok(Report::Withdrawn(id)) => {
                    if let Some(handle) = self.waiting.remove(&id) {
                        handle.abort();
                    }
                    continue;
                }
                Ok(other) => return Ok(other),
                Err(StreamError::TooLarge(_)) => return Err(CallError::TooLarge(self.limit)),
                Err(error) => return Err(error.into()),
            };
            if matches!(event, Event::Progress(_) | Event::InputRequest(_)) {
                active = Instant::now();
            }
            (self.sink)(event);
        }
    }

    fn await_answer(&mut self, id: u64) -> Result<oneshot::Sender<Answers>, CallError> {
        if self.answers.len() >= MAX_INPUT_REQUESTS {
            return Err(CallError::InvalidResponse("it asks too many questions at once"));
        }
        let ((reply, answers), (abort, registration)) =
            (oneshot::channel(), AbortHandle::new_pair());
        self.waiting.insert(id, abort);
        let answered = answers.map(move |answers| (id, answers.ok())).boxed();
        self.answers.push(Abortable::new(answered, registration));
        Ok(reply)
    }
}
