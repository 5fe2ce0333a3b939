//! Reports usage over a range of days, totalled by the columns that were asked for.

use std::collections::BTreeMap;

use greenroom_api::{RangeRow, RangeUsage};
use greenroom_config::principal_id;
use greenroom_storage::{Counters, DAYS_KEPT, Day, Usage, UsagePart, UsageRow};
use greenroom_util::clock;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::IntoParams;

use crate::error::AdminError;

/// These are the columns that rows can be totalled by.
const COLUMNS: [&str; 5] = ["day", "user", "group", "server", "model"];
/// These are the fields of a [`RangeRow`], in their order in the CSV.
const FIGURES: [&str; 8] = [
    "requests",
    "tokensIn",
    "tokensOut",
    "tokensCacheRead",
    "tokensCacheWrite",
    "costUSD",
    "unpriced",
    "estimated",
];

/// The query parameters of the usage route.
#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// This is the first day, as YYYY-MM-DD in UTC. The default is `to`.
    from: Option<String>,
    /// This is the last day, which is included. The default is today.
    to: Option<String>,
    /// Rows are totalled by any of `day`, `user`, `group`, and `server` or `model`, with commas
    /// between.
    by: Option<String>,
    /// The format is `json` or `csv`.
    pub format: Option<String>,
}

fn range_row(columns: Map<String, Value>, total: &Usage) -> RangeRow {
    RangeRow {
        columns,
        requests: total.requests,
        tokens_in: total.input,
        tokens_out: total.output,
        tokens_cache_read: total.cache_read,
        tokens_cache_write: total.cache_write,
        cost: total.dollars(),
        unpriced: total.unpriced,
        estimated: total.estimated,
    }
}

fn day(name: &str, text: Option<&str>, default: Day) -> Result<Day, AdminError> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(default) };
    Day::parse(text)
        .ok_or_else(|| AdminError::Invalid(format!("`{name}` must be a date such as 2026-11-30")))
}

/// Returns the columns that `by` names, each once.
fn columns(by: &str) -> Result<Vec<&'static str>, AdminError> {
    let mut columns = Vec::new();
    for name in by.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let unknown =
            || AdminError::Invalid(format!("`by` takes {}, not {name:?}", COLUMNS.join(", ")));
        let column = COLUMNS.into_iter().find(|column| *column == name).ok_or_else(unknown)?;
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    Ok(columns)
}

fn cell(row: &UsageRow, column: &str) -> Option<String> {
    match (column, &row.part) {
        ("day", _) => Some(row.day.date().to_string()),
        ("user", _) => Some(principal_id::subject(&row.account.principal).into()),
        ("group", _) => row.account.group.as_deref().map(Into::into),
        (_, UsagePart::Server(name) | UsagePart::Model(name)) => Some(name.to_string()),
        (_, UsagePart::All) => None,
    }
}

/// Checks the query, and returns the totals that it asks for.
pub async fn report(counters: &Counters, query: &UsageQuery) -> Result<RangeUsage, AdminError> {
    let now = clock::now();
    let to = day("to", query.to.as_deref(), Day::of(now))?;
    let from = day("from", query.from.as_deref(), to)?;
    if from > to {
        return Err(AdminError::Invalid("`from` is after `to`".into()));
    } else if to.0 + DAYS_KEPT <= Day::of(now).0 {
        return Err(AdminError::Invalid(format!(
            "usage is kept for {DAYS_KEPT} days, and this range is older"
        )));
    }
    let by = columns(query.by.as_deref().unwrap_or_default())?;
    let parts = (by.contains(&"server"), by.contains(&"model"));
    if parts == (true, true) {
        return Err(AdminError::Invalid(
            "`by` takes `server` or `model`, since no request has both".into(),
        ));
    }

    let mut totals: BTreeMap<Vec<Option<String>>, Usage> = BTreeMap::new();
    let add = |row: UsageRow| {
        // A request has a row of its own, and one more for each server or model that it reached.
        let part = &row.part;
        if parts == (matches!(part, UsagePart::Server(_)), matches!(part, UsagePart::Model(_))) {
            let cells = by.iter().map(|column| cell(&row, column)).collect();
            *totals.entry(cells).or_default() += &row.usage;
        }
    };
    counters.visit_usage(from..=to, now, add).await?;
    let rows = totals.into_iter().map(|(cells, total)| {
        let names = by.iter().map(|name| name.to_string());
        range_row(names.zip(cells.into_iter().map(Value::from)).collect(), &total)
    });
    Ok(RangeUsage {
        from: from.date().to_string(),
        to: to.date().to_string(),
        rows: rows.collect(),
        by: by.into_iter().map(String::from).collect(),
    })
}

/// Writes the report as CSV, with the names of the JSON fields as its header.
pub fn csv(report: &RangeUsage) -> Result<Vec<u8>, csv::Error> {
    let names = || report.by.iter().map(String::as_str).chain(FIGURES);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(names())?;
    for row in &report.rows {
        let row = json!(row);
        writer.write_record(names().map(|name| match &row[name] {
            Value::String(text) => escape_formula(text),
            Value::Null => String::new(),
            figure => figure.to_string(),
        }))?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

/// Puts an apostrophe before text that starts like a formula, which a spreadsheet would otherwise
/// run.
fn escape_formula(text: &str) -> String {
    let formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula { format!("'{text}") } else { text.into() }
}
