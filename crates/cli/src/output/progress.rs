//! A line that shows that a long wait is not a hang.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::clip;

/// Quicker work shows nothing.
const QUIET: Duration = Duration::from_millis(700);
const FRAME: Duration = Duration::from_millis(250);
/// A line that wraps cannot be overwritten.
const MAX_COLUMNS: usize = 64;
const ERASE: &str = "\r\x1b[K";

/// Does the work, while a terminal shows the label and the seconds so far.
pub async fn waiting<T>(label: impl Fn() -> String, work: impl Future<Output = T>) -> T {
    if !io::stderr().is_terminal() || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        return work.await;
    }
    let animation = async {
        let start = Instant::now();
        tokio::time::sleep(QUIET).await;
        let line = Line;
        loop {
            line.show(&format!("{} ({}s)", clip(&label(), MAX_COLUMNS), start.elapsed().as_secs()));
            tokio::time::sleep(FRAME).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = animation => never,
    }
}

/// Dropping it erases it.
struct Line;

impl Line {
    fn show(&self, text: &str) {
        let _ = write!(io::stderr(), "{ERASE}{text}");
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.show("");
    }
}
