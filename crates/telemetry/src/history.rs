//! Keeps the latest calls, and figures for the last quarter of an hour, for the dashboard.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use crate::fair_queue::FairQueue;
use crate::record::CallRecord;

const MAX_CALLS: usize = 1000;
/// The length of time that one [`Point`] covers.
pub const STEP_SECONDS: u64 = 5;
const STEPS: u64 = 180;
/// Latency is counted in bins a quarter of a doubling wide, from 1 µs to about an hour.
const BINS: usize = 128;
const BINS_PER_DOUBLING: f64 = 4.0;

struct Step {
    number: u64,
    errors: u32,
    latencies: [u32; BINS],
}

/// The figures of one step of time.
#[derive(Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// When the step began, in milliseconds since 1970.
    at: u64,
    requests: u32,
    errors: u32,
    /// The median latency, accurate to a tenth. It is null if there were no requests.
    p50_ms: Option<f64>,
    /// The 99th percentile of latency, with the same accuracy.
    p99_ms: Option<f64>,
}

/// The latest calls, and a histogram of latency for each recent step of time.
pub struct History {
    calls: FairQueue<Arc<str>, Arc<CallRecord>>,
    steps: VecDeque<Step>,
}

impl Default for History {
    fn default() -> Self {
        Self { calls: FairQueue::new(MAX_CALLS), steps: VecDeque::new() }
    }
}

impl History {
    /// Adds a call that has ended. If there are too many, the oldest goes if it is from before the
    /// first step. Otherwise the user with the most calls loses their oldest.
    pub fn add(&mut self, call: Arc<CallRecord>) {
        self.count_call(&call);
        let is_stale = |old: &Arc<CallRecord>| old.at + STEPS * STEP_SECONDS * 1000 < call.at;
        if self.calls.len() == MAX_CALLS && self.calls.iter().next().is_some_and(is_stale) {
            self.calls.pop();
        }
        self.calls.push(call.principal.clone(), 1, call);
    }

    /// Adds a call to the figures alone.
    pub fn count_call(&mut self, call: &CallRecord) {
        self.count(
            (call.at + call.duration_ms as u64) / 1000,
            call.duration_ms,
            call.outcome.is_failure(),
        );
    }

    fn count(&mut self, now: u64, millis: f64, failed: bool) {
        let number = now / STEP_SECONDS;
        if self.steps.back().is_none_or(|step| step.number < number) {
            self.steps.retain(|step| step.number + STEPS > number);
            self.steps.push_back(Step { number, errors: 0, latencies: [0; BINS] });
        }
        if let Some(step) = self.steps.back_mut() {
            let bin = ((millis * 1000.0).log2() * BINS_PER_DOUBLING) as usize;
            step.latencies[bin.min(BINS - 1)] += 1;
            step.errors += u32::from(failed);
        }
    }

    /// Returns the latest calls, the newest first.
    pub fn calls(&self) -> Vec<Arc<CallRecord>> {
        self.calls.iter().rev().cloned().collect()
    }

    /// Returns a point for each step up to `now`, which is in seconds since 1970.
    pub fn points(&self, now: u64) -> Vec<Point> {
        let last = now / STEP_SECONDS;
        let point = |number| {
            let step = self.steps.iter().find(|step| step.number == number);
            Point {
                at: number * STEP_SECONDS * 1000,
                requests: step.map_or(0, |step| step.latencies.iter().sum()),
                errors: step.map_or(0, |step| step.errors),
                p50_ms: step.and_then(|step| step.quantile(0.5)),
                p99_ms: step.and_then(|step| step.quantile(0.99)),
            }
        };
        (last.saturating_sub(STEPS - 1)..=last).map(point).collect()
    }
}

impl Step {
    fn quantile(&self, share: f64) -> Option<f64> {
        let rank = f64::from(self.latencies.iter().sum::<u32>()) * share;
        let mut below = 0;
        let bin = self.latencies.iter().position(|count| {
            below += count;
            f64::from(below) >= rank
        })?;
        Some(((bin as f64 + 0.5) / BINS_PER_DOUBLING).exp2().round() / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_tenth_and_quiet_steps_have_none() {
        let mut history = History::default();
        (1..=100).for_each(|millis| history.count(10_000, f64::from(millis), millis > 97));
        let points = history.points(10_000 + STEP_SECONDS);
        let [.., busy, quiet] = &points[..] else { panic!("too few points") };
        assert_eq!((busy.at, busy.requests, busy.errors), (10_000_000, 100, 3));
        for (found, exact) in [(busy.p50_ms, 50.0), (busy.p99_ms, 99.0)] {
            assert!((found.unwrap() / exact - 1.0_f64).abs() < 0.1, "{found:?} for {exact}");
        }
        assert_eq!((quiet.requests, quiet.p50_ms), (0, None));
    }
}
