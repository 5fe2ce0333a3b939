//! Keeps the counters of a single node.
//!
//! They live in memory, where one short lock makes a charge exact across all of its limits. Each save
//! writes the counts that have changed as one batch.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::account::{DAYS_KEPT, UsageRow};
use super::charge::Charge;
use super::history::{CounterHistory, History};
use super::ledger::{Cell, Count, Counter, Ledger};
use crate::{ClockReadings, Day, Exceeded, Store, StoreError, Table, Usage};

/// The table that holds the meters and the rows of usage.
pub const TABLE: &str = "counters";
/// This takes the place of the day in the keys of meters, so that they sort last.
const METERS: u64 = u64::MAX;

/// Returns a counter's key. Rows of usage sort by day, and a meter has one record for all its
/// periods.
fn key(day: u64, counter: &Counter) -> Result<Vec<u8>, StoreError> {
    Ok([&day.to_be_bytes()[..], &serde_json::to_vec(counter)?].concat())
}

/// The counters of a node that has no Redis.
pub struct Disk {
    table: Table,
    counts: Mutex<Counts>,
    /// The days whose rows in memory include what is in the table. The rows of any other day hold
    /// only what has been counted since. It is locked while saving, and before `counts`.
    loaded_days: Mutex<Vec<u64>>,
}

struct Counts {
    meters: History,
    rows: Ledger,
}

impl Counts {
    fn add(&mut self, counts: impl IntoIterator<Item = (Counter, Usage)>, now: u64) {
        for (counter, more) in counts {
            match counter.is_meter() {
                true => self.meters.add(counter, &more, now),
                false => self.rows.add(counter, &more, now),
            }
        }
    }
}

impl Disk {
    /// Loads the meters and today's usage.
    pub fn open(store: &Store, now: u64) -> Result<Self, StoreError> {
        let table = store.table(TABLE);
        let meters = table.scan::<CounterHistory>(&METERS.to_be_bytes()).map(|entry| Ok(entry?.1));
        let meters = meters.collect::<Result<_, StoreError>>()?;
        let counts = Mutex::new(Counts { meters, rows: Ledger::default() });
        let disk = Self { table, counts, loaded_days: Mutex::default() };
        disk.follow_clock(now)?;
        Ok(disk)
    }

    /// Counts one request, unless one of the limits is spent.
    pub fn charge(&self, charge: Charge, now: u64) -> Result<(), Exceeded> {
        let mut counts = self.counts.lock();
        charge.check(now, |meter| counts.meters.used(meter, now))?;
        counts.add(charge.counts(), now);
        Ok(())
    }

    /// Counts, whatever the limits are.
    pub fn add(&self, counts: impl IntoIterator<Item = (Counter, Usage)>, now: u64) {
        self.counts.lock().add(counts, now);
    }

    /// Returns what a meter shows at `now`.
    pub fn used(&self, meter: &Counter, now: u64) -> Usage {
        self.counts.lock().meters.used(meter, now)
    }

    fn saved_rows(&self, days: RangeInclusive<u64>) -> Result<Vec<Count>, StoreError> {
        let mut rows = Vec::new();
        for entry in self.table.scan::<Count>(&days.start().to_be_bytes()) {
            match entry?.1 {
                row if !row.counter.is_meter() && days.contains(&row.period) => rows.push(row),
                _ => break,
            }
        }
        Ok(rows)
    }

    fn load_day(&self, loaded_days: &mut Vec<u64>, day: u64) -> Result<(), StoreError> {
        if !loaded_days.contains(&day) {
            let saved = self.saved_rows(day..=day)?;
            let rows = &mut self.counts.lock().rows;
            for Count { counter, usage, .. } in saved {
                rows.cell(counter, day).usage += &usage;
            }
            loaded_days.push(day);
        }
        Ok(())
    }

    /// Loads today's usage, drops other days that are saved, and carries back each meter that is
    /// ahead of `now`.
    pub fn follow_clock(&self, now: u64) -> Result<(), StoreError> {
        let (today, loaded_days) = (Day::of(now).0, &mut *self.loaded_days.lock());
        {
            let Counts { meters, rows } = &mut *self.counts.lock();
            meters.follow_clock(now);
            let is_in_use = |day| rows.cells().any(|(_, cell)| cell.period == day && cell.unsaved);
            let before = loaded_days.len();
            loaded_days.retain(|day| *day == today || is_in_use(*day));
            if loaded_days.len() < before {
                rows.retain(|_, cell| cell.unsaved || loaded_days.contains(&cell.period));
            }
        }
        self.load_day(loaded_days, today)
    }

    /// Returns today's usage from memory alone, so it works when the disk does not.
    pub fn usage_today(&self, now: u64) -> Vec<UsageRow> {
        let (today, counts) = (Day::of(now).0, self.counts.lock());
        let cells = counts.rows.cells().filter(|(_, cell)| cell.period == today);
        cells.filter_map(|(counter, cell)| cell.record(counter).into_row()).collect()
    }

    /// Returns the usage on `days`, less those that are in the future or due to be deleted. It
    /// reads the disk, so it blocks.
    pub fn usage(&self, days: RangeInclusive<Day>, now: u64) -> Result<Vec<UsageRow>, StoreError> {
        let today = Day::of(now).0;
        let first = days.start().0.max((today + 1).saturating_sub(DAYS_KEPT));
        let (days, loaded_days) = (first..=days.end().0.min(today), self.loaded_days.lock());
        let mut rows = self.saved_rows(days.clone())?;
        rows.retain(|row| !loaded_days.contains(&row.period));
        let mut recent: HashMap<_, _> = (self.counts.lock().rows.cells())
            .filter(|(_, cell)| days.contains(&cell.period))
            .map(|(counter, cell)| ((counter.clone(), cell.period), cell.usage))
            .collect();
        for row in &mut rows {
            row.usage += &recent.remove(&(row.counter.clone(), row.period)).unwrap_or_default();
        }
        let record = |((counter, period), usage)| Count { counter, period, usage };
        let rows = rows.into_iter().chain(recent.into_iter().map(record));
        Ok(rows.filter_map(Count::into_row).collect())
    }

    /// Forgets the usage from before [`DAYS_KEPT`], and the meters of periods that are over.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let _saving = self.loaded_days.lock();
        let over = self.counts.lock().meters.prune(readings);
        over.iter().try_for_each(|meter| self.table.remove(key(METERS, meter)?))?;
        let Some(last) = Day::of(readings.earliest).0.checked_sub(DAYS_KEPT) else { return Ok(()) };
        let old = self.saved_rows(0..=last)?;
        old.iter().try_for_each(|row| self.table.remove(key(row.period, &row.counter)?))
    }

    /// Writes what has changed. After a failure, the next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        let loaded_days = &mut *self.loaded_days.lock();
        let is_partial = |cell: &Cell, loaded_days: &[u64]| !loaded_days.contains(&cell.period);
        let partial_day = |loaded_days: &[u64]| {
            let counts = self.counts.lock();
            let mut cells = counts.rows.cells().map(|(_, cell)| cell);
            cells.find(|cell| is_partial(cell, loaded_days)).map(|cell| cell.period)
        };
        while let Some(day) = partial_day(loaded_days) {
            self.load_day(loaded_days, day)?;
        }
        let mut rows = Vec::new();
        let meters = {
            let mut counts = self.counts.lock();
            counts.rows.retain(|counter, cell| {
                if !is_partial(cell, loaded_days) && std::mem::take(&mut cell.unsaved) {
                    rows.push(cell.record(counter));
                }
                true
            });
            counts.meters.take_changes()
        };
        self.write(&meters, &rows).inspect_err(|_| {
            let mut counts = self.counts.lock();
            counts.meters.mark_unsaved(&meters);
            for Count { counter, period, .. } in &rows {
                counts.rows.cell(counter.clone(), *period).unsaved = true;
            }
        })
    }

    /// Writes both in one batch, so that a crash leaves them in agreement.
    fn write(&self, meters: &[CounterHistory], rows: &[Count]) -> Result<(), StoreError> {
        #[derive(serde::Serialize)]
        #[serde(untagged)]
        enum Stored<'a> {
            Meter(&'a CounterHistory),
            Row(&'a Count),
        }
        let meters = meters.iter().map(|it| Ok((key(METERS, &it.counter)?, Stored::Meter(it))));
        let rows = rows.iter().map(|it| Ok((key(it.period, &it.counter)?, Stored::Row(it))));
        let batch = meters.chain(rows).collect::<Result<Vec<_>, StoreError>>()?;
        if batch.is_empty() { Ok(()) } else { self.table.put_all(batch) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::SECONDS_PER_DAY;
    use crate::counters::Account;
    use crate::counters::ledger::one_request;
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
            Limit { owner: Owner::User, window: Window::Minute, unit: Unit::Requests, max: 1 };
        let shared =
            Limit { owner: Owner::Group, window: Window::Day, unit: Unit::Requests, max: 3 };
        let charge =
            |name, now| counters.charge(Charge::request(&account(name), &[own, shared]), now);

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
            counters.charge(Charge::request(&account("alice"), &[]), day(later)).unwrap();
        }
        counters.save().unwrap();
        counters.follow_clock(day(400)).unwrap();
        counters.prune(ClockReadings { earliest: day(400), latest: day(900) }).unwrap();
        assert_eq!(counters.saved_rows(0..=u64::MAX).unwrap().len(), 3);

        let mut rows = counters.usage(Day(0)..=Day::of(day(400)), day(400)).unwrap();
        rows.sort_by_key(|row| row.day);
        let kept: Vec<_> =
            rows.iter().map(|row| (row.day.0 - Day::of(NOON).0, row.usage.requests)).collect();
        assert_eq!(kept, [(1, 2), (399, 1), (400, 1)]);
        assert_eq!(
            counters
                .used(&Counter::Meter(Owner::User, "alice".into(), Window::Day), day(400))
                .requests,
            1
        );
    }

    /// Returns alice's usage by day after `steps`, which run once in one process and once with
    /// restarts. Each step is a day, how many calls she tries on it, and how many a limit of 5
    /// admits.
    fn run_days(steps: &[(i64, usize, usize)]) -> Vec<(i64, u64)> {
        let limits =
            [Limit { owner: Owner::User, window: Window::Day, unit: Unit::Requests, max: 5 }];
        let [continuous, restarted] = [false, true].map(|restarts| {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(dir.path()).unwrap();
            let (mut counters, alice) = (Disk::open(&store, NOON).unwrap(), account("alice"));
            for &(day, tries, admitted) in steps {
                let now = NOON.strict_add_signed(day * SECONDS_PER_DAY as i64);
                if restarts {
                    counters = Disk::open(&store, now).unwrap();
                }
                let charges =
                    (0..tries).map(|_| counters.charge(Charge::request(&alice, &limits), now));
                assert_eq!(charges.flatten().count(), admitted, "day {day}, restarts: {restarts}");
                counters.follow_clock(now).and(counters.save()).unwrap();
            }
            let rows = counters.saved_rows(0..=u64::MAX).unwrap().into_iter();
            Vec::from_iter(rows.map(|row| (row.period as i64 - 20_000, row.usage.requests)))
        });
        assert_eq!(continuous, restarted);
        continuous
    }

    #[test]
    fn a_clock_that_was_ahead_refills_nothing_and_the_limit_resets_daily_again() {
        let usage = run_days(&[(0, 3, 3), (40, 1, 1), (0, 9, 2), (1, 9, 5), (2, 9, 5)]);
        assert_eq!(usage, [(0, 5), (1, 5), (2, 5), (40, 1)]);
        run_days(&[(0, 9, 5), (500, 0, 0), (0, 9, 0), (1, 9, 5)]);
        // What was spent under the wrong date ends with the day of the correction.
        run_days(&[(40, 9, 5), (0, 9, 0), (1, 9, 5)]);
        run_days(&[(40, 9, 5), (0, 0, 0), (1, 9, 5)]);
    }

    #[test]
    fn a_clock_that_was_behind_refills_nothing_and_overwrites_no_usage() {
        run_days(&[(0, 9, 5), (-20_000, 9, 0), (0, 9, 0), (1, 9, 5)]);
        let usage = run_days(&[(0, 2, 2), (1, 3, 3), (0, 1, 1), (1, 1, 1), (2, 9, 5)]);
        assert_eq!(usage, [(0, 3), (1, 4), (2, 5)]);
    }

    #[test]
    fn the_last_requests_before_midnight_stay_with_their_day() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let counters = Disk::open(&store, NOON).unwrap();
        let tomorrow = NOON + SECONDS_PER_DAY;
        for now in [NOON, NOON, tomorrow] {
            let row = Counter::Usage(account("alice"), crate::UsagePart::Server("files".into()));
            counters.add([(row, one_request())], now);
        }
        counters.save().unwrap();

        let saved: Vec<_> =
            counters.table.scan::<Count>(&[]).map(|row| row.unwrap().1.usage.requests).collect();
        assert_eq!(saved, [2, 1]);
        assert_eq!(
            Disk::open(&store, tomorrow).unwrap().usage_today(tomorrow)[0].usage.requests,
            1
        );
    }
}
