//! Defines the quantities that are counted, and the limits on them.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Outage, Window};

/// An amount in millionths of a millionth of a dollar, in which any real price of one token is
/// whole.
pub type Picodollars = u128;
/// One dollar, in picodollars.
pub const DOLLAR: Picodollars = 1_000_000_000_000;

/// Converts an amount to dollars for display. Sums are made in integers.
pub fn dollars(amount: Picodollars) -> f64 {
    amount as f64 / DOLLAR as f64
}

/// A total of requests, tokens and cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub requests: u64,
    /// The input tokens that were not cached. The four kinds of token do not overlap.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cost: Picodollars,
    /// The number of calls whose cost is not in `cost`, because their model has no price.
    pub unpriced: u64,
    /// The number of calls whose tokens the provider did not report.
    pub estimated: u64,
}

impl Usage {
    /// Returns the input tokens, cached or not.
    pub fn tokens_in(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    /// Returns the input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.tokens_in().saturating_add(self.output)
    }

    /// Returns how much more this has of each figure than `other`.
    pub(crate) fn beyond(&self, other: &Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(other.requests),
            input: self.input.saturating_sub(other.input),
            output: self.output.saturating_sub(other.output),
            cache_read: self.cache_read.saturating_sub(other.cache_read),
            cache_write: self.cache_write.saturating_sub(other.cache_write),
            cost: self.cost.saturating_sub(other.cost),
            unpriced: self.unpriced.saturating_sub(other.unpriced),
            estimated: self.estimated.saturating_sub(other.estimated),
        }
    }

    /// Returns the higher of each figure.
    pub(crate) fn at_least(mut self, other: &Self) -> Self {
        self += &other.beyond(&self);
        self
    }

    /// Returns the cost in dollars, or `None` if it is zero only because calls had no price.
    pub fn dollars(&self) -> Option<f64> {
        (self.cost > 0 || self.unpriced == 0).then(|| dollars(self.cost))
    }
}

/// Token counts come from providers, so no sum may overflow.
impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, more: &Self) {
        for (total, more) in [
            (&mut self.requests, more.requests),
            (&mut self.input, more.input),
            (&mut self.output, more.output),
            (&mut self.cache_read, more.cache_read),
            (&mut self.cache_write, more.cache_write),
            (&mut self.unpriced, more.unpriced),
            (&mut self.estimated, more.estimated),
        ] {
            *total = total.saturating_add(more);
        }
        self.cost = self.cost.saturating_add(more.cost);
    }
}

/// Says whether a limit counts a user's use or a whole group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    User,
    Group,
}

/// The quantity that a limit counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Requests,
    Tokens,
    Cost,
}

/// A maximum for one quantity in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub owner: Owner,
    pub window: Window,
    pub unit: Unit,
    pub max: u128,
}

impl Unit {
    /// Returns this quantity's figure in `used`.
    pub(crate) fn of(self, used: &Usage) -> u128 {
        match self {
            Self::Requests => used.requests.into(),
            Self::Tokens => used.tokens().into(),
            Self::Cost => used.cost,
        }
    }
}

/// A limit that is spent.
#[derive(Clone, Debug, PartialEq)]
pub struct Exceeded {
    pub limit: Limit,
    /// The limit's glob, if it is one of `toolLimits`.
    pub tools: Option<Arc<str>>,
    /// The number of seconds until the window ends.
    pub retry_after: u64,
}

/// The reason why a request was not admitted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Limit(Exceeded),
    #[error("this request needs Redis, which is unavailable")]
    Outage(#[from] Outage),
}

/// Names the limit by its key in the config.
impl fmt::Display for Exceeded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Limit { owner, window, unit, max } = self.limit;
        let owner = if owner == Owner::User { "user" } else { "group" };
        let limit = match unit {
            Unit::Requests => format!("requestsPer{window:?} of {max}"),
            Unit::Tokens => format!("tokensPer{window:?} of {max}"),
            Unit::Cost => format!("costPer{window:?}USD of {}", dollars(max)),
        };
        let tools = self.tools.as_ref().map(|glob| format!(" for {glob}")).unwrap_or_default();
        write!(
            formatter,
            "over the limit: the {owner}'s {limit}{tools} is spent; try again in {} s",
            self.retry_after
        )
    }
}
