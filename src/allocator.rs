//! Has the allocator give free memory back to the system.

use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay;

const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

/// Gives back what this thread has freed, for as long as it runs. By itself the allocator does that only
/// while it is busy, so a gateway that fell idle would stay as large as it was under load.
pub async fn release_free_memory() {
    loop {
        tokio::time::sleep(RELEASE_INTERVAL).await;
        mimalloc::collect(true);
    }
}

/// Runs work that needs much memory for a moment, and gives each page back as soon as it is free.
pub fn without_keeping_memory<T>(work: impl FnOnce() -> T) -> T {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    mimalloc::option_set(mi_option_purge_delay, 0);
    let result = work();
    mimalloc::collect(true);
    mimalloc::option_set(mi_option_purge_delay, usual_delay);
    result
}
