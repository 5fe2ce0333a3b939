//! Everything that a command shows passes through here, so that text from a server or a user can
//! never act on the terminal.

mod progress;
mod table;

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub use self::progress::waiting;
pub use self::table::{Cell, Mood, TextTable};

/// Prints lines of text.
pub fn say(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    text.split('\n').try_for_each(|line| writeln!(out, "{}", inert_line(line)))
}

/// For what is not the command's result. Nobody may be reading, which is no reason to stop.
pub fn note(text: &str) {
    for line in text.split('\n') {
        let _ = writeln!(io::stderr(), "{}", inert_line(line));
    }
}

/// Prints one line of JSON.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    let escape = |c: char| match c {
        // Raw JSON has these only between its tokens.
        '\n' | '\r' | '\t' => " ".into(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    writeln!(io::stdout(), "{}", replace_active(&serde_json::to_string(value)?, escape))
}

/// The text as part of one line, with its control characters spelt out.
pub fn inert(text: &str) -> String {
    replace_active(text, |c| c.escape_default().to_string())
}

/// As much of the [`inert`] text as fits.
pub fn clip(text: &str, columns: usize) -> String {
    let text = inert(text);
    if text.width() <= columns {
        return text;
    }
    let mut used = 0;
    let fitting = text.chars().take_while(|c| {
        used += c.width().unwrap_or_default();
        used < columns
    });
    fitting.chain(['…']).collect()
}

/// Tabs are harmless outside a table, and so is the CR of a CRLF.
fn inert_line(line: &str) -> String {
    let (text, ending) = line.strip_suffix('\r').map_or((line, ""), |text| (text, "\r"));
    text.split('\t').map(inert).collect::<Vec<_>>().join("\t") + ending
}

/// Control characters, and those that reorder the text around them.
fn replace_active(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe += &escape(c);
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Indented `label: value` lines, with the values in one column.
pub fn facts(facts: &[(&str, String)]) -> io::Result<()> {
    for (label, value) in facts {
        let label = format!("{label}:");
        for (index, line) in value.lines().enumerate() {
            say(&format!("  {:<11} {line}", if index == 0 { &label } else { "" }))?;
        }
    }
    Ok(())
}

/// The [`facts`] under a name, if there are any.
pub fn facts_of(name: &str, all: &[(&str, String)]) -> io::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    say(&format!("\n{}", inert(name)))?;
    facts(all)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A moment, as the admin API gives it.
pub fn moment(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

/// The time from `earlier` to `later`, in its two largest units.
pub fn span(earlier: SystemTime, later: SystemTime) -> String {
    let seconds = later.duration_since(earlier).unwrap_or_default().as_secs();
    if seconds == 0 {
        return "<1s".into();
    }
    let all = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    all.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
