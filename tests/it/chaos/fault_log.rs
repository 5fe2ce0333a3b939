//! Records the faults of a run, so that a failure can be repeated.

use std::thread;

use parking_lot::Mutex;

/// A record of the faults injected so far, which is printed if the run fails.
pub struct FaultLog {
    pub seed: u64,
    pub rounds: u64,
    pub faults: Mutex<Vec<String>>,
}

impl Drop for FaultLog {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self { seed, rounds, faults } = self;
            let faults = faults.lock().join(", ");
            eprintln!("CHAOS_SEED={seed} CHAOS_ROUNDS={rounds} failed after: {faults}");
        }
    }
}
