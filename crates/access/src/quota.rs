//! Holds a principal's calls to their limits and budgets.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use greenroom_storage::{Charge, Counters, Exceeded, Refusal, ToolLimit, Unit, Usage};
use greenroom_util::clock;

use crate::principal::Principal;

/// Checks and counts against the limits of principals.
pub struct Quota {
    /// The counts themselves, for reports and for saving them.
    pub counters: Counters,
    budget_listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Quota {
    /// Makes a quota that counts in these counters.
    pub fn new(counters: Counters) -> Self {
        Self { counters, budget_listener: OnceLock::new() }
    }

    /// Sets the function that is called when usage has been added to a budget, which other nodes must
    /// learn at once. Only the first call has an effect.
    pub fn on_budget_used(&self, listener: impl Fn() + Send + Sync + 'static) {
        let _ = self.budget_listener.set(Box::new(listener));
    }

    /// Refuses a request that this node already knows to be past a limit. It counts nothing and never waits.
    pub fn check_local(&self, principal: &Principal) -> Result<(), Exceeded> {
        self.counters.check_local(&principal.account, &principal.limits, clock::now())
    }

    /// Counts one request against the principal's limits and these tool limits, unless one is spent.
    /// If `uses_tokens`, a spent token budget refuses it too.
    pub async fn charge(
        &self,
        principal: &Principal,
        tools: &[ToolLimit],
        uses_tokens: bool,
    ) -> Result<(), Refusal> {
        self.apply(principal, tools, uses_tokens, true).await
    }

    /// Does what [`Self::charge`] does. Without `is_request`, it leaves out the principal's own limits on
    /// requests, which have counted this one.
    pub(crate) async fn apply(
        &self,
        principal: &Principal,
        tools: &[ToolLimit],
        uses_tokens: bool,
        is_request: bool,
    ) -> Result<(), Refusal> {
        let mut limits = Cow::Borrowed(if is_request { &principal.limits[..] } else { &[] });
        for budget in principal.budgets.iter().filter(|it| uses_tokens && it.unit == Unit::Tokens) {
            limits.to_mut().push(*budget);
        }
        let charge = Charge { account: &principal.account, limits: &limits, tools, is_request };
        self.counters.apply(charge, clock::now()).await
    }

    /// Adds what a call of this model has used to the principal's usage and budgets.
    pub fn settle(&self, principal: &Principal, model: Arc<str>, used: Usage) {
        self.counters.spend(&principal.account, model, used, clock::now());
        if let Some(listener) = self.budget_listener.get().filter(|_| !principal.budgets.is_empty())
        {
            listener();
        }
    }
}
