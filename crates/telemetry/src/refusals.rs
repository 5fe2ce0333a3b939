//! Decides which refusals are recorded one by one, sums up the rest, and slows those without a key.
//!
//! Only a request that has been refused comes here, so nothing in this module can hold up a right key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

/// How many refusals in a row are recorded in full, for one caller and one reason.
const BURST: u32 = 100;
/// The time in which room for one more comes back.
const REFILL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a summed refusal of a caller without a valid key is held back.
const DELAY: Duration = Duration::from_secs(1);
/// The pause between two reports of the sums.
pub const SUM_INTERVAL: Duration = Duration::from_secs(1);

/// A principal's id and a reason. All callers without a valid key are None, whatever their address.
pub type Source = (Option<Arc<str>>, &'static str);

struct Allowance {
    /// The time at which the whole burst is available again.
    full_at: Instant,
    summed: u64,
}

/// The allowances of those who have been refused lately.
#[derive(Default)]
pub struct Refusals(Mutex<HashMap<Source, Allowance>>);

impl Refusals {
    /// Returns true if a refusal is to be recorded in full. If not, it has been added to its sum.
    pub fn admit(&self, source: Source, now: Instant) -> bool {
        let mut all = self.0.lock();
        let allowance = all.entry(source).or_insert(Allowance { full_at: now, summed: 0 });
        let full_at = allowance.full_at.max(now) + REFILL_INTERVAL;
        let has_room = full_at <= now + REFILL_INTERVAL * BURST;
        if has_room {
            allowance.full_at = full_at;
        } else {
            allowance.summed += 1;
        }
        has_room
    }

    /// Returns the sums since the last call, and forgets the callers whose allowance is whole again.
    pub fn take_sums(&self, now: Instant) -> Vec<(Source, u64)> {
        let mut sums = Vec::new();
        self.0.lock().retain(|source, allowance| {
            if allowance.summed > 0 {
                sums.push((source.clone(), std::mem::take(&mut allowance.summed)));
            }
            allowance.full_at > now
        });
        sums
    }
}

/// Says whether the answer to a refused request is to be held back.
pub struct RefusalDelay(pub(crate) bool);

impl RefusalDelay {
    /// Returns when the answer may be sent, which is at once unless callers without a valid key are
    /// being refused at a great rate.
    pub async fn wait(self) {
        if self.0 {
            Box::pin(tokio::time::sleep(DELAY)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_spends_only_its_own_allowance_which_then_comes_back() {
        let (refusals, start) = (Refusals::default(), Instant::now());
        let in_full = |source: Source, seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..1000).filter(|_| refusals.admit(source.clone(), now)).count()
        };
        assert_eq!([in_full((None, "key"), 0), in_full((None, "key"), 2)], [100, 10]);
        assert_eq!(refusals.take_sums(start), [((None, "key"), 1890)]);
        assert_eq!(refusals.take_sums(start), []);
        assert_eq!(in_full((None, "origin"), 2), 100);
        assert_eq!(in_full((Some("alice".into()), "key"), 2), 100);
        assert_eq!(refusals.take_sums(start + Duration::from_secs(22)).len(), 2);
        assert!(refusals.0.lock().is_empty());
    }
}
