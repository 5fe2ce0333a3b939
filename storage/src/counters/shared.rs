//! The counters of a cluster. A request with a limit is judged and counted by one script. All else is
//! counted in memory, and added to Redis in numbered batches.

use std::ops::RangeInclusive;

use parking_lot::Mutex;

use super::backlog::{Backlog, Backlogs};
use super::bill::{Bill, Term, longest};
use super::ledger::{Counter, Ledger, Record};
use super::script::{self, BATCH, JUDGE};
use super::{DAYS_KEPT, OnOutage, Part, Usage, one_request};
use crate::{Day, Exceeded, Outage, Redis, Refusal, Store, StoreError, Tally};

/// Redis does nothing else while a script runs.
pub const MOST_PER_SCRIPT: usize = 250;

pub struct Shared {
    redis: Redis,
    node: String,
    on_outage: OnOutage,
    books: Mutex<Books>,
    backlogs: Backlogs,
    /// Those of earlier runs. It is held while sending.
    inherited: tokio::sync::Mutex<Vec<(String, Backlog)>>,
}

#[derive(Default)]
struct Books {
    /// The meters as Redis last showed them.
    known: Ledger,
    unsent: Ledger,
    /// Redis may have the first batch of these already, so they stay as they are.
    sending: Vec<Record>,
    /// The number of the last batch that Redis has confirmed.
    confirmed: u64,
    /// The last attempt to send has failed.
    is_stuck: bool,
}

impl Books {
    fn backlog(&self) -> Option<Backlog> {
        let unsent = self.is_stuck.then(|| self.unsent.records())?;
        let batches = self.sending.chunks(MOST_PER_SCRIPT).chain(unsent.chunks(MOST_PER_SCRIPT));
        let batches: Vec<_> = batches.map(<[_]>::to_vec).collect();
        (!batches.is_empty()).then_some(Backlog { confirmed: self.confirmed, batches })
    }

    fn used(&self, meter: &Counter, now: u64) -> Tally {
        let mut used = self.known.used(meter, now);
        used += &self.unsent.used(meter, now);
        used
    }

    fn learn(&mut self, meter: &Counter, tally: &str, now: u64) {
        self.known.set(meter, script::decode(tally), now);
    }
}

/// What Redis made of a request.
struct Verdict {
    now: u64,
    tallies: Vec<Tally>,
    /// Places in the list of limits.
    spent: Vec<usize>,
}

impl Shared {
    pub fn open(
        store: &Store,
        redis: Redis,
        node: &str,
        on_outage: OnOutage,
    ) -> Result<Self, StoreError> {
        let backlogs = Backlogs::open(store);
        let (books, inherited) = (Mutex::default(), backlogs.all()?.into());
        Ok(Self { redis, node: node.into(), on_outage, books, backlogs, inherited })
    }

    pub fn add(&self, counts: impl IntoIterator<Item = (Counter, Tally)>, now: u64) {
        self.books.lock().unsent.add_all(counts, self.redis.clock().correct(now));
    }

    pub fn glance(&self, bill: Bill, now: u64) -> Result<(), Exceeded> {
        let now = self.redis.clock().correct(now);
        bill.check(now, |meter| self.books.lock().used(meter, now))
    }

    pub async fn judge(&self, bill: Bill<'_>, now: u64) -> Result<(), Refusal> {
        let mut meters: Vec<Counter> = bill.meters().collect();
        let counted = meters.len();
        let mut terms = Vec::new();
        for Term { meter, limit, .. } in bill.terms() {
            let unsent = self.books.lock().unsent.used(&meter, self.redis.clock().correct(now));
            let place = meters.iter().position(|it| *it == meter).unwrap_or_else(|| {
                meters.push(meter);
                meters.len() - 1
            });
            let most = limit.most.saturating_sub(limit.unit.of(&unsent));
            terms.push((place + 1, format!("{:?}", limit.unit), most.to_string()));
        }
        match self.ask(&meters, counted, &terms).await {
            Ok(Verdict { now: then, spent, .. }) => {
                let spent = spent.iter().filter_map(|place| bill.terms().nth(*place));
                longest(spent, then).map_err(Refusal::Limit)?;
                let row = (Counter::Usage(bill.account.clone(), Part::All), one_request());
                self.add(bill.is_request.then_some(row), now);
                Ok(())
            }
            Err(_) if self.on_outage == OnOutage::Local => {
                self.judge_here(bill, now).map_err(Refusal::Limit)
            }
            Err(outage) => Err(outage.into()),
        }
    }

    fn judge_here(&self, bill: Bill, now: u64) -> Result<(), Exceeded> {
        let (now, mut books) = (self.redis.clock().correct(now), self.books.lock());
        bill.check(now, |meter| {
            let mut used = books.used(meter, now);
            let is_current = |it: &&Record| it.counter == *meter && it.period >= meter.period(now);
            books.sending.iter().filter(is_current).for_each(|record| used += &record.tally);
            used
        })?;
        books.unsent.add_all(bill.counts(), now);
        Ok(())
    }

    async fn ask(
        &self,
        meters: &[Counter],
        counted: usize,
        terms: &[(usize, String, String)],
    ) -> Result<Verdict, Outage> {
        let mut script = JUDGE.prepare_invoke();
        script.arg(if counted > 0 { self.redis.clock().deadline() } else { u64::MAX }).arg(counted);
        for meter in meters {
            let (key, window) = script::locate(&self.redis, meter, 0);
            script.key(key).arg(window);
        }
        let (millis, tallies, spent): (u64, Vec<String>, _) =
            self.redis.invoke(script.arg(terms)).await?;
        if tallies.len() != meters.len() {
            return Err(Outage("the request reached it too late".into()));
        }
        let (now, mut books) = (millis / 1000, self.books.lock());
        meters.iter().zip(&tallies).for_each(|(meter, tally)| books.learn(meter, tally, now));
        Ok(Verdict { now, tallies: tallies.iter().map(|it| script::decode(it)).collect(), spent })
    }

    pub async fn used(&self, meters: &[Counter]) -> Result<Vec<Tally>, Outage> {
        let mut tallies = Vec::new();
        for some in meters.chunks(MOST_PER_SCRIPT) {
            tallies.extend(self.ask(some, 0, &[]).await?.tallies);
        }
        Ok(tallies)
    }

    pub async fn usage(
        &self,
        days: RangeInclusive<Day>,
        now: u64,
    ) -> Result<Vec<Usage>, StoreError> {
        let today = Day::of(self.redis.clock().correct(now)).0;
        let (first, last) = (days.start().0.max(today + 1 - DAYS_KEPT), days.end().0.min(today));
        let mut rows = Vec::new();
        for period in first..=last {
            let key = script::usage_key(&self.redis, Day(period));
            let day: Vec<(String, String)> =
                self.redis.query(redis::cmd("HGETALL").arg(key)).await?;
            for (counter, tally) in day {
                let (counter, tally) = (serde_json::from_str(&counter)?, script::decode(&tally));
                rows.extend(Record { counter, period, tally }.usage());
            }
        }
        Ok(rows)
    }

    pub async fn send(&self) -> Result<(), Outage> {
        let mut inherited = self.inherited.lock().await;
        let sent = self.send_all(&mut inherited).await;
        self.books.lock().is_stuck = sent.is_err();
        sent
    }

    async fn send_all(&self, inherited: &mut Vec<(String, Backlog)>) -> Result<(), Outage> {
        while let Some((node, Backlog { confirmed, batches })) = inherited.last() {
            for (number, batch) in (confirmed + 1..).zip(batches) {
                self.send_batch(node, number, batch).await?;
            }
            // If it stays on the disk, the next run sends it in vain.
            let _ = self.backlogs.remove(node);
            inherited.pop();
        }
        self.send_own().await?;
        let was_stuck = {
            let books = &mut *self.books.lock();
            books.sending = books.unsent.drain();
            books.is_stuck
        };
        if was_stuck {
            // The batches on disk must be those that Redis gets. The next save reports a failure.
            let _ = self.save();
        }
        self.send_own().await
    }

    async fn send_own(&self) -> Result<(), Outage> {
        loop {
            let (number, batch): (_, Vec<Record>) = {
                let books = self.books.lock();
                (books.confirmed + 1, books.sending.iter().take(MOST_PER_SCRIPT).cloned().collect())
            };
            if batch.is_empty() {
                return Ok(());
            }
            self.send_batch(&self.node, number, &batch).await?;
            let mut books = self.books.lock();
            books.confirmed = number;
            books.sending.drain(..batch.len());
        }
    }

    async fn send_batch(&self, node: &str, number: u64, batch: &[Record]) -> Result<(), Outage> {
        let mut script = BATCH.key(self.redis.key(&format!("batch:{node}")));
        script.arg(number);
        batch.iter().for_each(|record| script::push_count(&mut script, &self.redis, record));
        let (millis, tallies): (u64, Vec<String>) = self.redis.invoke(&script).await?;
        let mut books = self.books.lock();
        for (record, tally) in batch.iter().zip(tallies).filter(|(_, it)| !it.is_empty()) {
            books.learn(&record.counter, &tally, millis / 1000);
        }
        Ok(())
    }

    /// Writes nothing while Redis takes the counts.
    pub fn save(&self) -> Result<(), StoreError> {
        self.backlogs.set_own(&self.node, || self.books.lock().backlog())
    }

    pub fn prune(&self, now: u64) {
        self.books.lock().known.cells.retain(|meter, cell| cell.period >= meter.period(now));
    }

    pub fn forget_known(&self) {
        self.books.lock().known = Ledger::default();
    }
}
