//! The recent lines from and about one server, for its operator, with its secrets masked.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::Serialize;

const MOST_TOKENS: usize = 1024;
const MOST_LINES: usize = 500;
const LONGEST_LINE: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Stderr,
    /// What the server wrote where only messages belong.
    Stdout,
    /// An MCP log message that no client could be shown.
    Log,
    Gateway,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    /// Later lines have higher numbers.
    pub seq: u64,
    /// Milliseconds since 1970.
    pub at: u64,
    pub source: Source,
    pub text: String,
}

pub fn unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

#[derive(Default)]
pub(crate) struct Journal {
    lines: Mutex<VecDeque<Line>>,
    secrets: Mutex<Vec<String>>,
    /// The latest OAuth tokens, which keep coming.
    tokens: Mutex<VecDeque<String>>,
}

impl Journal {
    /// Earlier secrets stay masked: a process that has them may still be running.
    pub fn learn_secrets(&self, more: &[String]) {
        let mut secrets = self.secrets.lock();
        // Output is read by the line, so a secret of several lines is never seen whole.
        let pieces = more.iter().flat_map(|secret| secret.lines()).filter(|piece| piece.len() > 3);
        secrets.extend(pieces.map(str::to_owned));
        secrets.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        secrets.dedup();
    }

    pub fn learn_token(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        tokens.retain(|each| each != token);
        tokens.truncate(MOST_TOKENS - 1);
        tokens.push_front(token.into());
    }

    /// The text as one line of bounded length, with no secret and no terminal control in it.
    pub fn clean(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.secrets.lock().iter().chain(self.tokens.lock().iter()) {
            if text.contains(secret) {
                text = text.replace(secret, "***");
            }
        }
        text.truncate(text.floor_char_boundary(LONGEST_LINE));
        text.replace(char::is_control, " ").trim_end().to_owned()
    }

    pub fn record(&self, source: Source, text: &str) -> String {
        let text = self.clean(text);
        let mut lines = self.lines.lock();
        if lines.len() == MOST_LINES {
            lines.pop_front();
        }
        lines.push_back(Line { seq: crate::mint(), at: unix_millis(), source, text: text.clone() });
        text
    }

    pub fn lines_after(&self, seq: u64) -> Vec<Line> {
        let lines = self.lines.lock();
        lines.range(lines.partition_point(|line| line.seq <= seq)..).cloned().collect()
    }
}
