//! Keeps each counter's totals in its last few periods, so that a wrong clock can be recovered
//! from.
//!
//! When the clock moves to another period, the count of the one that it leaves is kept, and holds
//! again if the clock returns. When it moves back, nobody can tell which reading was wrong. The
//! count is then carried into the earlier period, so that nothing is refilled, and ends with it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::ledger::{Count, Counter};
use crate::{ClockReadings, Usage};

/// How many periods are kept beside the current one.
const MAX_OTHER_PERIODS: usize = 3;
/// A caller's reading of the clock may be this many seconds older than another's.
const READING_LAG: u64 = 5;

/// One counter as it is stored. Without `others`, it has the format of a [`Count`].
#[derive(Clone, Serialize, Deserialize)]
pub struct CounterHistory {
    pub counter: Counter,
    period: u64,
    #[serde(rename = "tally")]
    usage: Usage,
    /// The periods that were current before, the most recent first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<(u64, Usage)>,
    #[serde(skip)]
    unsaved: bool,
}

impl CounterHistory {
    fn periods(&self) -> impl Iterator<Item = (u64, Usage)> {
        [(self.period, self.usage)].into_iter().chain(self.others.iter().copied())
    }

    fn total_in(&self, period: u64) -> Usage {
        self.periods().find(|(it, _)| *it == period).map(|(_, usage)| usage).unwrap_or_default()
    }

    fn is_ahead_of(&self, now: u64) -> bool {
        self.period > self.counter.period(now + READING_LAG)
    }

    /// Returns the period that a count at `now` belongs to, and what that has so far.
    fn at(&self, now: u64) -> (u64, Usage) {
        let period = self.counter.period(now);
        if self.period < period {
            (period, self.total_in(period))
        } else if self.period > period && self.is_ahead_of(now) {
            (period, self.total_in(period).at_least(&self.usage))
        } else {
            (self.period, self.usage)
        }
    }

    fn set(&mut self, (period, usage): (u64, Usage)) {
        if period != self.period {
            self.others.retain(|(other, _)| *other != period);
            self.others.truncate(MAX_OTHER_PERIODS - 1);
            self.others.insert(0, (self.period, self.usage));
        }
        (self.period, self.usage, self.unsaved) = (period, usage, true);
    }
}

/// The totals of many counters.
#[derive(Default)]
pub struct History(HashMap<Counter, CounterHistory>);

impl FromIterator<CounterHistory> for History {
    fn from_iter<I: IntoIterator<Item = CounterHistory>>(entries: I) -> Self {
        Self(entries.into_iter().map(|entry| (entry.counter.clone(), entry)).collect())
    }
}

impl History {
    /// Returns the total that a limit is checked against at `now`.
    pub fn used(&self, counter: &Counter, now: u64) -> Usage {
        self.0.get(counter).map(|entry| entry.at(now).1).unwrap_or_default()
    }

    /// Returns the total of exactly that period.
    pub fn total_in(&self, counter: &Counter, period: u64) -> Usage {
        self.0.get(counter).map(|entry| entry.total_in(period)).unwrap_or_default()
    }

    fn entry(
        &mut self,
        counter: Counter,
        period: impl FnOnce(&Counter) -> u64,
    ) -> &mut CounterHistory {
        self.0.entry(counter).or_insert_with_key(|counter| CounterHistory {
            counter: counter.clone(),
            period: period(counter),
            usage: Usage::default(),
            others: Vec::new(),
            unsaved: false,
        })
    }

    /// Adds `more` to the counter's period at `now`.
    pub fn add(&mut self, counter: Counter, more: &Usage, now: u64) {
        let entry = self.entry(counter, |counter| counter.period(now));
        let (period, mut usage) = entry.at(now);
        usage += more;
        entry.set((period, usage));
    }

    /// Raises a period's total to at least `usage`.
    pub fn raise(&mut self, counter: &Counter, period: u64, usage: &Usage) {
        let entry = self.entry(counter.clone(), |_| period);
        let raised = (period, entry.total_in(period).at_least(usage));
        if raised != (entry.period, entry.usage) {
            entry.set(raised);
        }
    }

    /// Carries back the counts that are ahead of the clock, so that they end with this period
    /// even if nothing more is counted in it.
    pub fn follow_clock(&mut self, now: u64) {
        for entry in self.0.values_mut().filter(|entry| entry.is_ahead_of(now)) {
            entry.set(entry.at(now));
        }
    }

    /// Returns the entries that have changed since the last call.
    pub fn take_changes(&mut self) -> Vec<CounterHistory> {
        let changed = self.0.values_mut().filter(|entry| entry.unsaved);
        let take = |entry: &mut CounterHistory| {
            entry.unsaved = false;
            entry.clone()
        };
        changed.map(take).collect()
    }

    /// Makes the next [`Self::take_changes`] return these entries again.
    pub fn mark_unsaved(&mut self, entries: &[CounterHistory]) {
        for CounterHistory { counter, .. } in entries {
            self.0.entry(counter.clone()).and_modify(|entry| entry.unsaved = true);
        }
    }

    /// Returns the total of each counter in each period that is kept.
    pub fn records(&self) -> impl Iterator<Item = Count> {
        self.0.values().flat_map(|entry| {
            let record = |(period, usage)| Count { counter: entry.counter.clone(), period, usage };
            entry.periods().map(record)
        })
    }

    /// Forgets the periods outside of `readings`, and returns the counters that have none left.
    pub fn prune(&mut self, readings: ClockReadings) -> Vec<Counter> {
        let is_over = |counter: &Counter, entry: &mut CounterHistory| {
            let seen = counter.period(readings.earliest)..=counter.period(readings.latest);
            let before = entry.others.len();
            entry.others.retain(|(period, _)| seen.contains(period));
            entry.unsaved |= entry.others.len() < before;
            entry.others.is_empty() && entry.period < *seen.start()
        };
        self.0.extract_if(is_over).map(|(counter, _)| counter).collect()
    }
}
