//! Keeps what each principal holds of one resource, and decides who gets more and who is shed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::consumer::{ANONYMOUS, Consumer};

/// Says which of a principal's reservations is shed first.
#[derive(Clone, Copy)]
pub enum ShedOrder {
    /// This suits work, since the newest has got least far.
    Newest,
    /// This suits what is often left behind, such as sessions.
    Oldest,
}

/// The figures by which one request for room is judged.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub limit: usize,
    /// The part of the limit that the heaviest holder may not take.
    pub headroom: usize,
    /// The amount that every principal may hold, however full the pool is.
    pub guaranteed: usize,
    pub order: ShedOrder,
}

struct Entry {
    amount: usize,
    consumer: Consumer,
}

/// The reservations of one principal, by their numbers, which rise with time.
#[derive(Default)]
struct Account {
    live: BTreeMap<u64, Entry>,
    /// The amounts of the reservations that have been shed, and have yet to be dropped.
    shed: BTreeMap<u64, usize>,
    live_total: usize,
    total: usize,
}

/// The reservations of one pool.
#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<Arc<str>, Account>,
    /// The sum of all reservations.
    pub used: usize,
    /// The part of `used` that has been shed, and is about to be given back.
    pending: usize,
    /// The number of reservations that have ever been shed.
    pub shed_count: u64,
    last_number: u64,
}

impl Ledger {
    /// Returns the number for a new reservation.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Sets the amount of a reservation. With 0, it is forgotten.
    pub fn set(&mut self, consumer: &Consumer, number: u64, amount: usize) {
        let principal = consumer.principal();
        let account = match self.accounts.get_mut(principal) {
            Some(account) => account,
            None => self.accounts.entry(principal.clone()).or_default(),
        };
        let before = if let Some(before) = account.shed.remove(&number) {
            account.shed.extend((amount > 0).then_some((number, amount)));
            self.pending = self.pending - before + amount;
            before
        } else {
            let before = match amount {
                0 => account.live.remove(&number),
                _ => account.live.insert(number, Entry { amount, consumer: consumer.clone() }),
            };
            let before = before.map_or(0, |entry| entry.amount);
            account.live_total = account.live_total - before + amount;
            before
        };
        account.total = account.total - before + amount;
        self.used = self.used - before + amount;
        if account.total == 0 {
            self.accounts.remove(principal);
        }
    }

    /// Returns the consumers that must be shed if a reservation that holds `own` is to grow by `extra`,
    /// or None if it may not. Nobody is shed for a request that is refused.
    ///
    /// A reservation is judged by what the *others* hold, so a message above the limit fits once it is
    /// alone. The largest may always grow, so messages that have arrived in part never all wait.
    pub fn make_room(
        &mut self,
        principal: &str,
        [own, extra]: [usize; 2],
        bounds: Bounds,
    ) -> Option<Vec<Consumer>> {
        if self.used - own < bounds.limit - bounds.headroom {
            return Some(Vec::new());
        }
        let mut victims = Vec::new();
        if self.shed_until_it_fits(principal, [own, extra], bounds, &mut victims) {
            return Some(victims.into_iter().map(|(_, entry)| entry.consumer).collect());
        }
        victims.into_iter().for_each(|(number, entry)| self.restore(number, entry));
        let is_guaranteed = self.held_by(principal) + extra <= bounds.guaranteed;
        (is_guaranteed || (own > 0 && self.is_largest(own))).then(Vec::new)
    }

    fn shed_until_it_fits(
        &mut self,
        principal: &str,
        [own, extra]: [usize; 2],
        bounds: Bounds,
        victims: &mut Vec<(u64, Entry)>,
    ) -> bool {
        let (held, has_key) = (self.held_by(principal), principal != ANONYMOUS);
        let anonymous =
            |ledger: &Self| ledger.accounts.get(ANONYMOUS).map_or(0, |it| it.live_total);
        // Whoever has a key is judged as if those with none held nothing.
        let has_share =
            has_key && (self.used - own - anonymous(self)) < bounds.limit - bounds.headroom;
        loop {
            let others = self.accounts.iter().filter(|(id, _)| ***id != *principal);
            let heavier =
                others.max_by_key(|(_, account)| account.live_total).filter(|(_, account)| {
                    // A newcomer is let in even with the largest message, unless that costs another their only one.
                    account.live_total > held + extra || (held == own && account.live.len() > 1)
                });
            let is_entitled = has_share || heavier.is_some() || held == own || !victims.is_empty();
            // The heaviest may be one message past its bound, which does not use up the headroom.
            let has_headroom = heavier
                .is_some_and(|(_, it)| self.live() - it.live_total + extra <= bounds.headroom);
            if is_entitled && (self.live().saturating_sub(own) < bounds.limit || has_headroom) {
                return true;
            }
            let victim = match heavier {
                _ if !has_key || !is_entitled => return false,
                _ if anonymous(self) > 0 => ANONYMOUS.into(),
                Some((heaviest, _)) => heaviest.clone(),
                None => return false,
            };
            victims.extend(self.mark_shed(&victim, bounds.order));
        }
    }

    /// Marks one of a principal's reservations as shed, and returns its consumer.
    pub fn shed_one(&mut self, principal: &str, order: ShedOrder) -> Option<Consumer> {
        self.mark_shed(principal, order).map(|(_, entry)| entry.consumer)
    }

    /// Marks one reservation of whoever holds most as shed, and returns its consumer.
    pub fn shed_heaviest(&mut self, order: ShedOrder) -> Option<Consumer> {
        let heaviest =
            self.accounts.iter().max_by_key(|(_, account)| account.live_total)?.0.clone();
        self.shed_one(&heaviest, order)
    }

    fn mark_shed(&mut self, principal: &str, order: ShedOrder) -> Option<(u64, Entry)> {
        let account = self.accounts.get_mut(principal)?;
        let (number, entry) = match order {
            ShedOrder::Newest => account.live.pop_last()?,
            ShedOrder::Oldest => account.live.pop_first()?,
        };
        account.shed.insert(number, entry.amount);
        account.live_total -= entry.amount;
        self.pending += entry.amount;
        self.shed_count += 1;
        Some((number, entry))
    }

    /// Undoes [`Self::mark_shed`].
    fn restore(&mut self, number: u64, entry: Entry) {
        let Some(account) = self.accounts.get_mut(entry.consumer.principal()) else { return };
        account.shed.remove(&number);
        account.live_total += entry.amount;
        self.pending -= entry.amount;
        self.shed_count -= 1;
        account.live.insert(number, entry);
    }

    /// Returns the sum of the reservations that have not been shed.
    pub fn live(&self) -> usize {
        self.used - self.pending
    }

    /// Returns the number of reservations that were made before this one.
    pub fn count_before(&self, number: u64) -> usize {
        let earlier =
            |it: &Account| it.live.range(..number).count() + it.shed.range(..number).count();
        self.accounts.values().map(earlier).sum()
    }

    /// Returns what each principal holds.
    pub fn holders(&self) -> impl Iterator<Item = (&Arc<str>, usize)> {
        self.accounts.iter().map(|(principal, account)| (principal, account.total))
    }

    fn is_largest(&self, amount: usize) -> bool {
        self.accounts.values().flat_map(|it| it.live.values()).all(|entry| entry.amount <= amount)
    }

    fn held_by(&self, principal: &str) -> usize {
        self.accounts.get(principal).map_or(0, |account| account.total)
    }
}
