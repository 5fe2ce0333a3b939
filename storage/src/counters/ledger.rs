//! What is counted, and counts in memory that are kept apart by period.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Account, Meter, Part, UsageRow};
use crate::{Day, Owner, Usage, Window};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counter {
    Meter(Owner, Arc<str>, Window),
    Usage(Account, Part),
}

impl Counter {
    pub fn period(&self, now: u64) -> u64 {
        match self {
            Self::Meter(_, _, window) => window.period(now),
            Self::Usage(..) => Window::Day.period(now),
        }
    }

    /// Returns whether this is held against limits, and is not a row of usage.
    pub fn is_meter(&self) -> bool {
        matches!(self, Self::Meter(..))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub counter: Counter,
    pub period: u64,
    pub tally: Usage,
}

impl Record {
    pub fn usage(self) -> Option<UsageRow> {
        let Counter::Usage(account, part) = self.counter else { return None };
        Some(UsageRow { day: Day(self.period), account, part, tally: self.tally })
    }
}

/// What one counter has counted in one period.
pub struct Cell {
    pub period: u64,
    pub tally: Usage,
    pub unsaved: bool,
}

impl Cell {
    pub fn record(&self, counter: &Counter) -> Record {
        Record { counter: counter.clone(), period: self.period, tally: self.tally }
    }
}

/// Counts by counter and period. A count never changes that of another period.
#[derive(Default)]
pub struct Ledger(HashMap<Counter, Vec<Cell>>);

impl Ledger {
    pub fn used(&self, counter: &Counter, now: u64) -> Usage {
        let (period, mut cells) = (counter.period(now), self.0.get(counter).into_iter().flatten());
        cells.find(|cell| cell.period == period).map(|cell| cell.tally).unwrap_or_default()
    }

    /// Returns the cell of that period, which starts at zero.
    pub fn cell(&mut self, counter: Counter, period: u64) -> &mut Cell {
        let cells = self.0.entry(counter).or_default();
        let place = cells.iter().position(|cell| cell.period == period).unwrap_or_else(|| {
            cells.reserve_exact(1);
            cells.push(Cell { period, tally: Usage::default(), unsaved: false });
            cells.len() - 1
        });
        &mut cells[place]
    }

    /// Adds to the period that `now` is in.
    pub fn add(&mut self, counter: Counter, more: &Usage, now: u64) {
        let period = counter.period(now);
        let cell = self.cell(counter, period);
        cell.tally += more;
        cell.unsaved = true;
    }

    pub fn add_all(&mut self, counts: impl IntoIterator<Item = (Counter, Usage)>, now: u64) {
        counts.into_iter().for_each(|(counter, more)| self.add(counter, &more, now));
    }

    /// Returns every cell, with its counter.
    pub fn cells(&self) -> impl Iterator<Item = (&Counter, &Cell)> {
        self.0.iter().flat_map(|(counter, cells)| cells.iter().map(move |cell| (counter, cell)))
    }

    /// Keeps the cells that pass the test, which may change them.
    pub fn retain(&mut self, mut keep: impl FnMut(&Counter, &mut Cell) -> bool) {
        self.0.retain(|counter, cells| {
            cells.retain_mut(|cell| keep(counter, cell));
            !cells.is_empty()
        });
    }

    pub fn records(&self) -> Vec<Record> {
        self.cells().map(|(counter, cell)| cell.record(counter)).collect()
    }

    /// Takes all that was counted, and starts again from nothing.
    pub fn drain(&mut self) -> Vec<Record> {
        std::mem::take(self).records()
    }
}

impl From<Meter> for Counter {
    fn from((owner, name, window): Meter) -> Self {
        Self::Meter(owner, name, window)
    }
}

/// The same for each of an account's meters, and for its row of usage.
pub fn totals(
    account: &Account,
    windows: [Window; 2],
    more: Usage,
) -> impl Iterator<Item = (Counter, Usage)> {
    let counters = account.meters(windows).chain([Counter::Usage(account.clone(), Part::All)]);
    counters.map(move |counter| (counter, more))
}
