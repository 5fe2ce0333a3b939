//! Reads the wall clock, which may jump. Durations are measured with `Instant` instead.

use std::time::{Duration, UNIX_EPOCH};

fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Returns the seconds since 1970.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

/// Returns the milliseconds since 1970.
pub fn unix_millis() -> u64 {
    since_epoch().as_millis() as u64
}
