//! Counts requests, tokens and cost, for limits and for usage reports. The counts are on one node's
//! [`disk`], or are [`shared`] through Redis.

mod account;
mod backlog;
mod charge;
mod disk;
mod history;
mod known;
mod ledger;
mod migration;
mod models;
mod packed;
mod saved;
mod scan;
mod script;
mod shared;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::account::{Account, DAYS_KEPT, Meter, UsagePart, UsageRow};
pub use self::charge::{Charge, ToolLimit};
use self::disk::Disk;
use self::ledger::{Counter, one_request};
pub(crate) use self::migration::migrate;
pub(crate) use self::saved::SavedCounters;
pub use self::shared::OnOutage;
use self::shared::Shared;
use crate::{
    ClockReadings, Day, Exceeded, Limit, Outage, Redis, Refusal, Store, StoreError, Usage, Window,
};

/// The gateway's counters. Each `now` is this node's time. With Redis, windows follow that server's
/// clock instead.
pub struct Counters(CounterStore);

enum CounterStore {
    Disk(Arc<Disk>),
    Shared(Box<Shared>),
}

impl Counters {
    /// Opens the counters of a single node. The owner must call [`Self::save`] often.
    pub fn open(store: &Store, now: u64) -> Result<Self, StoreError> {
        Ok(Self(CounterStore::Disk(Arc::new(Disk::open(store, now)?))))
    }

    /// Opens counters that are shared through Redis. The owner must call both [`Self::save`] and
    /// [`Self::send`] often. No other run of any node may have the name `node`.
    pub fn shared(
        store: &Store,
        redis: Redis,
        node: &str,
        on_outage: OnOutage,
    ) -> Result<Self, StoreError> {
        Ok(Self(CounterStore::Shared(Box::new(Shared::open(store, redis, node, on_outage)?))))
    }

    /// Counts one request, unless one of the limits is spent. With no limits it never waits.
    pub async fn charge(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Refusal> {
        self.apply(Charge::request(account, limits), now).await
    }

    /// Counts all of the charge, or none of it if one of its limits is spent.
    pub async fn apply(&self, charge: Charge<'_>, now: u64) -> Result<(), Refusal> {
        match &self.0 {
            CounterStore::Disk(disk) => disk.charge(charge, now).map_err(Refusal::Limit),
            CounterStore::Shared(shared) if charge.is_unlimited() => {
                shared.add(charge.counts(), now);
                Ok(())
            }
            CounterStore::Shared(shared) => Box::pin(shared.check_and_count(charge, now)).await,
        }
    }

    /// Fails if one of the limits is spent. It counts nothing.
    pub async fn check(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Refusal> {
        match &self.0 {
            CounterStore::Shared(shared) if !limits.is_empty() => {
                Box::pin(shared.check_and_count(Charge::check_only(account, limits), now)).await
            }
            _ => self.check_local(account, limits, now).map_err(Refusal::Limit),
        }
    }

    /// Checks the limits by what this node knows, so it may pass what a charge would refuse.
    pub fn check_local(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Exceeded> {
        match &self.0 {
            CounterStore::Disk(disk) => {
                Charge::check_only(account, limits).check(now, |meter| disk.used(meter, now))
            }
            CounterStore::Shared(shared) => {
                shared.check_local(Charge::check_only(account, limits), now)
            }
        }
    }

    fn add(&self, counts: impl IntoIterator<Item = (Counter, Usage)>, now: u64) {
        match &self.0 {
            CounterStore::Disk(disk) => disk.add(counts, now),
            CounterStore::Shared(shared) => shared.add(counts, now),
        }
    }

    /// Counts a request that was sent on to a server.
    pub fn note_sent(&self, account: &Account, server: Arc<str>, now: u64) {
        self.add(
            [(Counter::Usage(account.clone(), UsagePart::Server(server)), one_request())],
            now,
        );
    }

    /// Counts what a model call used. Its request has been charged already. A principal who has
    /// used too many models today has the rest reported together as `(other)`.
    pub fn spend(&self, account: &Account, model: Arc<str>, used: Usage, now: u64) {
        let totals =
            ledger::totals(account, [Window::Day, Window::Month], Usage { requests: 0, ..used });
        let (models, time) = match &self.0 {
            CounterStore::Disk(disk) => (&disk.models, now),
            CounterStore::Shared(shared) => (&shared.models, shared.correct(now)),
        };
        let model = models.name_for(&account.principal, model, &used, time);
        let row = Counter::Usage(account.clone(), UsagePart::Model(model));
        self.add(totals.chain([(row, Usage { requests: 1, ..used })]), now);
    }

    /// Returns what each meter shows in the window that `now` is in. Months count no requests, and
    /// minutes count nothing else. With Redis, this is also what an outage would start from.
    pub async fn used(&self, meters: &[Meter], now: u64) -> Result<Vec<Usage>, Outage> {
        let meters: Vec<Counter> = meters.iter().cloned().map(Counter::from).collect();
        match &self.0 {
            CounterStore::Disk(disk) => {
                Ok(meters.iter().map(|meter| disk.used(meter, now)).collect())
            }
            CounterStore::Shared(shared) => shared.used(&meters).await,
        }
    }

    /// Visits the rows of usage for `days`, less what nodes have yet to send to Redis, and the days
    /// that are in the future or due to be deleted. It holds one day in memory at a time. A single
    /// node has today's rows in memory, so those can be read when its disk fails.
    pub async fn visit_usage(
        &self,
        days: RangeInclusive<Day>,
        now: u64,
        mut visit: impl FnMut(UsageRow),
    ) -> Result<(), StoreError> {
        let today = match &self.0 {
            CounterStore::Disk(_) => Day::of(now).0,
            CounterStore::Shared(shared) => Day::of(shared.correct(now)).0,
        };
        let first = days.start().0.max((today + 1).saturating_sub(DAYS_KEPT));
        for day in (first..=days.end().0.min(today)).map(Day) {
            let rows = match &self.0 {
                CounterStore::Disk(disk) => {
                    let disk = disk.clone();
                    let read = tokio::task::spawn_blocking(move || disk.usage(day, now)).await;
                    read.map_err(std::io::Error::other)??
                }
                CounterStore::Shared(shared) => shared.usage(day, now).await?,
            };
            rows.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Returns the rows that [`Self::visit_usage`] visits.
    pub async fn usage(
        &self,
        days: RangeInclusive<Day>,
        now: u64,
    ) -> Result<Vec<UsageRow>, StoreError> {
        let mut rows = Vec::new();
        self.visit_usage(days, now, |row| rows.push(row)).await.map(|()| rows)
    }

    /// Forgets the usage from before [`DAYS_KEPT`], and the counters of periods that are over.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        match &self.0 {
            CounterStore::Disk(disk) => disk.prune(readings),
            CounterStore::Shared(shared) => shared.prune(readings),
        }
    }

    /// Brings the counts in line with a new day, or a clock that was set, and packs the days that
    /// are over. The owner calls it often.
    pub fn follow_clock(&self, now: u64) -> Result<(), StoreError> {
        if let CounterStore::Disk(disk) = &self.0 { disk.follow_clock(now) } else { Ok(()) }
    }

    /// Writes to the disk what has changed, or what Redis has failed to take. After a failure, the
    /// next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        match &self.0 {
            CounterStore::Disk(disk) => disk.save(),
            CounterStore::Shared(shared) => shared.save(),
        }
    }

    /// Adds what this node has counted to Redis. After a failure, the next call sends it again, and
    /// nothing counts twice.
    pub async fn send(&self) -> Result<(), Outage> {
        if let CounterStore::Shared(shared) = &self.0 { shared.send().await } else { Ok(()) }
    }
}
