//! Formats tokens and cost for a person, and marks every figure that is not exact.

use std::io;

use crate::output::{self, Cell, Severity};

/// The numbers of calls that make a figure inexact.
#[derive(Clone, Copy, Default)]
pub struct Inexact {
    pub unpriced: u64,
    pub estimated: u64,
}

impl Inexact {
    /// Formats a number of tokens, with `~` if it includes an estimate.
    pub fn tokens(self, tokens: u64) -> String {
        self.mark_estimate(tokens.to_string(), tokens == 0)
    }

    /// Formats a cost, with `~` if it includes an estimate and `+` if it leaves calls out.
    pub fn cost(self, cost: Option<f64>) -> String {
        match cost {
            None => "no price".into(),
            Some(cost) if self.unpriced == 0 => self.mark_estimate(dollars(cost), cost == 0.0),
            Some(cost) => self.mark_estimate(dollars(cost), cost == 0.0) + "+",
        }
    }

    fn mark_estimate(self, figure: String, is_zero: bool) -> String {
        match self.estimated {
            0 => figure,
            _ if is_zero => "unknown".into(),
            _ => format!("~{figure}"),
        }
    }

    /// Prints what the marks mean, if there are any.
    pub fn print_legend(self) -> io::Result<()> {
        let notes = [
            (self.estimated, "~ includes an estimate for", "whose usage was not reported"),
            (self.unpriced, "+ leaves out", "with no price in `pricing`"),
        ];
        let notes = notes.into_iter().filter(|(calls, ..)| *calls > 0);
        let notes: String = notes
            .map(|(calls, mark, why)| {
                format!("\n{mark} {} {why}", output::count(calls as usize, "call"))
            })
            .collect();
        if notes.is_empty() { Ok(()) } else { output::print(&notes) }
    }
}

impl std::iter::Sum for Inexact {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            unpriced: sum.unpriced + more.unpriced,
            estimated: sum.estimated + more.estimated,
        })
    }
}

/// Formats an amount to the cent, or to three significant digits if that is finer.
pub fn dollars(amount: f64) -> String {
    let places = if amount > 0.0 { (2.0 - amount.log10().floor()).max(2.0) as usize } else { 2 };
    let text = format!("${amount:.places$}");
    let (cents, finer) = text.split_at(text.len() - (places - 2));
    [cents, finer.trim_end_matches('0')].concat()
}

/// Returns a cell with `shown` beside its limit, in red once `used` has reached that.
pub fn cell_with_limit<T: PartialOrd + Copy>(
    shown: String,
    used: T,
    limit: Option<T>,
    format: impl Fn(T) -> String,
) -> Cell {
    let Some(limit) = limit else { return Cell::number(Some(shown)) };
    let cell = Cell::number(Some(format!("{shown} of {}", format(limit))));
    if used >= limit { cell.colored(Severity::Error) } else { cell }
}
