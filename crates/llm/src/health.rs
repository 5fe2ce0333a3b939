//! Keeps one provider's health: that of its address, of each key, of each model, and of each key for
//! each model.
//!
//! Health only orders the candidates for a call, and never refuses one. A request can provoke most
//! failures, so those that only one caller has met change the order for that caller alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_api::ProviderProblem;
use parking_lot::Mutex;

/// An address or a model is failing after this many failures in a row. A key is after one.
const FAILURE_THRESHOLD: u32 = 3;
/// What is failing is tried last for this long after its latest failure.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(30);
/// A model's failures are forgotten after this long, since nobody may ever call it again.
const MODEL_EXPIRY: Duration = Duration::from_secs(15 * 60);
const MAX_REST: Duration = Duration::from_secs(24 * 3600);
/// Past this many entries, the model whose failure is oldest is forgotten.
const MAX_ENTRIES: usize = 512;

/// The part of a provider that a failure speaks against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// The provider cannot be reached.
    Address,
    /// The key is refused, or its account has no money.
    Key,
    /// The model is broken or overloaded, whichever key calls it.
    Model,
    /// The key has no access to the model.
    Access,
    /// The key has reached its rate limit for the model, and must rest for this long.
    RateLimit(Duration),
}

/// The fitness of a key and a model for a call, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Ready,
    /// It is rate limited until this time.
    Resting(Instant),
    Failing,
}

/// One caller's use of a key and a model.
#[derive(Clone)]
pub struct Attempt {
    pub key: usize,
    /// The model's full name.
    pub model: Arc<str>,
    pub caller: Arc<str>,
    pub began: Instant,
}

/// The recent failures of one part. A `key` or `model` of None stands for all of them.
struct Entry {
    key: Option<usize>,
    model: Option<Arc<str>>,
    failures: u32,
    /// The caller who has met these failures, or None if they hold for everybody.
    only_for: Option<Arc<str>>,
    rests_until: Option<Instant>,
    latest: Instant,
    error: String,
}

impl Entry {
    fn covers(&self, key: usize, model: &str) -> bool {
        self.key.is_none_or(|it| it == key) && self.model.as_deref().is_none_or(|it| it == model)
    }

    fn is_failing(&self) -> bool {
        let is_key = self.key.is_some() && self.model.is_none();
        self.failures >= if is_key { 1 } else { FAILURE_THRESHOLD }
    }

    fn rest(&self, now: Instant) -> Option<Instant> {
        self.rests_until.filter(|until| *until > now)
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.model.is_some() && now - self.latest > MODEL_EXPIRY && self.rest(now).is_none()
    }
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    /// The failures in a row, of any key and model.
    failures: u32,
    last_error: Option<String>,
    last_served: Option<Arc<str>>,
}

/// The health of one provider, as this node has seen it.
#[derive(Default)]
pub struct Health(Mutex<State>);

/// A provider's health at one moment.
pub struct HealthReport {
    /// True if nothing that has been tried lately works.
    pub is_failing: bool,
    pub failures: u32,
    pub last_error: Option<String>,
    pub problems: Vec<ProviderProblem>,
}

impl Health {
    /// Returns how fit a key and a model are for this caller's next call.
    pub fn availability(
        &self,
        key: usize,
        model: &str,
        caller: &str,
        now: Instant,
    ) -> Availability {
        let of_entry = |entry: &Entry| {
            let applies = entry.only_for.as_deref().is_none_or(|it| it == caller);
            if applies && entry.is_failing() && now - entry.latest < FAILURE_COOLDOWN {
                return Availability::Failing;
            }
            entry.rest(now).filter(|_| applies).map_or(Availability::Ready, Availability::Resting)
        };
        let state = self.0.lock();
        let entries = state.entries.iter().filter(|entry| entry.covers(key, model));
        entries.map(of_entry).max().unwrap_or(Availability::Ready)
    }

    /// Records a success. It ends neither another caller's rest, nor one that began during the attempt.
    pub fn succeed(&self, attempt: &Attempt) {
        let mut state = self.0.lock();
        (state.failures, state.last_served) = (0, Some(attempt.model.clone()));
        state.entries.retain(|entry| {
            let is_anothers = entry.only_for.as_ref().is_some_and(|it| *it != attempt.caller);
            !entry.covers(attempt.key, &attempt.model)
                || (is_anothers && entry.rest(attempt.began).is_some())
                || (entry.rests_until.is_some() && entry.latest > attempt.began)
        });
    }

    /// Records a failure. `error` is shown to admins.
    pub fn fail(&self, attempt: &Attempt, blame: Blame, error: String, now: Instant) {
        let (key, model) = match blame {
            Blame::Address => (None, None),
            Blame::Key => (Some(attempt.key), None),
            Blame::Model => (None, Some(attempt.model.clone())),
            Blame::Access | Blame::RateLimit(_) => (Some(attempt.key), Some(attempt.model.clone())),
        };
        let mut state = self.0.lock();
        if matches!(blame, Blame::Address | Blame::Key | Blame::Model) {
            state.failures = state.failures.saturating_add(1);
        }
        state.last_error = Some(error.clone());
        let entries = &mut state.entries;
        entries.retain(|entry| !entry.has_expired(now));
        let place = entries.iter().position(|entry| entry.key == key && entry.model == model);
        let earlier = place.map(|place| entries.remove(place));
        let (mut failures, mut rests_until) =
            earlier.as_ref().map_or((0, None), |it| (it.failures, it.rests_until));
        let mut only_for = match earlier.filter(|it| it.failures > 0 || it.rest(now).is_some()) {
            Some(earlier) => earlier.only_for,
            None => Some(attempt.caller.clone()),
        };
        if let Blame::RateLimit(rest) = blame {
            rests_until = Some(now + rest.min(MAX_REST));
        } else {
            failures = failures.saturating_add(1);
        }
        only_for = only_for.filter(|it| *it == attempt.caller && blame != Blame::Address);
        if entries.len() >= MAX_ENTRIES
            && let Some(oldest) = entries.iter().position(|entry| entry.model.is_some())
        {
            entries.remove(oldest);
        }
        entries.push(Entry { key, model, failures, only_for, rests_until, latest: now, error });
    }

    /// Reports on a provider that has this many keys.
    pub fn report(&self, keys: usize, now: Instant) -> HealthReport {
        let state = self.0.lock();
        let current = || state.entries.iter().filter(|entry| !entry.has_expired(now));
        let failing = || current().filter(|entry| entry.is_failing());
        // One caller's failure does not condemn a provider that has been working.
        let is_certain = |it: &&Entry| {
            it.only_for.is_none() || state.last_served.is_none() || it.failures >= FAILURE_THRESHOLD
        };
        let refused_keys = failing()
            .filter(is_certain)
            .filter(|it| it.key.is_some() && it.model.is_none())
            .count();
        let has_working_model = state.last_served.is_some()
            && !current().any(|it| it.key.is_none() && it.model == state.last_served);
        let is_failing = failing().any(|it| it.key.is_none() && it.model.is_none())
            || refused_keys >= keys
            || (state.failures >= FAILURE_THRESHOLD && !has_working_model);
        let problem = |entry: &Entry| {
            let rest = entry.rest(now).map(|until| (until - now).as_secs_f64().ceil() as u64);
            let is_part = entry.key.is_some() || entry.model.is_some();
            (is_part && (entry.is_failing() || rest.is_some())).then(|| ProviderProblem {
                key: entry.key.map(|key| key + 1),
                model: entry.model.as_deref().map(Into::into),
                state: if entry.is_failing() { "failing" } else { "resting" }.into(),
                failures: entry.failures,
                rest_seconds: rest,
                last_error: entry.error.clone(),
            })
        };
        let mut problems: Vec<_> = current().filter_map(problem).collect();
        problems.sort_by(|a, b| (&a.model, a.key).cmp(&(&b.model, b.key)));
        let (failures, last_error) = (state.failures, state.last_error.clone());
        HealthReport { is_failing, failures, last_error, problems }
    }
}

#[cfg(test)]
mod tests {
    use super::Availability::{Failing, Ready, Resting};
    use super::*;

    fn attempt(key: usize, model: &str, caller: &str, began: Instant) -> Attempt {
        Attempt { key, model: model.into(), caller: caller.into(), began }
    }

    #[test]
    fn a_failure_counts_against_its_own_part_alone() {
        let now = Instant::now();
        for (blame, expected) in [
            (Blame::Address, [Failing, Failing, Failing, Failing]),
            (Blame::Key, [Failing, Failing, Ready, Ready]),
            (Blame::Model, [Failing, Ready, Failing, Ready]),
            (Blame::Access, [Failing, Ready, Ready, Ready]),
        ] {
            let health = Health::default();
            (0..3).for_each(|_| health.fail(&attempt(0, "a", "al", now), blame, "".into(), now));
            let at = |now| {
                [(0, "a"), (0, "b"), (1, "a"), (1, "b")]
                    .map(|(key, model)| health.availability(key, model, "al", now))
            };
            assert_eq!(at(now), expected, "{blame:?}");
            assert_eq!(at(now + FAILURE_COOLDOWN), [Ready; 4], "{blame:?}");
        }
    }

    #[test]
    fn what_one_caller_alone_has_met_changes_nothing_for_another() {
        let now = Instant::now();
        let rest = Blame::RateLimit(Duration::from_secs(60));
        for blame in [Blame::Key, Blame::Model, Blame::Access, rest] {
            let health = Health::default();
            (0..9).for_each(|_| health.fail(&attempt(0, "a", "al", now), blame, "".into(), now));
            assert_eq!(health.availability(0, "a", "bo", now), Ready);
            health.fail(&attempt(0, "a", "bo", now), blame, "".into(), now);
            assert_ne!(health.availability(0, "a", "cy", now), Ready);
        }
    }

    #[test]
    fn a_rest_outlasts_an_earlier_success_and_another_callers() {
        let (health, start) = (Health::default(), Instant::now());
        let [limited, later, end] = [1, 2, 61].map(|it| start + Duration::from_secs(it));
        let blame = Blame::RateLimit(Duration::from_secs(60));
        health.fail(&attempt(0, "a", "al", start), blame, "".into(), limited);
        health.succeed(&attempt(0, "a", "al", start));
        health.succeed(&attempt(0, "a", "bo", later));
        assert_eq!(health.availability(0, "a", "al", later), Resting(end));
        assert_eq!(health.availability(0, "a", "al", end), Ready);
        assert!(!health.report(1, later).is_failing);
        health.succeed(&attempt(0, "a", "al", later));
        assert_eq!(health.availability(0, "a", "al", later), Ready);
    }

    #[test]
    fn a_provider_is_failing_only_if_nothing_of_it_works() {
        let (health, now) = (Health::default(), Instant::now());
        health.succeed(&attempt(0, "sound", "al", now));
        let fail =
            |key, model, blame| health.fail(&attempt(key, model, "al", now), blame, "".into(), now);
        (0..3).for_each(|_| fail(0, "broken", Blame::Model));
        fail(0, "broken", Blame::Key);
        let report = health.report(2, now);
        assert_eq!((report.is_failing, report.problems.len()), (false, 2));
        assert_eq!(health.report(2, now + 2 * MODEL_EXPIRY).problems.len(), 1);
        fail(1, "broken", Blame::Key);
        assert!(!health.report(2, now).is_failing);
        (0..2)
            .for_each(|key| health.fail(&attempt(key, "a", "bo", now), Blame::Key, "".into(), now));
        assert!(health.report(2, now).is_failing);
    }

    #[test]
    fn many_failing_models_do_not_push_out_a_key() {
        let (health, now) = (Health::default(), Instant::now());
        health.fail(&attempt(0, "a", "al", now), Blame::Key, "".into(), now);
        for model in 0..2 * MAX_ENTRIES {
            health.fail(&attempt(1, &model.to_string(), "al", now), Blame::Model, "".into(), now);
        }
        assert_eq!(health.0.lock().entries.len(), MAX_ENTRIES);
        assert_eq!(health.availability(0, "a", "al", now), Failing);
    }
}
