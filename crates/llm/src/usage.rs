//! Meters a model call, for the [`CallGuard`] that admits, charges and records it.

use std::time::Instant;

use greenroom_access::{CallDetails, CallGuard, Settlement};
use greenroom_llm_format::meter::Meter;
use greenroom_net::CallError;
use greenroom_storage::Usage;
use greenroom_telemetry::{CallOutcome, CallRecord, RequestId, excerpt};

use crate::error::LlmError;
use crate::request::LlmRequest;
use crate::resolve::Target;

/// The guard of one model call. It is settled when it is dropped, so a client that leaves pays too.
pub struct ModelCall(CallGuard<Metering>);

/// The model that is to be paid for and its meter, while a provider may be at work on the request or
/// once it has answered.
struct Metering(Option<(Target, Meter)>);

impl CallDetails for Metering {
    fn finish(&mut self, _: &mut CallRecord, _: Instant) -> Settlement {
        let usage =
            self.0.as_ref().map(|(target, meter)| (target.name.clone(), tally(target, meter)));
        Settlement { usage, ..Settlement::default() }
    }
}

impl ModelCall {
    /// Begins the call of a request. From here on it is recorded, also if it is then refused.
    pub fn begin(visit: &LlmRequest) -> Self {
        let (name, principal) = (visit.endpoint.name, visit.identity.principal.clone());
        let record = CallRecord::begin(RequestId::of(&visit.http), &principal.account, name, name);
        Self(CallGuard::begin(visit.services.accounting, principal, record, Metering(None)))
    }

    /// Lets the request in, unless it is sure to be refused. Its body may be large, and is not read yet.
    pub fn admit(&mut self, visit: &LlmRequest) -> Result<(), LlmError> {
        self.0.admit().map_err(LlmError::Overloaded)?;
        let quota = visit.services.accounting.quota;
        quota.check_local(&visit.identity.principal).map_err(LlmError::Limit)
    }

    /// Counts the request. Token budgets apply only if it is `metered`.
    pub async fn charge(&self, metered: bool) -> Result<(), LlmError> {
        Ok(self.0.charge(&[], metered).await?)
    }

    /// Counts a request that has turned out to be invalid, and returns the error to answer it with.
    pub async fn refuse(&self, error: LlmError) -> LlmError {
        match error {
            LlmError::Limit(_) | LlmError::Outage | LlmError::Unpriced(_) => error,
            _ => self.charge(false).await.err().unwrap_or(error),
        }
    }

    /// Names the provider and the model in the record. Only a `listed` model becomes a metric's label.
    pub fn name(&mut self, provider: Option<&str>, model: Option<&str>, listed: bool) {
        let record = self.0.record();
        (record.server, record.tool, record.labels.tool_is_listed) =
            (provider.map(Into::into), model.map(excerpt), listed);
    }

    /// Sets the model to pay for, with its meter. None is for a failed attempt, which costs nothing.
    pub fn run(&mut self, metering: Option<(Target, Meter)>) {
        self.0.details.0 = metering;
    }

    /// Returns the meter of the current attempt, if the call is metered.
    pub fn meter(&mut self) -> Option<&mut Meter> {
        self.0.details.0.as_mut().map(|(_, meter)| meter)
    }

    /// Settles the call, and records it as a success.
    pub fn succeed(mut self) {
        self.0.record().outcome = CallOutcome::Ok;
    }

    /// Settles the call, records it as having ended with this error, and returns the error.
    pub fn fail(mut self, error: LlmError) -> LlmError {
        let timed_out = matches!(error, LlmError::Upstream { cause: CallError::TimedOut, .. });
        self.0.fail(&error.to_string(), error.refusal(), timed_out);
        error
    }
}

/// Returns the tokens that a meter has counted, and their cost at the target's price.
pub fn tally(target: &Target, meter: &Meter) -> Usage {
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
    Usage {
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
