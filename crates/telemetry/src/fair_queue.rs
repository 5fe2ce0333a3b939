//! Provides a bounded queue that many writers share, and in which the heaviest one loses entries first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;

use foldhash::HashMap;

struct Entry<W, T> {
    writer: W,
    weight: usize,
    item: T,
}

/// What one writer has in the queue.
#[derive(Default)]
struct Share {
    weight: usize,
    /// The numbers of the writer's entries, oldest first.
    numbers: VecDeque<u64>,
}

impl Share {
    /// Returns the share's place in the order of eviction. Of two equal shares, the older is greater.
    fn rank(&self) -> Option<(usize, Reverse<u64>)> {
        Some((self.weight, Reverse(*self.numbers.front()?)))
    }
}

/// A queue of items `T` from writers `W`, in the order of their arrival. One writer alone may fill it.
pub struct FairQueue<W, T> {
    capacity: usize,
    weight: usize,
    next_number: u64,
    entries: BTreeMap<u64, Entry<W, T>>,
    shares: HashMap<W, Share>,
    ranks: BTreeSet<(usize, Reverse<u64>)>,
}

impl<W: Clone + Eq + Hash, T> FairQueue<W, T> {
    /// Makes an empty queue, in which the items' weights may add up to `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            weight: 0,
            next_number: 0,
            entries: BTreeMap::new(),
            shares: HashMap::default(),
            ranks: BTreeSet::new(),
        }
    }

    /// Adds an item, and drops the oldest ones of the heaviest writers until the rest fit. An item
    /// that is alone always fits. Returns how many were dropped.
    pub fn push(&mut self, writer: W, weight: usize, item: T) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.weight += weight;
        let share = self.shares.entry(writer.clone()).or_default();
        if let Some(rank) = share.rank() {
            self.ranks.remove(&rank);
        }
        share.weight += weight;
        share.numbers.push_back(number);
        self.ranks.extend(share.rank());
        self.entries.insert(number, Entry { writer, weight, item });

        let mut dropped = 0;
        while self.weight > self.capacity
            && self.entries.len() > 1
            && let Some(&(_, Reverse(oldest))) = self.ranks.last()
        {
            self.remove(oldest);
            dropped += 1;
        }
        dropped
    }

    /// Removes and returns the oldest item.
    pub fn pop(&mut self) -> Option<T> {
        self.remove(*self.entries.first_key_value()?.0)
    }

    /// Removes an entry, which must be the oldest of its writer's.
    fn remove(&mut self, number: u64) -> Option<T> {
        let Entry { writer, weight, item } = self.entries.remove(&number)?;
        let share = self.shares.get_mut(&writer)?;
        self.ranks.remove(&share.rank()?);
        share.numbers.pop_front();
        share.weight -= weight;
        self.weight -= weight;
        if let Some(rank) = share.rank() {
            self.ranks.insert(rank);
        } else {
            self.shares.remove(&writer);
        }
        Some(item)
    }

    /// Returns the items, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.entries.values().map(|entry| &entry.item)
    }

    /// Returns the number of items.
    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_a_plain_list_with_the_same_rule_keeps() {
        let (mut queue, mut model) = (FairQueue::new(40), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for item in 0..5000 {
            if random.u8(..5) == 0 {
                assert_eq!(
                    queue.pop(),
                    (!model.is_empty()).then(|| model.remove(0)).map(|it: (_, _, _)| it.2)
                );
                continue;
            }
            let (writer, weight) = (random.u8(..12).saturating_sub(6), random.usize(1..6));
            model.push((writer, weight, item));
            let before = model.len();
            while model.iter().map(|it| it.1).sum::<usize>() > 40 {
                let share =
                    |writer| model.iter().filter(|it| it.0 == writer).map(|it| it.1).sum::<usize>();
                let place = (0..model.len()).min_by_key(|place| Reverse(share(model[*place].0)));
                model.remove(place.unwrap());
            }
            assert_eq!(queue.push(writer, weight, item), (before - model.len()) as u64);
            assert!(queue.iter().eq(model.iter().map(|it| &it.2)), "item {item}");
        }
    }
}
