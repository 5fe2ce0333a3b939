//! Usage over a range of days, totalled by the columns that were asked for.

use std::collections::BTreeMap;

use greenroom_storage::{DAYS_KEPT, Day, Part, Tally, Usage};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::Asked;
use crate::admin::AdminError;
use crate::gateway::Gateway;
use crate::{access, clock};

const COLUMNS: [&str; 5] = ["day", "user", "group", "server", "model"];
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

fn figures(tally: &Tally) -> [Value; FIGURES.len()] {
    let Tally { requests, input, output, cache_read, cache_write, unpriced, estimated, .. } =
        *tally;
    [
        requests.into(),
        input.into(),
        output.into(),
        cache_read.into(),
        cache_write.into(),
        tally.dollars().into(),
        unpriced.into(),
        estimated.into(),
    ]
}

#[derive(Serialize, ToSchema)]
#[schema(as = UsageOverDays)]
pub struct Report {
    from: String,
    to: String,
    by: Vec<&'static str>,
    /// Each has the columns of `by`, and `requests`, `tokensIn` (not cached), `tokensOut`, `tokensCacheRead`,
    /// `tokensCacheWrite`, `costUSD`, and the counts of `unpriced` and `estimated` calls.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
}

fn day(name: &str, text: Option<&str>, default: Day) -> Result<Day, AdminError> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(default) };
    Day::parse(text)
        .ok_or_else(|| AdminError::Invalid(format!("`{name}` must be a date such as 2026-11-30")))
}

/// Those that `by` names, each once.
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

fn cell(row: &Usage, column: &str) -> Option<String> {
    match (column, &row.part) {
        ("day", _) => Some(row.day.date().to_string()),
        ("user", _) => Some(access::subject(&row.account.principal).into()),
        ("group", _) => row.account.group.as_deref().map(Into::into),
        (_, Part::Server(name) | Part::Model(name)) => Some(name.to_string()),
        (_, Part::All) => None,
    }
}

pub async fn report(gateway: &'static Gateway, asked: &Asked) -> Result<Report, AdminError> {
    let now = clock::now();
    let to = day("to", asked.to.as_deref(), Day::of(now))?;
    let from = day("from", asked.from.as_deref(), to)?;
    if from > to {
        return Err(AdminError::Invalid("`from` is after `to`".into()));
    } else if to.0 + DAYS_KEPT <= Day::of(now).0 {
        return Err(AdminError::Invalid(format!(
            "usage is kept for {DAYS_KEPT} days, and this range is older"
        )));
    }
    let by = columns(asked.by.as_deref().unwrap_or_default())?;
    let parts = (by.contains(&"server"), by.contains(&"model"));
    if parts == (true, true) {
        return Err(AdminError::Invalid(
            "`by` takes `server` or `model`, since no request has both".into(),
        ));
    }

    let usage = gateway.counters.usage(from..=to, now).await?;
    // A request has a row of its own, and one more for each server or model that it reached.
    let wanted = |row: &&Usage| {
        parts == (matches!(row.part, Part::Server(_)), matches!(row.part, Part::Model(_)))
    };
    let mut totals: BTreeMap<Vec<Option<String>>, Tally> = BTreeMap::new();
    for row in usage.iter().filter(wanted) {
        *totals.entry(by.iter().map(|column| cell(row, column)).collect()).or_default() +=
            &row.tally;
    }
    let rows = totals.into_iter().map(|(cells, tally)| {
        let values = cells.into_iter().map(Value::from).chain(figures(&tally));
        by.iter().chain(&FIGURES).map(|name| name.to_string()).zip(values).collect()
    });
    Ok(Report {
        from: from.date().to_string(),
        to: to.date().to_string(),
        rows: rows.collect(),
        by,
    })
}

impl Report {
    pub fn csv(&self) -> Result<Vec<u8>, csv::Error> {
        let names = || self.by.iter().chain(&FIGURES);
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(names())?;
        for row in &self.rows {
            writer.write_record(names().map(|name| match &row[*name] {
                Value::String(text) => inert(text),
                Value::Null => String::new(),
                figure => figure.to_string(),
            }))?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula { format!("'{text}") } else { text.into() }
}
