//! The counters of a single node.
//!
//! They live in memory, where one short lock makes a charge exact across all of its limits. Each save
//! writes the counts that have changed as one batch.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::ledger::{Cell, Counter, Ledger, Record};
use super::{Bill, DAYS_KEPT, Usage};
use crate::{Day, Exceeded, Shelf, Store, StoreError};

pub const SHELF: &str = "counters";
/// Stands for the day in the keys of meters, which so sort last.
const METERS: u64 = u64::MAX;

impl Record {
    /// Usage sorts by day. A meter needs no history, so each period overwrites the last.
    fn key(&self) -> Result<Vec<u8>, StoreError> {
        let day = if matches!(self.counter, Counter::Usage(..)) { self.period } else { METERS };
        Ok([&day.to_be_bytes()[..], &serde_json::to_vec(&self.counter)?].concat())
    }
}

pub struct Disk {
    shelf: Shelf,
    pub ledger: Mutex<Ledger>,
    /// Held while saving, so that an older batch never lands on a newer one.
    unwritten: Mutex<HashMap<Vec<u8>, Record>>,
}

impl Disk {
    pub fn open(store: &Store, now: u64) -> Result<Self, StoreError> {
        let shelf = store.shelf(SHELF);
        let mut ledger = Ledger::default();
        for record in shelf.scan(&Day::of(now).0.to_be_bytes()) {
            let (_, Record { counter, period, tally }) = record?;
            ledger.cells.insert(counter, Cell { period, tally, unsaved: false });
        }
        Ok(Self { shelf, ledger: Mutex::new(ledger), unwritten: Mutex::default() })
    }

    /// Counts one request, unless one of the limits is spent.
    pub fn charge(&self, bill: Bill, now: u64) -> Result<(), Exceeded> {
        let mut ledger = self.ledger.lock();
        ledger.check(bill, now)?;
        ledger.add_all(bill.counts(), now);
        Ok(())
    }

    /// From memory alone, so it works when the disk does not.
    pub fn usage_today(&self, now: u64) -> Vec<Usage> {
        let today = Day::of(now).0;
        let ledger = self.ledger.lock();
        let cells = ledger.cells.iter().filter(|(_, cell)| cell.period == today);
        cells.filter_map(|(counter, cell)| cell.record(counter).usage()).collect()
    }

    /// Reads the disk, so it blocks.
    pub fn usage(&self, days: RangeInclusive<Day>, now: u64) -> Result<Vec<Usage>, StoreError> {
        let today = Day::of(now);
        let mut rows = if days.contains(&today) { self.usage_today(now) } else { Vec::new() };
        for record in self.shelf.scan::<Record>(&days.start().0.to_be_bytes()) {
            match record?.1.usage() {
                Some(row) if days.contains(&row.day) && row.day < today => rows.push(row),
                Some(_) | None => break,
            }
        }
        Ok(rows)
    }

    /// Forgets the usage from before [`DAYS_KEPT`], and the counters of periods that are over.
    pub fn prune(&self, now: u64) -> Result<(), StoreError> {
        let today = Day::of(now).0;
        let is_over = |record: &Record, days_kept: u64| match record.counter {
            Counter::Meter(..) => record.period < record.counter.period(now),
            Counter::Usage(..) => record.period + days_kept <= today,
        };
        let _saving = self.unwritten.lock();
        self.ledger
            .lock()
            .cells
            .retain(|counter, cell| cell.unsaved || !is_over(&cell.record(counter), 1));
        let oldest = self
            .shelf
            .scan(&[])
            .take_while(|entry| entry.as_ref().is_ok_and(|(_, it)| is_over(it, DAYS_KEPT)));
        for entry in oldest.chain(self.shelf.scan(&METERS.to_be_bytes())) {
            let (key, record) = entry?;
            if is_over(&record, DAYS_KEPT) {
                self.shelf.remove(key)?;
            }
        }
        Ok(())
    }

    /// Writes what has changed. After a failure, the next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        let mut unwritten = self.unwritten.lock();
        let changes = self.ledger.lock().take_changes();
        for record in changes {
            unwritten.insert(record.key()?, record);
        }
        if !unwritten.is_empty() {
            self.shelf.put_all(unwritten.iter().map(|(key, record)| (key.clone(), record)))?;
            unwritten.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::SECONDS_PER_DAY;
    use crate::counters::{Account, one_request};
    use crate::{Limit, Owner, Unit, Window};

    const NOON: u64 = 20_000 * SECONDS_PER_DAY + 43_200;

    fn account(name: &str) -> Account {
        Account { principal: name.into(), group: Some("eng".into()) }
    }

    #[test]
    fn a_refusal_by_one_limit_spends_nothing_of_another() {
        let dir = tempfile::tempdir().unwrap();
        let counters = Disk::open(&Store::open(dir.path()).unwrap(), NOON).unwrap();
        let own =
            Limit { owner: Owner::User, window: Window::Minute, unit: Unit::Requests, most: 1 };
        let shared =
            Limit { owner: Owner::Group, window: Window::Day, unit: Unit::Requests, most: 3 };
        let charge =
            |name, now| counters.charge(Bill::request(&account(name), &[own, shared]), now);

        assert_eq!(charge("alice", NOON), Ok(()));
        assert_eq!(
            charge("alice", NOON + 20),
            Err(Exceeded { limit: own, tools: None, retry_after: 40 })
        );
        assert_eq!(charge("bob", NOON + 20), Ok(()));
        assert_eq!(charge("alice", NOON + 60), Ok(()));
        assert_eq!(
            charge("alice", NOON + 60),
            Err(Exceeded { limit: shared, tools: None, retry_after: 43_140 })
        );
        assert_eq!(charge("alice", NOON + 43_200), Ok(()));
    }

    #[test]
    fn usage_is_kept_for_400_days() {
        let dir = tempfile::tempdir().unwrap();
        let counters = Disk::open(&Store::open(dir.path()).unwrap(), NOON).unwrap();
        let day = |later: u64| NOON + later * SECONDS_PER_DAY;
        for later in [0, 1, 1, 399, 400] {
            counters.charge(Bill::request(&account("alice"), &[]), day(later)).unwrap();
        }
        counters.save().unwrap();
        counters.prune(day(400)).unwrap();

        let mut rows = counters.usage(Day(0)..=Day::of(day(400)), day(400)).unwrap();
        rows.sort_by_key(|row| row.day);
        let kept: Vec<_> =
            rows.iter().map(|row| (row.day.0 - Day::of(NOON).0, row.tally.requests)).collect();
        assert_eq!(kept, [(1, 2), (399, 1), (400, 1)]);
        assert_eq!(
            counters
                .ledger
                .lock()
                .used(&Counter::Meter(Owner::User, "alice".into(), Window::Day), day(400))
                .requests,
            1
        );
    }

    #[test]
    fn the_last_requests_before_midnight_stay_with_their_day() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let counters = Disk::open(&store, NOON).unwrap();
        let tomorrow = NOON + SECONDS_PER_DAY;
        for now in [NOON, NOON, tomorrow] {
            let row = Counter::Usage(account("alice"), crate::Part::Server("files".into()));
            counters.ledger.lock().add_all([(row, one_request())], now);
        }
        counters.save().unwrap();

        let saved: Vec<_> =
            counters.shelf.scan::<Record>(&[]).map(|row| row.unwrap().1.tally.requests).collect();
        assert_eq!(saved, [2, 1]);
        assert_eq!(
            Disk::open(&store, tomorrow).unwrap().usage_today(tomorrow)[0].tally.requests,
            1
        );
    }
}
