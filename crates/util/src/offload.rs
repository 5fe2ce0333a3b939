//! Keeps work on large messages off the threads that serve everybody's calls.

use std::sync::LazyLock;

use tokio::sync::Semaphore;

/// Parsing a message of this size takes about as long as ten small calls.
const MAX_INLINE_BYTES: usize = 512 << 10;

/// Runs `work`, which goes through a message of this many bytes. For a large one it runs on another
/// thread, and no more such threads are busy at once than there are cores.
pub async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(1, Into::into))
    });
    if bytes <= MAX_INLINE_BYTES {
        return work();
    }
    let core = Box::pin(CORES.acquire()).await;
    match tokio::task::spawn_blocking(move || (work(), drop(core)).0).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
