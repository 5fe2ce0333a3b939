//! Finds the instance for a call, has it started if need be, and makes the call.

use std::sync::atomic::Ordering;
use std::time::Duration;

use greenroom_net::CallError;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_util::pool::{Consumer, FairPool, PoolUsage, ShedOrder};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Backend;
use super::lease::Lease;
use super::messages::Acquire;
use super::snapshot::Resolution;
use crate::{Caller, Request, Scope, Sink};

/// The number of times that a call which provably did not run is offered to another instance.
const MAX_RESENDS: usize = 2;
/// How long a user's only call waits for its turn, at a server that others keep at `maxInFlight`.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
const FULL: &str = "the server has too many calls in flight (maxInFlight)";

/// Makes the pool of one server's calls. Each call sets its limit from the spec in force.
pub(super) fn in_flight_pool() -> FairPool {
    FairPool::of_units(FULL, 0, ShedOrder::Newest)
}

impl Backend {
    /// Returns the use of `maxInFlight`, with at most this many of those who hold it.
    pub fn in_flight(&self, holders: usize) -> PoolUsage {
        PoolUsage { limit: self.spec().max_in_flight, ..self.0.in_flight.usage(holders) }
    }

    /// Leases the caller's instance, and starts it if need be.
    pub async fn lease(&self, caller: &Caller) -> Result<Lease, CallError> {
        self.lease_for(Some(caller)).await
    }

    /// Returns true if a lease would wait for a start that is already under way.
    pub fn is_starting_for(&self, caller: &Caller) -> bool {
        self.0.snapshot.load().is_starting_for(caller)
    }

    /// Leases the caller's instance, or the gateway's own if there is no caller.
    pub(crate) async fn lease_for(&self, caller: Option<&Caller>) -> Result<Lease, CallError> {
        // An instance that the actor has just handed over, held so that it cannot be stopped.
        let mut _handed = None;
        loop {
            let snapshot = self.0.snapshot.load();
            let own = || snapshot.own.resolve(Scope::Shared);
            let scope = match caller.map_or_else(own, |caller| snapshot.resolve(caller)) {
                Resolution::Ready(instance) => match Lease::take(instance) {
                    lease if lease.is_valid() => return Ok(lease),
                    _ => instance.client.connection.demux.scope.clone(),
                },
                Resolution::NeedsStart(scope) => scope,
                Resolution::Down(slot) => return Err(slot.refusal()),
            };
            drop(snapshot);
            let (reply, granted) = oneshot::channel();
            self.0.actor.do_send(Acquire { scope, caller: caller.cloned(), reply });
            match granted.await.map_err(|_| CallError::Down("it is not running".into()))? {
                Err(CallError::NotRun) => {}
                granted => _handed = Some(granted?),
            }
        }
    }

    /// Makes a call. `sending` runs once, when the call is about to leave. Dropping the future cancels it.
    pub async fn call(
        &self,
        caller: &Caller,
        request: &Request,
        sink: &Sink,
        sending: impl FnOnce(),
    ) -> Result<Outcome, CallError> {
        if let Some(reply) = &caller.reply {
            return self.call_as(reply.consumer(), caller, request, sink, sending).await;
        }
        let consumer = Consumer::new(caller.principal.clone());
        tokio::select! {
            outcome = Box::pin(self.call_as(&consumer, caller, request, sink, sending)) => outcome,
            cause = consumer.until_shed() => Err(CallError::Shed(cause)),
        }
    }

    async fn call_as(
        &self,
        consumer: &Consumer,
        caller: &Caller,
        request: &Request,
        sink: &Sink,
        sending: impl FnOnce(),
    ) -> Result<Outcome, CallError> {
        self.0.in_flight.set_limit(self.0.server.spec.load().max_in_flight);
        let place = self.0.in_flight.acquire(consumer).map_err(CallError::Overloaded)?;
        // The limit protects the server, so it is not passed even for somebody who holds nothing.
        if !place.is_within_limit() {
            let turn = Box::pin(timeout(TURN_TIMEOUT, place.until_within_limit()));
            turn.await.map_err(|_| CallError::Overloaded(FULL))?;
        }
        let mut sending = Some(sending);
        for _ in 0..=MAX_RESENDS {
            let lease = self.lease(caller).await?;
            let instance = &lease.instance;
            instance.used.store(true, Ordering::Relaxed);
            if let Some(sending) = sending.take() {
                sending();
            }
            match instance.client.call(caller, request, self.catalog(caller).as_deref(), sink).await
            {
                Err(CallError::NotRun) => {}
                Ok(outcome) => {
                    instance.answered.store(true, Ordering::Relaxed);
                    // A reply on a stream that calls share could not wait for room as it arrived.
                    let (Ok(payload) | Err(payload)) = &outcome;
                    if let Some(reply) = &caller.reply {
                        reply.try_cover(payload.text().len()).map_err(CallError::Shed)?;
                    }
                    return Ok(outcome);
                }
                Err(error) => return Err(error),
            }
        }
        Err(CallError::NotRun)
    }
}
