//! Counts in memory, each for the period that it was last added to.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Account, Bill, Meter, Part, Usage};
use crate::{Day, Exceeded, Owner, Tally, Window};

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
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub counter: Counter,
    pub period: u64,
    pub tally: Tally,
}

impl Record {
    pub fn usage(self) -> Option<Usage> {
        let Counter::Usage(account, part) = self.counter else { return None };
        Some(Usage { day: Day(self.period), account, part, tally: self.tally })
    }
}

#[derive(Default)]
pub struct Cell {
    pub period: u64,
    pub tally: Tally,
    pub unsaved: bool,
}

impl Cell {
    pub fn record(&self, counter: &Counter) -> Record {
        Record { counter: counter.clone(), period: self.period, tally: self.tally }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub cells: HashMap<Counter, Cell>,
    /// The last counts of days that ended before they were saved.
    closed: Vec<Record>,
}

impl Ledger {
    pub fn used(&self, counter: &Counter, now: u64) -> Tally {
        let current = self.cells.get(counter).filter(|cell| cell.period >= counter.period(now));
        current.map(|cell| cell.tally).unwrap_or_default()
    }

    pub fn check(&self, bill: Bill, now: u64) -> Result<(), Exceeded> {
        bill.check(now, |meter| self.used(meter, now))
    }

    /// A caller whose clock reading is a moment older must not reopen the period before.
    fn add(&mut self, counter: Counter, more: &Tally, now: u64) {
        let period = counter.period(now);
        let Some(cell) = self.cells.get_mut(&counter) else {
            self.cells.insert(counter, Cell { period, tally: *more, unsaved: true });
            return;
        };
        if cell.period < period {
            if cell.unsaved && matches!(counter, Counter::Usage(..)) {
                self.closed.push(cell.record(&counter));
            }
            *cell = Cell { period, ..Cell::default() };
        }
        cell.tally += more;
        cell.unsaved = true;
    }

    pub fn add_all(&mut self, counts: impl IntoIterator<Item = (Counter, Tally)>, now: u64) {
        counts.into_iter().for_each(|(counter, more)| self.add(counter, &more, now));
    }

    pub fn set(&mut self, counter: &Counter, tally: Tally, now: u64) {
        self.cells
            .insert(counter.clone(), Cell { period: counter.period(now), tally, unsaved: false });
    }

    pub fn take_changes(&mut self) -> Vec<Record> {
        let mut changes = std::mem::take(&mut self.closed);
        for (counter, cell) in self.cells.iter_mut().filter(|(_, cell)| cell.unsaved) {
            cell.unsaved = false;
            changes.push(cell.record(counter));
        }
        changes
    }

    pub fn records(&self) -> Vec<Record> {
        let open = self.cells.iter().map(|(counter, cell)| cell.record(counter));
        self.closed.iter().cloned().chain(open).collect()
    }

    /// Takes the changes, and starts again from nothing.
    pub fn drain(&mut self) -> Vec<Record> {
        std::mem::take(self).take_changes()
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
    more: Tally,
) -> impl Iterator<Item = (Counter, Tally)> {
    let counters = account.meters(windows).chain([Counter::Usage(account.clone(), Part::All)]);
    counters.map(move |counter| (counter, more))
}
