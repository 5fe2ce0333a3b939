//! Columns that line up, whatever the width of their characters.

use std::io::{self, Write};

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::inert;

pub struct TextTable {
    titles: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
}

pub struct Cell {
    text: String,
    style: Style,
    is_number: bool,
}

#[derive(Clone, Copy)]
pub enum Mood {
    Good,
    Doubtful,
    Bad,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self { text: inert(text), style: Style::new(), is_number: false }
    }

    pub fn maybe(text: Option<&str>) -> Self {
        Self::text(text.unwrap_or("-"))
    }

    /// Its column is aligned to the right.
    pub fn number(number: Option<impl ToString>) -> Self {
        Self { is_number: true, ..Self::maybe(number.map(|it| it.to_string()).as_deref()) }
    }

    pub fn colored(self, mood: Mood) -> Self {
        let color = match mood {
            Mood::Good => AnsiColor::Green,
            Mood::Doubtful => AnsiColor::Yellow,
            Mood::Bad => AnsiColor::Red,
        };
        Self { style: color.on_default(), ..self }
    }
}

impl TextTable {
    pub fn new(titles: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let title =
            |text: &&str| Cell { style: Style::new().bold(), ..Cell::text(&text.to_uppercase()) };
        Self { titles: titles.iter().map(title).collect(), rows: rows.into_iter().collect() }
    }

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
