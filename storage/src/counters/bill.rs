//! What one request is held to and counted against, in one step.

use std::sync::Arc;

use super::ledger::{self, Counter};
use super::{Account, REQUEST_WINDOWS, one_request};
use crate::{Exceeded, Limit, Owner, Unit, Usage, Window};

/// On the calls that a group makes to some tools.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolLimit {
    /// The glob, which is also what its count is kept under.
    pub tools: Arc<str>,
    pub window: Window,
    pub most: u64,
}

#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub account: &'a Account,
    pub limits: &'a [Limit],
    /// Each counts the call. No two have the same glob and window.
    pub tools: &'a [ToolLimit],
    /// Whether the account's own meters and its usage count it too.
    pub is_request: bool,
}

/// A limit, with the meter that it is held against.
pub struct Term<'a> {
    pub meter: Counter,
    pub limit: Limit,
    tools: Option<&'a Arc<str>>,
}

impl<'a> Charge<'a> {
    pub fn request(account: &'a Account, limits: &'a [Limit]) -> Self {
        Self { account, limits, tools: &[], is_request: true }
    }

    pub(super) fn nothing(account: &'a Account, limits: &'a [Limit]) -> Self {
        Self { is_request: false, ..Self::request(account, limits) }
    }

    pub(super) fn is_unlimited(self) -> bool {
        self.limits.is_empty() && self.tools.is_empty()
    }

    pub(super) fn terms(self) -> impl Iterator<Item = Term<'a>> {
        let own = self.limits.iter().filter_map(move |&limit| {
            let meter = self.account.meter(limit.owner, limit.window)?.into();
            Some(Term { meter, limit, tools: None })
        });
        own.chain(self.tool_terms())
    }

    fn tool_terms(self) -> impl Iterator<Item = Term<'a>> {
        self.tools.iter().filter_map(move |ToolLimit { tools, window, most }| {
            let (owner, window) = (Owner::Group, *window);
            // Stored as the meter of a group with a name that no group has.
            let name = format!("{}\0{tools}", self.account.group.as_ref()?);
            let limit = Limit { owner, window, unit: Unit::Requests, most: (*most).into() };
            let meter = Counter::Meter(owner, name.into(), window);
            Some(Term { meter, limit, tools: Some(tools) })
        })
    }

    /// Those that count it.
    pub(super) fn meters(self) -> impl Iterator<Item = Counter> {
        let own = self.account.meters(REQUEST_WINDOWS).filter(move |_| self.is_request);
        own.chain(self.tool_terms().map(|term| term.meter))
    }

    /// For the meters, and for the row of usage.
    pub(super) fn counts(self) -> impl Iterator<Item = (Counter, Usage)> {
        let own = ledger::totals(self.account, REQUEST_WINDOWS, one_request());
        let tools = self.tool_terms().map(|term| (term.meter, one_request()));
        own.filter(move |_| self.is_request).chain(tools)
    }

    pub(super) fn check(self, now: u64, used: impl Fn(&Counter) -> Usage) -> Result<(), Exceeded> {
        let spent = self.terms().filter(|it| it.limit.most <= it.limit.unit.of(&used(&it.meter)));
        longest(spent, now)
    }
}

/// Of the limits that are spent, the one that stays so longest.
pub fn longest<'a>(spent: impl Iterator<Item = Term<'a>>, now: u64) -> Result<(), Exceeded> {
    let exceeded = spent.map(|Term { limit, tools, .. }| Exceeded {
        limit,
        tools: tools.cloned(),
        retry_after: limit.window.seconds_left(now),
    });
    exceeded.max_by_key(|exceeded| exceeded.retry_after).map_or(Ok(()), Err)
}
