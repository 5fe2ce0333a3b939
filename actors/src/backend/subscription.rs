//! Holds a client's subscription to a resource, and moves it to each new instance of the server.

use std::time::Duration;

use bytestring::ByteString;
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_util::pool::{Consumer, FairPool, ShedOrder};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Backend;
use crate::{Caller, Scope, Sink};

const MAX_PER_SERVER: usize = 10_000;
const RETRY: Duration = Duration::from_secs(1);
/// A subscribe that seems to meet a dead session costs a new session each time.
const MAX_RESENDS: usize = 2;
const SLOW_RETRY: Duration = Duration::from_secs(60);

type SubscribeResult = Result<Outcome, CallError>;

/// Makes the pool of one server's subscriptions.
pub(super) fn pool() -> FairPool {
    FairPool::of_units("it has too many subscriptions", MAX_PER_SERVER, ShedOrder::Newest)
}

impl Backend {
    /// Returns whether the caller's instance serves other users too.
    pub fn is_shared(&self, caller: &Caller) -> bool {
        self.scope_of(caller) == Scope::Shared
    }

    /// Returns the server's answer. If that is yes, updates go to `sink` until `end` is cancelled.
    pub async fn subscribe(
        &self,
        caller: Caller,
        uri: ByteString,
        sink: Sink,
        end: CancellationToken,
    ) -> SubscribeResult {
        let (reply, answered) = oneshot::channel();
        let (backend, caller) = (self.clone(), Caller { reply: None, ..caller });
        actix_rt::spawn(async move { backend.hold(&caller, &uri, &sink, &end, reply).await });
        answered.await.unwrap_or(Err(CallError::Lost("the subscription was ended".into())))
    }

    async fn hold(
        &self,
        caller: &Caller,
        uri: &ByteString,
        sink: &Sink,
        end: &CancellationToken,
        reply: oneshot::Sender<SubscribeResult>,
    ) {
        let shed = end.clone();
        let consumer = Consumer::with_callback(caller.principal.clone(), move |_| shed.cancel());
        let _place = match self.0.subscriptions.acquire(&consumer) {
            Ok(place) => place,
            Err(full) => return drop(reply.send(Err(CallError::Overloaded(full)))),
        };
        let (mut reply, mut misses) = (Some(reply), 0);
        while !end.is_cancelled() {
            let changed = self.0.changed.notified();
            let accepted = || drop(reply.take().map(|reply| reply.send(Ok(Ok(Json::EMPTY)))));
            let result = match self.lease(caller).await {
                Ok(lease) => {
                    let instance = &lease.instance;
                    let done = async {
                        end.run_until_cancelled(instance.retired.cancelled()).await.unwrap_or(())
                    };
                    instance.client.watch(caller, uri, sink, accepted, done).await
                }
                Err(error) => Err(error),
            };
            misses = if result == Err(CallError::NotRun) { misses + 1 } else { 0 };
            if !(1..=MAX_RESENDS).contains(&misses)
                && let Some(reply) = reply.take()
            {
                return drop(reply.send(result));
            }
            if misses > MAX_RESENDS {
                end.run_until_cancelled(sleep(SLOW_RETRY)).await;
            }
            end.run_until_cancelled(timeout(RETRY, changed)).await;
        }
    }
}
