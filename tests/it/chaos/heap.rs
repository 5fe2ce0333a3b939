//! Measures the bytes that the gateway has allocated and not freed, by mimalloc's own heap profiler.
//!
//! Resident memory would not do: partly used pages make it drift by more than a small leak adds.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::support::*;

/// This is the mean distance between samples. It makes a measure good to about a quarter of a MiB.
const SAMPLE_BYTES: f64 = 16_384.0;
/// A profile is due each second, but can be written only while this link exists.
const LINK: &str = "profiles";

/// Turns on heap profiling for the gateway's next launch.
pub fn profile(gateway: &mut Gateway) {
    let stem = gateway.path(LINK).join("gateway.heap");
    gateway.set_env("MIMALLOC_PROFILE", stem.to_str().unwrap());
    gateway.set_env("MIMALLOC_PROFILE_TIME_INTERVAL", "1");
    gateway.set_env("MIMALLOC_PROFILE_SAMPLE_RATE", &format!("{}KiB", SAMPLE_BYTES / 1024.0));
}

/// Returns the bytes that the gateway has in use.
pub fn in_use(gateway: &Gateway) -> usize {
    let dir = TempDir::new().unwrap();
    symlink(dir.path(), gateway.path(LINK)).unwrap();
    let file = eventually("a heap profile is begun", || {
        // Only an allocation sets the profiler off.
        gateway.admin().get("/metrics").assert_status(200);
        fs::read_dir(dir.path()).unwrap().flatten().next()
    });
    fs::remove_file(gateway.path(LINK)).unwrap();
    let bytes = eventually("the heap profile is whole", || {
        let text = fs::read_to_string(file.path()).unwrap();
        let (stacks, _) = text.split_once("MAPPED_LIBRARIES")?;
        Some(stacks.trim_end().lines().skip(1).map(estimate).sum::<f64>())
    });
    assert!(bytes > 0.0, "the heap profile is empty");
    bytes as usize
}

/// Returns what one call stack holds. Its line begins with the samples in use, as `blocks: bytes [`.
fn estimate(line: &str) -> f64 {
    let mut numbers = line.split([':', '[']).map(|it| it.trim().parse::<f64>().expect(line));
    let (blocks, bytes) = (numbers.next().unwrap(), numbers.next().unwrap());
    if blocks == 0.0 || bytes == 0.0 {
        return 0.0;
    }
    let chance_of_a_sample = 1.0 - (-bytes / blocks / SAMPLE_BYTES).exp();
    bytes / chance_of_a_sample
}
