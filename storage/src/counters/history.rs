//! Keeps each counter's totals in its last few periods, so that a wrong clock can be recovered
//! from.
//!
//! When the clock moves to another period, the count of the one that it leaves is kept, and holds
//! again if the clock returns. When it moves back, nobody can tell which reading was wrong. The
//! count is then carried into the earlier period, so that nothing is refilled, and ends with it.
//!
//! The later period keeps its count only until that proves to have been made ahead of time: when
//! the clock undoes the jump that took it there, or runs up to that period. So it counts once.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::ledger::{Count, Counter};
use crate::{ClockReadings, Usage};

/// How many periods are kept beside the current one.
const MAX_OTHER_PERIODS: usize = 3;
/// A caller's reading of the clock may be this many seconds older than another's.
const READING_LAG: u64 = 5;
/// Two readings in a row that are more than this many seconds apart show that the clock was set.
const MAX_CLOCK_STEP: u64 = 60;

/// A counter's total in one period.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct PeriodTotal {
    period: u64,
    usage: Usage,
    /// What the clock showed when this total last rose.
    #[serde(default)]
    counted_at: u64,
}

/// One counter as it is stored. Without `others`, it has the format of a [`Count`].
#[derive(Clone, Serialize, Deserialize)]
pub struct CounterHistory {
    pub counter: Counter,
    period: u64,
    #[serde(rename = "tally")]
    usage: Usage,
    #[serde(default)]
    counted_at: u64,
    /// The periods that were current before, the most recent first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<PeriodTotal>,
    #[serde(skip)]
    unsaved: bool,
}

impl CounterHistory {
    fn current(&self) -> PeriodTotal {
        PeriodTotal { period: self.period, usage: self.usage, counted_at: self.counted_at }
    }

    fn periods(&self) -> impl Iterator<Item = PeriodTotal> {
        [self.current()].into_iter().chain(self.others.iter().copied())
    }

    fn total_in(&self, period: u64) -> PeriodTotal {
        let kept = self.periods().find(|it| it.period == period);
        kept.unwrap_or(PeriodTotal { period, ..PeriodTotal::default() })
    }

    fn is_ahead_of(&self, now: u64) -> bool {
        self.period > self.counter.period(now + READING_LAG)
    }

    /// Returns the period that a count at `now` belongs to, and what that has so far.
    fn at(&self, now: u64) -> PeriodTotal {
        let period = self.counter.period(now);
        if self.period < period {
            self.total_in(period)
        } else if self.period > period && self.is_ahead_of(now) {
            let earlier = self.total_in(period);
            PeriodTotal { usage: earlier.usage.at_least(&self.usage), ..earlier }
        } else {
            self.current()
        }
    }

    fn set(&mut self, PeriodTotal { period, usage, counted_at }: PeriodTotal) {
        if period != self.period {
            self.others.retain(|other| other.period != period);
            self.others.truncate(MAX_OTHER_PERIODS - 1);
            self.others.insert(0, self.current());
        }
        (self.period, self.usage, self.counted_at) = (period, usage, counted_at);
        self.unsaved = true;
    }

    /// Forgets the totals that were carried back from later periods and have proved to be made
    /// ahead of time. `is_corrected` is true if the clock has just undone a jump forward.
    fn forget_premature(&mut self, now: u64, is_corrected: bool) {
        let before = self.others.len();
        self.others.retain(|other| {
            // This looks ahead, so that the total is gone before anything counts in its period.
            let is_reached = || other.period <= self.counter.period(now + READING_LAG);
            let is_future = other.period > self.period && other.counted_at > now;
            !(is_future && (is_corrected || is_reached()))
        });
        self.unsaved |= self.others.len() < before;
    }
}

/// Follows the readings of a clock, to notice when it is set.
#[derive(Default)]
struct ClockJumps {
    last_reading: Option<u64>,
    /// The last jump that has not been undone, in seconds.
    last_jump: Option<i64>,
}

impl ClockJumps {
    /// Takes in a reading, and returns true if it undoes a jump forward.
    fn observe(&mut self, now: u64) -> bool {
        let step = self.last_reading.replace(now).map_or(0, |last| now as i64 - last as i64);
        if step.unsigned_abs() <= MAX_CLOCK_STEP {
            return false;
        }
        let is_undone =
            self.last_jump.is_some_and(|jump| (jump + step).unsigned_abs() <= MAX_CLOCK_STEP);
        self.last_jump = (!is_undone).then_some(step);
        is_undone && step < 0
    }
}

/// The totals of many counters.
#[derive(Default)]
pub struct History {
    entries: HashMap<Counter, CounterHistory>,
    jumps: ClockJumps,
}

impl FromIterator<CounterHistory> for History {
    fn from_iter<I: IntoIterator<Item = CounterHistory>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|entry| (entry.counter.clone(), entry)).collect();
        Self { entries, jumps: ClockJumps::default() }
    }
}

impl History {
    /// Returns the total that a limit is checked against at `now`.
    pub fn used(&self, counter: &Counter, now: u64) -> Usage {
        self.entries.get(counter).map(|entry| entry.at(now).usage).unwrap_or_default()
    }

    /// Returns the total of exactly that period.
    pub fn total_in(&self, counter: &Counter, period: u64) -> Usage {
        self.entries.get(counter).map(|entry| entry.total_in(period).usage).unwrap_or_default()
    }

    fn entry(
        &mut self,
        counter: Counter,
        period: impl FnOnce(&Counter) -> u64,
    ) -> &mut CounterHistory {
        self.entries.entry(counter).or_insert_with_key(|counter| CounterHistory {
            counter: counter.clone(),
            period: period(counter),
            usage: Usage::default(),
            counted_at: 0,
            others: Vec::new(),
            unsaved: false,
        })
    }

    /// Adds `more` to the counter's period at `now`.
    pub fn add(&mut self, counter: Counter, more: &Usage, now: u64) {
        let entry = self.entry(counter, |counter| counter.period(now));
        let mut total = PeriodTotal { counted_at: now, ..entry.at(now) };
        total.usage += more;
        entry.set(total);
    }

    /// Raises a period's total to at least `usage`, which was seen at `now`.
    pub fn raise(&mut self, counter: &Counter, period: u64, usage: &Usage, now: u64) {
        let entry = self.entry(counter.clone(), |_| period);
        let usage = entry.total_in(period).usage.at_least(usage);
        if (period, usage) != (entry.period, entry.usage) {
            entry.set(PeriodTotal { period, usage, counted_at: now });
        }
    }

    /// Returns true if the counter is kept already, or fewer than `max` are.
    pub fn has_room_for(&self, counter: &Counter, max: usize) -> bool {
        self.entries.len() < max || self.entries.contains_key(counter)
    }

    /// Carries back the meters that are ahead of the clock, so that they end with this period
    /// even if nothing more is counted in it. The owner calls it about once a second.
    pub fn follow_clock(&mut self, now: u64) {
        if self.jumps.last_reading == Some(now) {
            return;
        }
        let is_corrected = self.jumps.observe(now);
        for entry in self.entries.values_mut().filter(|entry| entry.counter.is_meter()) {
            if entry.is_ahead_of(now) {
                entry.set(entry.at(now));
            }
            entry.forget_premature(now, is_corrected);
        }
    }

    /// Returns the entries that have changed since the last call.
    pub fn take_changes(&mut self) -> Vec<CounterHistory> {
        let changed = self.entries.values_mut().filter(|entry| entry.unsaved);
        let take = |entry: &mut CounterHistory| {
            entry.unsaved = false;
            entry.clone()
        };
        changed.map(take).collect()
    }

    /// Makes the next [`Self::take_changes`] return these entries again.
    pub fn mark_unsaved(&mut self, entries: &[CounterHistory]) {
        for CounterHistory { counter, .. } in entries {
            self.entries.entry(counter.clone()).and_modify(|entry| entry.unsaved = true);
        }
    }

    /// Returns the total of each counter in each period that is kept.
    pub fn records(&self) -> impl Iterator<Item = Count> {
        self.entries.values().flat_map(|entry| {
            let record = |PeriodTotal { period, usage, .. }| Count {
                counter: entry.counter.clone(),
                period,
                usage,
            };
            entry.periods().map(record)
        })
    }

    /// Forgets the periods outside of `readings`, and returns the counters that have none left.
    pub fn prune(&mut self, readings: ClockReadings) -> Vec<Counter> {
        let is_over = |counter: &Counter, entry: &mut CounterHistory| {
            let seen = counter.period(readings.earliest)..=counter.period(readings.latest);
            let before = entry.others.len();
            entry.others.retain(|other| seen.contains(&other.period));
            entry.unsaved |= entry.others.len() < before;
            entry.others.is_empty() && entry.period < *seen.start()
        };
        self.entries.extract_if(is_over).map(|(counter, _)| counter).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::SECONDS_PER_DAY as DAY;
    use crate::{Owner, Window};

    const NOON: u64 = 20_000 * DAY + DAY / 2;

    fn meter(window: Window) -> Counter {
        Counter::Meter(Owner::User, "alice".into(), window)
    }

    fn used_at(history: &mut History, window: Window, now: u64) -> u64 {
        history.follow_clock(now);
        history.used(&meter(window), now).requests
    }

    fn five_calls(history: &mut History, window: Window, now: u64) {
        history.follow_clock(now);
        history.add(meter(window), &Usage { requests: 5, ..Usage::default() }, now);
    }

    #[test]
    fn calls_under_a_clock_that_jumped_ahead_count_once() {
        for (window, ahead) in [(Window::Day, NOON + DAY), (Window::Month, NOON + 40 * DAY)] {
            let history = &mut History::default();
            history.follow_clock(NOON);
            five_calls(history, window, ahead);
            assert_eq!(used_at(history, window, NOON + 2), 5);
            assert_eq!(used_at(history, window, ahead + 4), 0);
        }
    }

    #[test]
    fn calls_under_a_clock_that_started_ahead_count_once_across_a_restart() {
        for (window, ahead) in [(Window::Day, NOON + DAY), (Window::Month, NOON + 40 * DAY)] {
            let history = &mut History::default();
            five_calls(history, window, ahead);
            assert_eq!(used_at(history, window, NOON), 5);
            let saved = serde_json::to_string(&history.take_changes()).unwrap();
            let saved: Vec<CounterHistory> = serde_json::from_str(&saved).unwrap();
            let history = &mut History::from_iter(saved);
            assert_eq!(used_at(history, window, window.period(ahead) * DAY), 0);
            assert_eq!(used_at(history, window, ahead + 1), 0);
        }
    }

    #[test]
    fn a_clock_that_falls_behind_again_and_again_refills_nothing() {
        for (window, behind) in [(Window::Day, NOON - DAY), (Window::Month, NOON - 31 * DAY)] {
            let history = &mut History::default();
            five_calls(history, window, NOON);
            for now in [behind + 1, NOON + 2, behind + 3, NOON + 4] {
                assert_eq!(used_at(history, window, now), 5);
            }
        }
    }
}
