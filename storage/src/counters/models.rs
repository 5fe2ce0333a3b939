//! Bounds the rows of usage that one principal adds in a day. A model's name is the only part of a
//! row that a caller chooses, and a provider with no list of models takes any.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::account::UsagePart;
use super::ledger::{Count, Counter};
use crate::{Day, Usage};

/// The name of the row for a principal's calls to the models that got no row of their own.
const OTHER: &str = "(other)";
/// The most models that have a row of their own, for one principal on one day.
const MAX_MODELS: usize = 500;
/// Past this many, a call that used nothing adds no row. So names that the provider refuses cannot
/// take the room of those that it serves.
const MAX_MODELS_FOR_UNUSED: usize = 100;
const MAX_NAME_BYTES: usize = 512;

/// The models that have a row today, by principal.
#[derive(Default)]
pub struct ModelRows(Mutex<Today>);

#[derive(Default)]
struct Today {
    day: u64,
    by_principal: HashMap<Arc<str>, HashSet<Arc<str>>>,
}

impl ModelRows {
    /// Returns true if the principal has a row for the model on that day, or now gets one.
    fn admit(&self, day: u64, principal: &Arc<str>, model: &Arc<str>, max: usize) -> bool {
        let mut today = self.0.lock();
        if today.day != day {
            *today = Today { day, ..Today::default() };
        }
        let own = today.by_principal.entry(principal.clone()).or_default();
        own.contains(model) || (own.len() < max && own.insert(model.clone()))
    }

    /// Returns the name under which a call of `model` is reported.
    pub fn name_for(
        &self,
        principal: &Arc<str>,
        model: Arc<str>,
        used: &Usage,
        now: u64,
    ) -> Arc<str> {
        let is_unused = used.tokens() == 0 && used.cost == 0;
        let max = if is_unused { MAX_MODELS_FOR_UNUSED } else { MAX_MODELS };
        let has_row =
            model.len() <= MAX_NAME_BYTES && self.admit(Day::of(now).0, principal, &model, max);
        if has_row { model } else { OTHER.into() }
    }

    /// Takes in the rows of the day of `now` that an earlier run or another node has made.
    pub fn observe(&self, counts: &[Count], now: u64) {
        for Count { counter, period, .. } in counts {
            if let Counter::Usage(account, UsagePart::Model(model)) = counter
                && *period == Day::of(now).0
                && **model != *OTHER
            {
                self.admit(*period, &account.principal, model, MAX_MODELS);
            }
        }
    }

    /// Returns how many models have a row of the principal's.
    pub fn held_by(&self, principal: &str) -> usize {
        self.0.lock().by_principal.get(principal).map_or(0, HashSet::len)
    }
}
