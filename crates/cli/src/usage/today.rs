//! Prints today's requests, tokens and cost, each beside its limit.

use std::collections::BTreeMap;
use std::io;

use greenroom_api::{DailyTotals, Limits, TodayUsage, TokenTotals};

use super::figures::{Inexact, cell_with_limit, dollars};
use crate::output::{self, Cell, TextTable};

/// Prints the tables of requests, and those of tokens and cost if models are in use.
pub fn print(usage: &TodayUsage) -> io::Result<()> {
    output::print("Requests today (UTC)")?;
    print_table(&["user", "group", "today", "this minute"], &usage.users, |row| {
        let group = row.quota.as_ref().and_then(|quota| quota.group.as_deref());
        [Cell::optional(group)].into_iter().chain(request_cells(row)).collect()
    })?;
    print_table(&["group", "today", "this minute"], &usage.groups, request_cells)?;
    print_table(&["server", "today"], &usage.servers, |row| {
        vec![Cell::number(Some(row.requests_today))]
    })?;

    let mut accounts = usage.users.values().chain(usage.groups.values());
    if usage.models.is_empty() && !accounts.any(concerns_models) {
        return Ok(());
    }
    output::print("\nTokens and cost")?;
    for (title, accounts) in [("user", &usage.users), ("group", &usage.groups)] {
        let titles = [title, "tokens today", "cost today", "tokens this month", "cost this month"];
        print_table(&titles, accounts, budget_cells)?;
    }
    let titles = ["model", "calls today", "tokens in", "tokens out", "cost"];
    print_table(&titles, &usage.models, model_cells)?;
    usage.models.values().map(|row| tokens_today(row).1).sum::<Inexact>().print_legend()
}

fn print_table(
    titles: &[&str],
    rows: &BTreeMap<String, DailyTotals>,
    cells: impl Fn(&DailyTotals) -> Vec<Cell>,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let rows =
        rows.iter().map(|(name, row)| [Cell::text(name)].into_iter().chain(cells(row)).collect());
    output::print("")?;
    TextTable::new(titles, rows).print()
}

fn tokens_today(row: &DailyTotals) -> (TokenTotals, Inexact) {
    let used = row.tokens.unwrap_or_default();
    (used, Inexact { unpriced: used.unpriced_today, estimated: used.estimated_today })
}

fn limits(row: &DailyTotals) -> Limits {
    row.quota.as_ref().map(|quota| quota.limits).unwrap_or_default()
}

/// Returns true if the user or group has used tokens this month, or has a budget.
fn concerns_models(row: &DailyTotals) -> bool {
    let limits = limits(row);
    row.quota.as_ref().is_some_and(|quota| quota.tokens_this_month > 0)
        || limits.tokens_per_day.or(limits.tokens_per_month).is_some()
        || limits.cost_per_day.or(limits.cost_per_month).is_some()
}

fn request_cells(row: &DailyTotals) -> Vec<Cell> {
    let cell = |used: Option<u64>, limit| match used {
        Some(used) => cell_with_limit(used.to_string(), used, limit, |limit| limit.to_string()),
        None => Cell::number(used),
    };
    let this_minute = row.quota.as_ref().map(|quota| quota.requests_this_minute);
    vec![
        cell(Some(row.requests_today), limits(row).requests_per_day),
        cell(this_minute, limits(row).requests_per_minute),
    ]
}

fn budget_cells(row: &DailyTotals) -> Vec<Cell> {
    let ((used, today), limits) = (tokens_today(row), limits(row));
    let tokens = |inexact: Inexact, used, limit| {
        cell_with_limit(inexact.tokens(used), used, limit, |it| it.to_string())
    };
    let cost = |inexact: Inexact, used: Option<f64>, limit| {
        cell_with_limit(inexact.cost(used), used.unwrap_or_default(), limit, dollars)
    };
    let total = used.tokens_in_today.saturating_add(used.tokens_out_today);
    let mut cells = vec![
        tokens(today, total, limits.tokens_per_day),
        cost(today, used.cost_today, limits.cost_per_day),
    ];
    cells.extend(match &row.quota {
        Some(quota) => {
            let month = Inexact {
                unpriced: quota.unpriced_this_month,
                estimated: quota.estimated_this_month,
            };
            [
                tokens(month, quota.tokens_this_month, limits.tokens_per_month),
                cost(month, quota.cost_this_month, limits.cost_per_month),
            ]
        }
        None => [None::<u64>; 2].map(Cell::number),
    });
    cells
}

fn model_cells(row: &DailyTotals) -> Vec<Cell> {
    let (used, inexact) = tokens_today(row);
    let figures = [
        row.requests_today.to_string(),
        inexact.tokens(used.tokens_in_today),
        inexact.tokens(used.tokens_out_today),
        inexact.cost(used.cost_today),
    ];
    figures.map(Some).map(Cell::number).into()
}
