//! The totals that a node has seen in Redis, which it can put back after Redis has lost them.
//!
//! A total only ever rises within its period. So any node may raise Redis's figure to the one
//! that it knows, in any order and any number of times, and nothing is counted twice.

use parking_lot::Mutex;

use super::history::{Entry, History};
use super::ledger::{Counter, Record};
use super::script::{self, RESTORE};
use super::shared::MAX_PER_SCRIPT;
use crate::{ClockReadings, Outage, Redis, Store, StoreError, Table};

/// They are kept in the data directory too, since a node may go down together with Redis.
pub struct KnownTotals {
    pub totals: Mutex<History>,
    /// It is locked while writing, so that an older total never lands on a newer.
    shelf: Mutex<Table>,
}

impl KnownTotals {
    /// Reads what earlier runs have seen under the prefix of `redis`.
    pub fn open(store: &Store, redis: &Redis) -> Result<Self, StoreError> {
        let shelf = store.shelf(&format!("known counts:{}", redis.prefix()));
        let entries = shelf.scan::<Entry>(&[]).map(|entry| Ok(entry?.1));
        let totals = entries.collect::<Result<History, StoreError>>()?;
        Ok(Self { totals: totals.into(), shelf: shelf.into() })
    }

    /// Raises Redis's totals to those known here, and returns whether any was lower. Meters are
    /// restored for the period of `now`, and usage for that day or, with `all_days`, for each.
    pub async fn restore(&self, redis: &Redis, now: u64, all_days: bool) -> Result<bool, Outage> {
        let is_wanted = |Record { counter, period, tally }: &Record| {
            *tally != Default::default()
                && (*period == counter.period(now) || (all_days && !counter.is_meter()))
        };
        let records: Vec<Record> = self.totals.lock().records().filter(is_wanted).collect();
        let mut raised = 0;
        for some in records.chunks(MAX_PER_SCRIPT) {
            let mut script = RESTORE.prepare_invoke();
            some.iter().for_each(|record| script::push_count(&mut script, redis, record));
            raised += redis.invoke::<usize>(&script).await?;
        }
        Ok(raised > 0)
    }

    /// Writes what has changed. After a failure, the next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        let shelf = self.shelf.lock();
        let changes = self.totals.lock().take_changes();
        let keyed = changes.iter().map(|entry| Ok((key(&entry.counter)?, entry)));
        let written = match keyed.collect::<Result<Vec<_>, StoreError>>() {
            Ok(keyed) if keyed.is_empty() => Ok(()),
            keyed => keyed.and_then(|keyed| shelf.put_all(keyed)),
        };
        written.inspect_err(|_| self.totals.lock().mark_unsaved(&changes))
    }

    /// Forgets the periods that ended before `readings`.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let shelf = self.shelf.lock();
        let over = self.totals.lock().prune(readings);
        over.iter().try_for_each(|counter| shelf.remove(key(counter)?))
    }
}

fn key(counter: &Counter) -> Result<Vec<u8>, StoreError> {
    Ok(serde_json::to_vec(counter)?)
}
