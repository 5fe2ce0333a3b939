//! Slows down the reading of a server that floods us, so that it cannot take a thread from the
//! others. Only what answers no call counts, and nothing is dropped: the server just has to wait.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const WINDOW: Duration = Duration::from_millis(100);
const BYTES_PER_WINDOW: usize = 4 << 20;
/// This is what handling a line costs, in bytes' worth. It allows about 10,000 lines a second.
const LINE_COST: usize = 4 << 10;

/// A limit on the rate at which one stream of a server is read.
#[derive(Default)]
pub struct ReadThrottle {
    window_end: Option<Instant>,
    spent: usize,
}

impl ReadThrottle {
    /// Counts a message of this size, and waits if the budget of the current window is spent.
    pub async fn spend(&mut self, bytes: usize) {
        let now = Instant::now();
        let end = self.window_end.filter(|end| *end > now).unwrap_or_else(|| {
            self.spent = 0;
            now + WINDOW
        });
        self.window_end = Some(end);
        self.spent += LINE_COST + bytes;
        if self.spent > BYTES_PER_WINDOW {
            sleep_until(end).await;
        }
        tokio::task::coop::consume_budget().await;
    }
}
