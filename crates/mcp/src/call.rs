//! Runs one dispatched request for the adapters of both eras, as a series of events and then a
//! result.

use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};
use futures_util::{FutureExt, Stream, stream};
use greenroom_actors::{Event, Request};
use greenroom_net::CallError;
use greenroom_util::pool::ABANDONED;

use crate::context::TracedRequest;
use crate::dispatch;
use crate::error::{CallResult, McpError};
use crate::inbox::{EventReceiver, Inbox};

/// The next thing that has happened in a call.
pub enum CallStep {
    Event(Event),
    Done(CallResult),
}

/// A request that is being dispatched. Dropping it cancels the call upstream.
pub struct Call {
    pub traced: Rc<TracedRequest>,
    result: MaybeDone<LocalBoxFuture<'static, CallResult>>,
    events: EventReceiver,
}

impl Call {
    /// Makes the call, which runs only while [`Self::next`] or [`Self::idle`] is awaited.
    pub fn start(traced: Rc<TracedRequest>, request: Request) -> Self {
        let ((inbox, events), shared) = (Inbox::new(), traced.clone());
        let result = async move {
            let TracedRequest { context, trace } = &*shared;
            let answer = tokio::select! {
                biased;
                answer = dispatch::dispatch(context, trace, request, &inbox) => answer?,
                cause = context.http.consumer.until_shed() => return Err(shed_error(&shared, cause)),
            };
            // This covers what the gateway has made itself, such as a list.
            let (Ok(payload) | Err(payload)) = &answer;
            if let Some(reply) = &context.caller.reply {
                reply.try_cover(payload.text().len()).map_err(McpError::Shed)?;
            }
            Ok(answer)
        };
        Self { traced, result: maybe_done(result.boxed_local()), events }
    }

    /// Returns the next event, or the result. It is safe to cancel, and must not be called after
    /// [`CallStep::Done`].
    pub async fn next(&mut self) -> CallStep {
        loop {
            let event = tokio::select! {
                biased;
                () = &mut self.result => self.events.try_recv(),
                Some(event) = self.events.recv() => Some(event),
            };
            let TracedRequest { context, trace } = &*self.traced;
            match event {
                Some((None, event)) => return CallStep::Event(event),
                Some((Some(server), event)) if dispatch::accepts_event(context, server, &event) => {
                    trace.server.set(Some(server));
                    if let Some(error) = dispatch::refuse_link_in_event(context, server, &event) {
                        return CallStep::Done(Ok(Err(error)));
                    }
                    return CallStep::Event(event);
                }
                Some(_) => {}
                None => {
                    let result = std::pin::Pin::new(&mut self.result).take_output();
                    return CallStep::Done(result.unwrap_or(Err(McpError::Cancelled)));
                }
            }
        }
    }

    /// Returns the progress of a task that the finished call began. The stream keeps no session
    /// alive.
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

/// Returns the error of a call that was shed, which names its server if it has reached one.
fn shed_error(traced: &TracedRequest, cause: &'static str) -> McpError {
    match traced.server() {
        _ if cause == ABANDONED => McpError::Cancelled,
        Some(server) => McpError::Upstream {
            server: server.backend.name().clone(),
            cause: CallError::Shed(cause),
        },
        None => McpError::Shed(cause),
    }
}
