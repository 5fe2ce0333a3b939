//! Shows a line on the terminal during a long wait, so that the wait does not look like a hang.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::truncate;

/// Work that ends sooner than this shows nothing.
const INITIAL_DELAY: Duration = Duration::from_millis(700);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
/// The label is cut to this width, since a line that wraps cannot be overwritten.
const MAX_COLUMNS: usize = 64;
const ERASE: &str = "\r\x1b[K";

/// Does the work, while a terminal shows the label and the seconds so far.
pub async fn with_progress<T>(label: impl Fn() -> String, work: impl Future<Output = T>) -> T {
    if !io::stderr().is_terminal() || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        return work.await;
    }
    let animation = async {
        let start = Instant::now();
        tokio::time::sleep(INITIAL_DELAY).await;
        let line = ProgressLine;
        loop {
            line.show(&format!(
                "{} ({}s)",
                truncate(&label(), MAX_COLUMNS),
                start.elapsed().as_secs()
            ));
            tokio::time::sleep(REDRAW_INTERVAL).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = animation => never,
    }
}

/// The line on the terminal, which is erased on drop.
struct ProgressLine;

impl ProgressLine {
    fn show(&self, text: &str) {
        let _ = write!(io::stderr(), "{ERASE}{text}");
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.show("");
    }
}
