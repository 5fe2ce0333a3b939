//! Requests, tokens and cost, for limits and for usage reports: on one node's [`disk`], or [`shared`]
//! through Redis.

mod backlog;
mod bill;
mod disk;
mod history;
mod known;
mod ledger;
mod migration;
mod script;
mod shared;

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::bill::{Charge, ToolLimit};
use self::disk::Disk;
use self::ledger::Counter;
pub(crate) use self::migration::migrate;
use self::shared::Shared;
use crate::{
    ClockReadings, Day, Exceeded, Limit, Outage, Owner, Redis, Refusal, Store, StoreError, Usage,
    Window,
};

/// How many days of usage are kept, today included.
pub const DAYS_KEPT: u64 = 400;

/// Who is charged.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub principal: Arc<str>,
    pub group: Option<Arc<str>>,
}

/// What a limit is held against.
pub type Meter = (Owner, Arc<str>, Window);

impl Account {
    pub fn meter(&self, owner: Owner, window: Window) -> Option<Meter> {
        let name = if owner == Owner::User { Some(&self.principal) } else { self.group.as_ref() };
        Some((owner, name?.clone(), window))
    }

    /// Meters run without a limit too, so that one added at noon knows about the morning.
    fn meters(&self, windows: [Window; 2]) -> impl Iterator<Item = Counter> {
        let both = |window| [Owner::User, Owner::Group].map(|owner| self.meter(owner, window));
        windows.into_iter().flat_map(both).flatten().map(Counter::from)
    }
}

/// Which part of an account's use a row is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    All,
    Server(Arc<str>),
    Model(Arc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    pub day: Day,
    pub account: Account,
    pub part: Part,
    pub tally: Usage,
}

/// What becomes of a request with a limit while Redis is unavailable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnOutage {
    Refuse,
    Local,
}

const REQUEST_WINDOWS: [Window; 2] = [Window::Minute, Window::Day];

fn one_request() -> Usage {
    Usage { requests: 1, ..Usage::default() }
}

/// Each `now` is this node's time. With Redis, windows follow that server's clock instead.
pub struct Counters(Side);

enum Side {
    Disk(Arc<Disk>),
    Shared(Box<Shared>),
}

impl Counters {
    /// The owner calls [`Self::save`] often.
    pub fn open(store: &Store, now: u64) -> Result<Self, StoreError> {
        Ok(Self(Side::Disk(Arc::new(Disk::open(store, now)?))))
    }

    /// The owner calls [`Self::send`] often too. No other run of any node may have the name `node`.
    pub fn shared(
        store: &Store,
        redis: Redis,
        node: &str,
        on_outage: OnOutage,
    ) -> Result<Self, StoreError> {
        Ok(Self(Side::Shared(Box::new(Shared::open(store, redis, node, on_outage)?))))
    }

    /// Counts one request, unless one of the limits is spent. With no limits it never waits.
    pub async fn charge(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Refusal> {
        self.settle(Charge::request(account, limits), now).await
    }

    /// Counts all of the bill, or none of it if one of its limits is spent.
    pub async fn settle(&self, bill: Charge<'_>, now: u64) -> Result<(), Refusal> {
        match &self.0 {
            Side::Disk(disk) => disk.charge(bill, now).map_err(Refusal::Limit),
            Side::Shared(shared) if bill.is_unlimited() => {
                shared.add(bill.counts(), now);
                Ok(())
            }
            Side::Shared(shared) => Box::pin(shared.judge(bill, now)).await,
        }
    }

    /// Counts nothing.
    pub async fn check(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Refusal> {
        match &self.0 {
            Side::Shared(shared) if !limits.is_empty() => {
                Box::pin(shared.judge(Charge::nothing(account, limits), now)).await
            }
            _ => self.check_local(account, limits, now).map_err(Refusal::Limit),
        }
    }

    /// Checks by what this node knows, so it may pass what a charge would refuse.
    pub fn check_local(
        &self,
        account: &Account,
        limits: &[Limit],
        now: u64,
    ) -> Result<(), Exceeded> {
        match &self.0 {
            Side::Disk(disk) => {
                Charge::nothing(account, limits).check(now, |meter| disk.used(meter, now))
            }
            Side::Shared(shared) => shared.check_local(Charge::nothing(account, limits), now),
        }
    }

    fn add(&self, counts: impl IntoIterator<Item = (Counter, Usage)>, now: u64) {
        match &self.0 {
            Side::Disk(disk) => disk.add(counts, now),
            Side::Shared(shared) => shared.add(counts, now),
        }
    }

    /// Counts a request that was sent on to a server.
    pub fn note_sent(&self, account: &Account, server: Arc<str>, now: u64) {
        self.add([(Counter::Usage(account.clone(), Part::Server(server)), one_request())], now);
    }

    /// Counts what a model call used. Its request has been charged already.
    pub fn spend(&self, account: &Account, model: Arc<str>, used: Usage, now: u64) {
        let totals =
            ledger::totals(account, [Window::Day, Window::Month], Usage { requests: 0, ..used });
        let row = Counter::Usage(account.clone(), Part::Model(model));
        self.add(totals.chain([(row, Usage { requests: 1, ..used })]), now);
    }

    /// What each meter shows in the window that `now` is in. Months count no requests, and minutes
    /// nothing else. With Redis, this is also what an outage would start from.
    pub async fn used(&self, meters: &[Meter], now: u64) -> Result<Vec<Usage>, Outage> {
        let meters: Vec<Counter> = meters.iter().cloned().map(Counter::from).collect();
        match &self.0 {
            Side::Disk(disk) => Ok(meters.iter().map(|meter| disk.used(meter, now)).collect()),
            Side::Shared(shared) => shared.used(&meters).await,
        }
    }

    /// Lacks what nodes have yet to send. One node has today's in memory, so that works when its disk does not.
    pub async fn usage(
        &self,
        days: RangeInclusive<Day>,
        now: u64,
    ) -> Result<Vec<UsageRow>, StoreError> {
        match &self.0 {
            Side::Disk(disk) if *days.start() == Day::of(now) => Ok(disk.usage_today(now)),
            Side::Disk(disk) => {
                let disk = disk.clone();
                let read = tokio::task::spawn_blocking(move || disk.usage(days, now)).await;
                read.map_err(std::io::Error::other)?
            }
            Side::Shared(shared) => shared.usage(days, now).await,
        }
    }

    /// Forgets the usage from before [`DAYS_KEPT`], and the counters of periods that are over.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        match &self.0 {
            Side::Disk(disk) => disk.prune(readings),
            Side::Shared(shared) => shared.prune(readings),
        }
    }

    /// Brings the counts in line with a new day, or a clock that was set. The owner calls it often.
    pub fn follow_clock(&self, now: u64) -> Result<(), StoreError> {
        if let Side::Disk(disk) = &self.0 { disk.follow_clock(now) } else { Ok(()) }
    }

    /// Writes to the disk what has changed, or what Redis has failed to take. After a failure, the
    /// next call writes it again.
    pub fn save(&self) -> Result<(), StoreError> {
        match &self.0 {
            Side::Disk(disk) => disk.save(),
            Side::Shared(shared) => shared.save(),
        }
    }

    /// Adds what this node has counted to Redis. After a failure, the next call sends it again, and
    /// nothing counts twice.
    pub async fn send(&self) -> Result<(), Outage> {
        if let Side::Shared(shared) = &self.0 { shared.send().await } else { Ok(()) }
    }
}
