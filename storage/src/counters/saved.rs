//! Lays out the table of a single node's counters, and packs the days that are over.
//!
//! In the order of their keys, the table holds loose rows of usage, [packed](super::packed) days,
//! and meters. A loose row is one record, so it is cheap to rewrite while its day lasts. It holds a
//! whole total, and takes the place of a packed row with the same day and counter. So a day reads
//! the same before, during and after its packing, and can be counted in again afterwards.

use foldhash::HashSet;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use super::history::CounterHistory;
use super::ledger::{Count, Counter};
use super::packed::{self, PackedDays};
use crate::database::Rewrite;
use crate::{Store, StoreError, Table, Usage};

const TABLE: &str = "counters";
/// This takes the place of the day in the keys of meters, so that they sort last. A meter has one
/// record for all its periods.
const METERS: u64 = u64::MAX;
/// A store with loose rows on more days than this is rewritten when it is opened.
const MAX_LOOSE_DAYS: usize = 4;

/// A row of usage as a packed day holds it.
type PackedRow = (Counter, Usage);

fn key(day: u64, counter: &Counter) -> Result<Vec<u8>, StoreError> {
    Ok([&day.to_be_bytes()[..], &serde_json::to_vec(counter)?].concat())
}

/// Returns the day of a loose row's key, or `None` for any other key.
fn loose_day_of(key: &[u8]) -> Option<u64> {
    let day = u64::from_be_bytes(*key.first_chunk()?);
    (day != METERS && packed::day_of(key).is_none()).then_some(day)
}

/// The counters in the data directory.
pub struct SavedCounters {
    table: Table,
    packed: PackedDays,
}

impl SavedCounters {
    /// Opens the table.
    pub fn open(store: &Store) -> Self {
        Self { table: store.table(TABLE), packed: PackedDays(store.table(TABLE)) }
    }

    /// Returns every meter, as a [`CounterHistory`] or as the [`Count`] of its current period.
    pub fn meters<T: DeserializeOwned>(&self) -> Result<Vec<T>, StoreError> {
        self.table.scan(&METERS.to_be_bytes()).map(|entry| Ok(entry?.1)).collect()
    }

    /// Removes a meter.
    pub fn remove_meter(&self, meter: &Counter) -> Result<(), StoreError> {
        self.table.remove(key(METERS, meter)?)
    }

    /// Writes both in one batch, so that a crash leaves them in agreement.
    pub fn write(&self, meters: &[CounterHistory], rows: &[Count]) -> Result<(), StoreError> {
        #[derive(Serialize)]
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

    /// Returns the first day from `first` on that has loose rows.
    pub fn next_loose_day(&self, first: u64) -> Result<Option<u64>, StoreError> {
        let entry = self.table.scan::<IgnoredAny>(&first.to_be_bytes()).next().transpose()?;
        Ok(entry.and_then(|(key, _)| loose_day_of(&key)))
    }

    /// Returns the first day from `first` on that has any rows.
    pub fn next_day(&self, first: u64) -> Result<Option<u64>, StoreError> {
        Ok(self.next_loose_day(first)?.into_iter().chain(self.packed.next_day(first)?).min())
    }

    /// Returns the keys of a day's loose rows.
    fn loose_keys(&self, day: u64) -> Result<Vec<Vec<u8>>, StoreError> {
        let keys = self.table.scan::<IgnoredAny>(&day.to_be_bytes()).map(|entry| Ok(entry?.0));
        let is_past = |key: &Vec<u8>| loose_day_of(key) != Some(day);
        keys.take_while(|key| !key.as_ref().is_ok_and(is_past)).collect()
    }

    fn loose_rows(&self, day: u64) -> Result<Vec<Count>, StoreError> {
        let mut rows = Vec::new();
        for entry in self.table.scan::<Box<RawValue>>(&day.to_be_bytes()) {
            let (key, record) = entry?;
            if loose_day_of(&key) != Some(day) {
                break;
            }
            rows.push(serde_json::from_str(record.get())?);
        }
        Ok(rows)
    }

    /// Returns a day's packed rows, with the `loose` ones in their place or after them.
    fn merge(&self, day: u64, loose: Vec<Count>) -> Result<Vec<PackedRow>, StoreError> {
        let mut rows: Vec<PackedRow> = self.packed.read(day)?;
        if !loose.is_empty() {
            let replaced: HashSet<_> = loose.iter().map(|row| &row.counter).collect();
            rows.retain(|(counter, _)| !replaced.contains(counter));
        }
        rows.extend(loose.into_iter().map(|row| (row.counter, row.usage)));
        Ok(rows)
    }

    /// Returns a day's rows of usage. That day must not be written or packed meanwhile.
    pub fn rows(&self, day: u64) -> Result<Vec<Count>, StoreError> {
        let rows = self.merge(day, self.loose_rows(day)?)?.into_iter();
        Ok(rows.map(|(counter, usage)| Count { counter, period: day, usage }).collect())
    }

    /// Moves a day's loose rows into its packed records.
    pub fn pack(&self, day: u64) -> Result<(), StoreError> {
        self.packed.write(day, &self.merge(day, self.loose_rows(day)?)?)?;
        self.remove_loose(day)
    }

    fn remove_loose(&self, day: u64) -> Result<(), StoreError> {
        self.loose_keys(day)?.into_iter().try_for_each(|key| self.table.remove(key))
    }

    /// Removes the usage of the days up to and including `last`.
    pub fn remove_through(&self, last: u64) -> Result<(), StoreError> {
        while let Some(day) = self.next_loose_day(0)?.filter(|day| *day <= last) {
            self.remove_loose(day)?;
        }
        self.packed.remove_through(last)
    }

    /// Returns true if so many days are loose that the store should be rewritten. Format 1 has no
    /// packed days, so this is how its directories and backups arrive.
    pub fn needs_rewrite(&self) -> Result<bool, StoreError> {
        let mut first = 0;
        for _ in 0..=MAX_LOOSE_DAYS {
            let Some(day) = self.next_loose_day(first)? else { return Ok(false) };
            first = day + 1;
        }
        Ok(true)
    }

    /// Copies every record of the store to `new`, with all days packed. It holds one day in memory.
    pub fn copy_packed(&self, store: &Store, new: &mut Rewrite) -> Result<(), StoreError> {
        // Each day whose packed records are written anew, and the loose rows of the last of them.
        let (mut days, mut loose) = (Vec::new(), Vec::new());
        let finish = |new: &mut Rewrite, day: Option<&u64>, loose: Vec<Count>| {
            let Some(&day) = day else { return Ok(()) };
            packed::pack(day, &self.merge(day, loose)?)?.into_iter().try_for_each(|(key, text)| {
                new.put(TABLE.as_bytes(), &key, &serde_json::to_vec(&text)?)
            })
        };
        store.database.visit_all(|table, key, record| {
            let is_ours = table == TABLE.as_bytes();
            if let Some(day) = loose_day_of(key).filter(|_| is_ours) {
                if days.last() != Some(&day) {
                    finish(new, days.last(), std::mem::take(&mut loose))?;
                    days.push(day);
                }
                loose.push(serde_json::from_slice(record)?);
            } else if !(is_ours && packed::day_of(key).is_some_and(|day| days.contains(&day))) {
                new.put(table, key, record)?;
            }
            Ok(())
        })?;
        finish(new, days.last(), loose)
    }
}
