//! Prints tables whose columns line up, whatever the width of their characters.

use std::io::{self, Write};

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::escape;

/// A table with a row of titles.
pub struct TextTable {
    titles: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
}

/// One cell of a table, whose text is already escaped.
pub struct Cell {
    text: String,
    style: Style,
    is_number: bool,
}

/// The meaning of a value, which decides its colour.
#[derive(Clone, Copy)]
pub enum Severity {
    Ok,
    Warning,
    Error,
}

impl Cell {
    /// Makes a cell of text.
    pub fn text(text: &str) -> Self {
        Self { text: escape(text), style: Style::new(), is_number: false }
    }

    /// Makes a cell of text, or of a dash if there is none.
    pub fn optional(text: Option<&str>) -> Self {
        Self::text(text.unwrap_or("-"))
    }

    /// Makes a cell whose column is aligned to the right.
    pub fn number(number: Option<impl ToString>) -> Self {
        Self { is_number: true, ..Self::optional(number.map(|it| it.to_string()).as_deref()) }
    }

    /// Gives the cell the colour of this severity.
    pub fn colored(self, severity: Severity) -> Self {
        let color = match severity {
            Severity::Ok => AnsiColor::Green,
            Severity::Warning => AnsiColor::Yellow,
            Severity::Error => AnsiColor::Red,
        };
        Self { style: color.on_default(), ..self }
    }
}

impl TextTable {
    /// Makes a table. The titles are shown in bold capitals.
    pub fn new(titles: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let title =
            |text: &&str| Cell { style: Style::new().bold(), ..Cell::text(&text.to_uppercase()) };
        Self { titles: titles.iter().map(title).collect(), rows: rows.into_iter().collect() }
    }

    /// Prints the table to stdout.
    pub fn print(&self) -> io::Result<()> {
        let lines = || std::iter::once(&self.titles).chain(&self.rows);
        let mut columns = vec![(0, false); self.titles.len()];
        for line in lines() {
            for ((width, to_right), cell) in columns.iter_mut().zip(line) {
                (*width, *to_right) = (cell.text.width().max(*width), *to_right || cell.is_number);
            }
        }
        // It drops the styles unless this is a terminal that wants them.
        let mut out = anstream::stdout().lock();
        for line in lines() {
            let padded = line.iter().zip(&columns).map(|(cell, &(width, to_right))| {
                let (Cell { text, style, .. }, gap) = (cell, " ".repeat(width - cell.text.width()));
                let text = format!("{style}{text}{style:#}");
                if to_right { gap + &text } else { text + &gap }
            });
            writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
