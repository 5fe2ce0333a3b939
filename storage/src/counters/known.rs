//! Keeps the totals that a node has seen in Redis, so that it can put them back after Redis has
//! lost them.
//!
//! A total only ever rises within its period. So any node may raise Redis's figure to the one
//! that it knows, in any order and any number of times, and nothing is counted twice.

use parking_lot::Mutex;

use super::history::{CounterHistory, History};
use super::ledger::{Count, Counter};
use super::script;
use crate::{ClockReadings, Outage, Redis, Store, StoreError, Table};

/// The highest totals that this node has seen. They are kept in the data directory too, since a
/// node may go down together with Redis.
pub struct KnownTotals {
    pub totals: Mutex<History>,
    /// This is locked while writing, so that an older total never overwrites a newer one.
    table: Mutex<Table>,
}

impl KnownTotals {
    /// Reads what earlier runs have seen under the prefix of `redis`.
    pub fn open(store: &Store, redis: &Redis) -> Result<Self, StoreError> {
        let table = store.table(&format!("known counts:{}", redis.prefix()));
        let entries = table.scan::<CounterHistory>(&[]).map(|entry| Ok(entry?.1));
        let totals = entries.collect::<Result<History, StoreError>>()?;
        Ok(Self { totals: totals.into(), table: table.into() })
    }

    /// Raises Redis's totals to those known here, and returns whether any was lower. Meters are
    /// restored for the period of `now`, and usage for that day or, with `all_days`, for each.
    pub async fn restore(&self, redis: &Redis, now: u64, all_days: bool) -> Result<bool, Outage> {
        let is_wanted = |Count { counter, period, usage }: &Count| {
            *usage != Default::default()
                && (*period == counter.period(now) || (all_days && !counter.is_meter()))
        };
        let records: Vec<Count> = self.totals.lock().records().filter(is_wanted).collect();
        Ok(script::raise(redis, &records).await? > 0)
    }

    /// Writes what has changed. After a failure, the next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        let table = self.table.lock();
        let changes = self.totals.lock().take_changes();
        let keyed = changes.iter().map(|entry| Ok((key(&entry.counter)?, entry)));
        let written = match keyed.collect::<Result<Vec<_>, StoreError>>() {
            Ok(keyed) if keyed.is_empty() => Ok(()),
            keyed => keyed.and_then(|keyed| table.put_all(keyed)),
        };
        written.inspect_err(|_| self.totals.lock().mark_unsaved(&changes))
    }

    /// Forgets the periods that ended before `readings`.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let table = self.table.lock();
        let over = self.totals.lock().prune(readings);
        over.iter().try_for_each(|counter| table.remove(key(counter)?))
    }
}

fn key(counter: &Counter) -> Result<Vec<u8>, StoreError> {
    Ok(serde_json::to_vec(counter)?)
}
