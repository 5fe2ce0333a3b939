//! Waits for conditions, and runs tables of cases.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// This is far longer than anything should take, so that a busy machine fails no test.
pub const TIMEOUT: Duration = Duration::from_secs(40);
/// A minute has this many seconds.
pub const MINUTE: u64 = 60;
/// A day has this many seconds.
pub const DAY: u64 = 86_400;

/// The result of one poll, which is `true` or `Some` once the wait is over.
pub trait PollResult {
    type Output;
    fn seen(self) -> Option<Self::Output>;
}

impl PollResult for bool {
    type Output = ();
    fn seen(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> PollResult for Option<T> {
    type Output = T;
    fn seen(self) -> Self {
        self
    }
}

/// Polls until the condition holds, and panics after [`TIMEOUT`].
#[track_caller]
pub fn eventually<S: PollResult>(what: &str, poll: impl FnMut() -> S) -> S::Output {
    let Some(seen) = within(TIMEOUT, poll) else { panic!("gave up waiting until {what}") };
    seen
}

/// Polls until the condition holds, and returns `None` after `limit`.
pub fn within<S: PollResult>(limit: Duration, mut poll: impl FnMut() -> S) -> Option<S::Output> {
    let start = Instant::now();
    loop {
        let seen = poll().seen();
        if seen.is_some() || start.elapsed() > limit {
            return seen;
        }
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

/// Waits out the end of the window if it is near, as counters start again with each UTC minute or day. A
/// test that counts must not straddle that.
pub fn avoid_end_of(window: u64) {
    let margin = (window / 4).min(120);
    let left = window - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % window;
    if left <= margin {
        thread::sleep(Duration::from_secs(left));
    }
}

/// Runs the cases side by side, each in a thread named after it, so a failure says which it was.
#[track_caller]
pub fn each<C: Debug + Send>(cases: impl IntoIterator<Item = C>, test: impl Fn(C) + Sync) {
    let test = &test;
    let failed: Vec<_> = thread::scope(|scope| {
        let spawn = |case| {
            let name: String = format!("{case:?}").chars().take(200).collect();
            let thread = thread::Builder::new().name(name.clone());
            (name, thread.spawn_scoped(scope, move || test(case)).unwrap())
        };
        let running: Vec<_> = cases.into_iter().map(spawn).collect();
        assert!(!running.is_empty(), "no cases");
        running
            .into_iter()
            .filter_map(|(name, thread)| thread.join().is_err().then_some(name))
            .collect()
    });
    assert!(failed.is_empty(), "failed cases: {failed:#?}");
}
