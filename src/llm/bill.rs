//! What one request is charged. It is settled when it is dropped, so a client that leaves pays too.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use greenroom_actors::CallError;
use greenroom_protocol::llm::meter::Meter;
use greenroom_storage::{Tally, Unit};

use super::Visit;
use super::error::LlmError;
use super::resolve::Target;
use crate::access::Principal;
use crate::clock;
use crate::gateway::{Gateway, Ticket};
use crate::telemetry::{CallRecord, Ending, RequestId, excerpt};

pub struct Bill {
    gateway: &'static Gateway,
    principal: Arc<Principal>,
    call: Option<CallRecord>,
    began: Instant,
    ticket: Option<Ticket>,
    /// While a provider may be at work on the request, or once it has answered.
    running: Option<(Target, Meter)>,
}

impl Bill {
    pub fn open(visit: &Visit) -> Self {
        let (name, principal) = (visit.endpoint.name, visit.pass.principal.clone());
        let mut call =
            CallRecord::begin(RequestId::of(&visit.request), &principal.account, name, name);
        call.outcome = Ending::Cancelled;
        Self {
            gateway: visit.gateway,
            principal,
            call: Some(call),
            began: Instant::now(),
            ticket: None,
            running: None,
        }
    }

    /// Lets the request in, unless it is sure to be refused: its body may be large, and is not read yet.
    pub fn check(&mut self) -> Result<(), LlmError> {
        self.ticket = Some(self.gateway.admit().map_err(LlmError::Overloaded)?);
        let Principal { account, limits, .. } = &*self.principal;
        self.gateway.counters.glance(account, limits, clock::now()).map_err(LlmError::Limit)
    }

    /// Counts the request. Token budgets apply only if it is `metered`.
    pub async fn charge(&mut self, metered: bool) -> Result<(), LlmError> {
        let Principal { account, limits, budgets, .. } = &*self.principal;
        let mut all = Cow::Borrowed(&limits[..]);
        for budget in budgets.iter().filter(|limit| metered && limit.unit == Unit::Tokens) {
            all.to_mut().push(*budget);
        }
        Ok(self.gateway.counters.charge(account, &all, clock::now()).await?)
    }

    /// Charges a request that has been found wanting, and gives the error to answer it with.
    pub async fn refuse(&mut self, error: LlmError) -> LlmError {
        match error {
            LlmError::Limit(_) | LlmError::Outage | LlmError::Unpriced(_) => error,
            _ => self.charge(false).await.err().unwrap_or(error),
        }
    }

    pub fn name(&mut self, provider: Option<&str>, model: Option<&str>, listed: bool) {
        if let Some(call) = &mut self.call {
            (call.server, call.tool, call.labels.tool_is_listed) =
                (provider.map(Into::into), model.map(excerpt), listed);
        }
    }

    /// None when an attempt has failed, which costs nothing.
    pub fn run(&mut self, running: Option<(Target, Meter)>) {
        self.running = running;
    }

    pub fn meter(&mut self) -> Option<&mut Meter> {
        self.running.as_mut().map(|(_, meter)| meter)
    }

    pub fn succeed(mut self) {
        if let Some(call) = &mut self.call {
            call.outcome = Ending::Ok;
        }
    }

    pub fn fail(mut self, error: LlmError) -> LlmError {
        if let Some(call) = &mut self.call {
            (call.error, call.labels.refusal) =
                (Some(excerpt(&error.to_string())), error.refusal());
            call.outcome = match &error {
                LlmError::Upstream { cause: CallError::TimedOut, .. } => Ending::Timeout,
                _ if error.refusal().is_some() => Ending::Refused,
                _ => Ending::Error,
            };
        }
        error
    }
}

pub fn tally(target: &Target, meter: &Meter) -> Tally {
    let (tokens, estimated) = meter.tokens();
    let cost = target.price.map(|price| {
        [
            price.input_per_m.for_tokens(tokens.input),
            price.output_per_m.for_tokens(tokens.output),
            price.cache_read_per_m.for_tokens(tokens.cache_read),
            price.cache_write_per_m.for_tokens(tokens.cache_write),
        ]
        .into_iter()
        .fold(0, u128::saturating_add)
    });
    Tally {
        requests: 1,
        input: tokens.input,
        output: tokens.output,
        cache_read: tokens.cache_read,
        cache_write: tokens.cache_write,
        cost: cost.unwrap_or_default(),
        unpriced: cost.is_none().into(),
        estimated: estimated.into(),
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        let Gateway { counters, telemetry, live, cluster, .. } = self.gateway;
        let Some(mut call) = self.call.take() else { return };
        if let Some((target, meter)) = &self.running {
            let used = tally(target, meter);
            counters.spend(&self.principal.account, target.name.clone(), used, clock::now());
            if let Some(cluster) = cluster.filter(|_| !self.principal.budgets.is_empty()) {
                cluster.send_counts_soon();
            }
            telemetry.metrics.count_usage(&target.name, &used);
        }
        call.duration_ms = self.began.elapsed().as_micros() as f64 / 1000.0;
        telemetry.call_ended(&live.load().config.telemetry, call, None, None);
    }
}
