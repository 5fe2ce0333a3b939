//! Prints usage over a range of days.

use std::io;

use greenroom_api::{RangeRow, RangeUsage};
use serde_json::Value;

use super::figures::Inexact;
use crate::output::{self, Cell, TextTable};

/// Prints the total and the rows. Tokens and cost are shown only if a model was called.
pub fn print(usage: &RangeUsage) -> io::Result<()> {
    let total: u64 = usage.rows.iter().map(|row| row.requests).sum();
    output::print(&format!("Requests from {} to {} (UTC): {total}", usage.from, usage.to))?;
    if usage.rows.is_empty() {
        return Ok(());
    }
    let names = ["requests", "tokens in", "tokens out", "cost"];
    let shown = if usage.rows.iter().any(used_models) { names.len() } else { 1 };
    let titles = usage.by.iter().map(String::as_str).chain(names.into_iter().take(shown));
    let rows = usage.rows.iter().map(|row| {
        let keys =
            usage.by.iter().map(|by| Cell::optional(row.columns.get(by).and_then(Value::as_str)));
        keys.chain(figures(row).into_iter().take(shown)).collect()
    });
    output::print("")?;
    TextTable::new(&titles.collect::<Vec<_>>(), rows).print()?;
    usage.rows.iter().map(inexact).sum::<Inexact>().print_legend()
}

fn inexact(row: &RangeRow) -> Inexact {
    Inexact { unpriced: row.unpriced, estimated: row.estimated }
}

fn all_tokens_in(row: &RangeRow) -> u64 {
    row.tokens_in.saturating_add(row.tokens_cache_read).saturating_add(row.tokens_cache_write)
}

fn used_models(row: &RangeRow) -> bool {
    [all_tokens_in(row), row.tokens_out, row.unpriced, row.estimated] != [0; 4]
}

fn figures(row: &RangeRow) -> [Cell; 4] {
    let inexact = inexact(row);
    let figures = [
        row.requests.to_string(),
        inexact.tokens(all_tokens_in(row)),
        inexact.tokens(row.tokens_out),
        inexact.cost(row.cost),
    ];
    figures.map(Some).map(Cell::number)
}
