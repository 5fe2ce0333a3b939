//! Shares one limited resource among principals, so that none can keep the others from it.
//!
//! Everything that is held is a [`Reservation`] of some principal's [`Consumer`]. One principal alone
//! may take all but a little headroom. Past that, whoever holds most is refused, and the others take
//! the headroom. Once that is gone too, the heaviest holder's consumers are shed to make room.

mod consumer;
mod ledger;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub use self::consumer::{ABANDONED, ANONYMOUS, Consumer};
pub use self::ledger::ShedOrder;
use self::ledger::{Bounds, Ledger};

/// A message up to this size is not counted: its connection may buffer as much anyway.
pub const UNCOUNTED_BYTES: usize = 32 << 10;
/// The heaviest holder must leave one part in this many to the others.
const HEADROOM_DIVISOR: usize = 32;
/// For this long after it has shed something, even a small pool keeps one unit of headroom. A steady
/// light user then costs the heavy one a single call, and not one for each of their own.
const CONTENTION_MEMORY: Duration = Duration::from_secs(60);

/// A refusal, which says what there is too much of.
pub type Overloaded = &'static str;

/// One limited resource. A clone is another handle to the same pool.
#[derive(Clone)]
pub struct FairPool(Arc<Inner>);

struct Inner {
    cause: Overloaded,
    guaranteed: usize,
    order: ShedOrder,
    limit: AtomicUsize,
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    last_shed: Option<Instant>,
    /// True if a task may be waiting for `freed`.
    has_waiters: bool,
}

/// The use of a pool at one moment.
pub struct PoolUsage {
    pub used: usize,
    pub limit: usize,
    /// The number of reservations that have been shed since the start.
    pub shed: u64,
    /// The principals who hold most, with what they hold, the heaviest first.
    pub heaviest: Vec<(Arc<str>, usize)>,
}

impl FairPool {
    /// Makes a pool of things that are counted one by one. Everybody may hold one, even past the limit.
    pub fn of_units(cause: Overloaded, limit: usize, order: ShedOrder) -> Self {
        Self::new(cause, limit, 1, order)
    }

    /// Makes a pool of bytes that are kept only in case they are needed again. It is for [`Self::trim`].
    pub fn of_spare_bytes(cause: Overloaded, limit: usize) -> Self {
        Self::new(cause, limit, 0, ShedOrder::Oldest)
    }

    /// Makes a pool of bytes. Everybody may hold 256 KiB, even past the limit.
    pub fn of_bytes(cause: Overloaded, limit: usize) -> Self {
        Self::new(cause, limit, 256 << 10, ShedOrder::Newest)
    }

    fn new(cause: Overloaded, limit: usize, guaranteed: usize, order: ShedOrder) -> Self {
        let (limit, state, freed) = (limit.into(), Mutex::default(), Notify::new());
        Self(Arc::new(Inner { cause, guaranteed, order, limit, state, freed }))
    }

    /// Returns the limit in force.
    pub fn limit(&self) -> usize {
        self.0.limit.load(Ordering::Relaxed)
    }

    /// Changes the limit. A lower one sheds nothing until somebody needs the room.
    pub fn set_limit(&self, limit: usize) {
        if self.limit() != limit {
            self.0.limit.store(limit, Ordering::Relaxed);
            self.0.freed.notify_waiters();
        }
    }

    /// Returns true if more than the limit is held, beside what has been shed.
    pub fn is_over_limit(&self) -> bool {
        self.0.state.lock().ledger.live() > self.limit()
    }

    /// Returns the sum of all reservations.
    pub fn used(&self) -> usize {
        self.0.state.lock().ledger.used
    }

    /// Makes an empty reservation, which costs nothing until it grows.
    pub fn reserve(&self, consumer: &Consumer) -> Reservation {
        let (pool, consumer) = (self.clone(), consumer.clone());
        Reservation { pool, consumer, number: 0.into(), amount: 0.into() }
    }

    /// Reserves one unit, unless the pool is full and nobody holds more than this consumer's principal.
    pub fn acquire(&self, consumer: &Consumer) -> Result<Reservation, Overloaded> {
        let reservation = self.reserve(consumer);
        reservation.try_resize(1).map(|()| reservation)
    }

    /// Sheds from whoever holds most until the pool is within its limit. It is for a pool in which the
    /// new always displaces the old, and follows [`Reservation::resize`].
    pub fn trim(&self) {
        let (mut state, mut victims) = (self.0.state.lock(), Vec::new());
        while state.ledger.live() > self.limit() {
            victims.extend(state.ledger.shed_heaviest(self.0.order));
        }
        self.shed(state, victims, self.0.cause);
    }

    /// Checks that the principal may take `extra` more, and sheds others if need be. It reserves nothing.
    pub fn make_room(&self, principal: &str, extra: usize) -> Result<(), Overloaded> {
        let mut state = self.0.state.lock();
        let (has_room, victims) = self.judge(&mut state, principal, [0, extra]);
        self.shed(state, victims, self.0.cause);
        has_room.then_some(()).ok_or(self.0.cause)
    }

    /// Sheds all that is held by the principals who are `selected`.
    pub fn shed_principals(&self, selected: impl Fn(&str) -> bool, cause: &'static str) {
        let holders = self.usage(usize::MAX).heaviest;
        for (principal, _) in holders.into_iter().filter(|(principal, _)| selected(principal)) {
            let mut state = self.0.state.lock();
            let next = || state.ledger.shed_one(&principal, self.0.order);
            let victims = std::iter::from_fn(next).collect();
            self.shed(state, victims, cause);
        }
    }

    /// Returns the pool's use, with at most this many of its holders.
    pub fn usage(&self, holders: usize) -> PoolUsage {
        let state = self.0.state.lock();
        let (used, shed) = (state.ledger.used, state.ledger.shed_count);
        let mut heaviest: Vec<_> =
            state.ledger.holders().map(|(principal, held)| (principal.clone(), held)).collect();
        drop(state);
        heaviest.sort_unstable_by_key(|(principal, held)| (Reverse(*held), principal.clone()));
        heaviest.truncate(holders);
        PoolUsage { used, limit: self.limit(), shed, heaviest }
    }

    fn judge(&self, state: &mut State, principal: &str, size: [usize; 2]) -> (bool, Vec<Consumer>) {
        let (Inner { guaranteed, order, .. }, limit) = (&*self.0, self.limit().max(1));
        state.last_shed.take_if(|moment| moment.elapsed() > CONTENTION_MEMORY);
        let headroom = (limit / HEADROOM_DIVISOR).max(state.last_shed.is_some().into());
        let bounds = Bounds { limit, headroom, guaranteed: *guaranteed, order: *order };
        let room = state.ledger.make_room(principal, size, bounds);
        let (has_room, victims) = (room.is_some(), room.unwrap_or_default());
        if !victims.is_empty() {
            state.last_shed = Some(Instant::now());
        }
        (has_room, victims)
    }

    /// Tells the victims once the lock is free, since they drop their reservations.
    fn shed(&self, state: MutexGuard<State>, victims: Vec<Consumer>, cause: &'static str) {
        drop(state);
        victims.iter().for_each(|victim| victim.shed(cause));
    }

    /// Returns once `is_ready` has returned true. It is called again whenever something is given back.
    async fn until(&self, mut is_ready: impl FnMut() -> bool) {
        loop {
            let freed = self.0.freed.notified();
            self.0.state.lock().has_waiters = true;
            if is_ready() {
                return;
            }
            freed.await;
        }
    }
}

/// One consumer's part of a pool, which is given back on drop.
pub struct Reservation {
    pool: FairPool,
    consumer: Consumer,
    /// These two change only under the pool's lock. The number is given when the amount leaves 0.
    number: AtomicU64,
    amount: AtomicUsize,
}

impl Reservation {
    /// Returns the consumer that holds this.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Returns how much is reserved.
    pub fn amount(&self) -> usize {
        self.amount.load(Ordering::Relaxed)
    }

    /// Changes the amount. Only growth can be refused, and it may shed others.
    pub fn try_resize(&self, amount: usize) -> Result<(), Overloaded> {
        let (pool, mut state) = (&self.pool, self.pool.0.state.lock());
        let own = self.amount();
        let (has_room, victims) = match amount.saturating_sub(own) {
            0 => (true, Vec::new()),
            extra => pool.judge(&mut state, self.consumer.principal(), [own, extra]),
        };
        if has_room {
            self.record(&mut state, amount);
        }
        pool.shed(state, victims, pool.0.cause);
        has_room.then_some(()).ok_or(pool.0.cause)
    }

    /// Changes the amount whatever the limit, and sheds nothing. It is for what has been judged already,
    /// under another reservation.
    pub fn resize(&self, amount: usize) {
        if amount != self.amount() {
            self.record(&mut self.pool.0.state.lock(), amount);
        }
    }

    /// Covers a message that has arrived whole, unless there is no room for it.
    pub fn try_cover(&self, bytes: usize) -> Result<(), Overloaded> {
        if bytes > self.amount() + UNCOUNTED_BYTES { self.try_resize(bytes) } else { Ok(()) }
    }

    /// Follows the size of a message as it arrives, and waits while there is no room for it. It is
    /// safe to cancel.
    pub async fn track(&self, bytes: usize) {
        let counted = if bytes > UNCOUNTED_BYTES { bytes } else { 0 };
        let is_settled = || {
            !(counted > 0 && self.consumer.shed_if_abandoned())
                && (counted.abs_diff(self.amount()) <= UNCOUNTED_BYTES
                    || self.try_resize(counted).is_ok())
        };
        if !is_settled() {
            Box::pin(self.pool.until(is_settled)).await;
        }
    }

    /// Returns true if this unit is within the limit, and not only granted ahead of its turn.
    pub fn is_within_limit(&self) -> bool {
        let (ledger, limit) = (&self.pool.0.state.lock().ledger, self.pool.limit());
        ledger.used <= limit || ledger.count_before(self.number.load(Ordering::Relaxed)) < limit
    }

    /// Returns once this unit is within the limit, for a limit that must never be passed.
    pub async fn until_within_limit(&self) {
        self.pool.until(|| self.is_within_limit()).await;
    }

    fn record(&self, state: &mut State, amount: usize) {
        let before = self.amount.swap(amount, Ordering::Relaxed);
        if before == 0 {
            self.number.store(state.ledger.next_number(), Ordering::Relaxed);
        }
        state.ledger.set(&self.consumer, self.number.load(Ordering::Relaxed), amount);
        if amount < before && std::mem::take(&mut state.has_waiters) {
            self.pool.0.freed.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
