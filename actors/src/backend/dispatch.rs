//! Finds the instance for a call, has it started if need be, and makes the call.

use std::sync::atomic::Ordering;

use greenroom_net::CallError;
use greenroom_protocol::jsonrpc::Outcome;
use tokio::sync::oneshot;

use super::Backend;
use super::lease::{Lease, Permit};
use super::messages::Acquire;
use super::snapshot::Resolution;
use crate::{Caller, Request, Scope, Sink};

/// The number of times that a call which provably did not run is offered to another instance.
const MAX_RESENDS: usize = 2;

impl Backend {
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
        let full = CallError::Overloaded("it has too many calls in flight (maxInFlight)");
        let _permit =
            Permit::take(&self.0.in_flight, self.0.server.spec.load().max_in_flight).ok_or(full)?;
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
                    return Ok(outcome);
                }
                Err(error) => return Err(error),
            }
        }
        Err(CallError::NotRun)
    }
}
