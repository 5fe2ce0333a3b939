//! Today's requests, tokens and cost, each beside its limit.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;

use super::figures::{Doubts, against, dollars};
use crate::cli::output::{self, Cell, Table};

type Accounts = BTreeMap<String, Account>;

#[derive(Deserialize)]
pub struct Today {
    users: Accounts,
    groups: Accounts,
    servers: Accounts,
    models: Accounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Account {
    group: Option<String>,
    requests_today: u64,
    tokens_in_today: u64,
    tokens_out_today: u64,
    #[serde(rename = "costTodayUSD")]
    cost_today: Option<f64>,
    unpriced_today: u64,
    estimated_today: u64,
    /// From here on, known only for those in the config.
    requests_this_minute: Option<u64>,
    tokens_this_month: Option<u64>,
    #[serde(rename = "costThisMonthUSD")]
    cost_this_month: Option<f64>,
    unpriced_this_month: u64,
    estimated_this_month: u64,
    limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    requests_per_minute: Option<u64>,
    requests_per_day: Option<u64>,
    tokens_per_day: Option<u64>,
    tokens_per_month: Option<u64>,
    #[serde(rename = "costPerDayUSD")]
    cost_per_day: Option<f64>,
    #[serde(rename = "costPerMonthUSD")]
    cost_per_month: Option<f64>,
}

impl Today {
    pub fn print(&self) -> io::Result<()> {
        output::say("Requests today (UTC)")?;
        print(&["user", "group", "today", "this minute"], &self.users, |account| {
            [Cell::maybe(account.group.as_deref())].into_iter().chain(account.requests()).collect()
        })?;
        print(&["group", "today", "this minute"], &self.groups, |account| {
            account.requests().into()
        })?;
        print(&["server", "today"], &self.servers, |account| {
            vec![Cell::number(Some(account.requests_today))]
        })?;

        let mut accounts = self.users.values().chain(self.groups.values());
        if self.models.is_empty() && !accounts.any(Account::concerns_models) {
            return Ok(());
        }
        output::say("\nTokens and cost")?;
        for (title, accounts) in [("user", &self.users), ("group", &self.groups)] {
            let titles =
                [title, "tokens today", "cost today", "tokens this month", "cost this month"];
            print(&titles, accounts, Account::budgets)?;
        }
        print(
            &["model", "calls today", "tokens in", "tokens out", "cost"],
            &self.models,
            Account::calls,
        )?;
        self.models.values().map(Account::doubts).sum::<Doubts>().explain()
    }
}

fn print(
    titles: &[&str],
    rows: &Accounts,
    cells: impl Fn(&Account) -> Vec<Cell>,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let rows = rows
        .iter()
        .map(|(name, account)| [Cell::text(name)].into_iter().chain(cells(account)).collect());
    output::say("")?;
    Table::new(titles, rows).print()
}

impl Account {
    fn doubts(&self) -> Doubts {
        Doubts { unpriced: self.unpriced_today, estimated: self.estimated_today }
    }

    fn doubts_this_month(&self) -> Doubts {
        Doubts { unpriced: self.unpriced_this_month, estimated: self.estimated_this_month }
    }

    fn concerns_models(&self) -> bool {
        let limits = &self.limits;
        self.tokens_this_month > Some(0)
            || limits.tokens_per_day.or(limits.tokens_per_month).is_some()
            || limits.cost_per_day.or(limits.cost_per_month).is_some()
    }

    fn requests(&self) -> [Cell; 2] {
        let cell = |used: Option<u64>, limit| match used {
            Some(used) => against(used.to_string(), used, limit, |limit| limit.to_string()),
            None => Cell::number(used),
        };
        [
            cell(Some(self.requests_today), self.limits.requests_per_day),
            cell(self.requests_this_minute, self.limits.requests_per_minute),
        ]
    }

    fn budgets(&self) -> Vec<Cell> {
        let (today, month, limits) = (self.doubts(), self.doubts_this_month(), &self.limits);
        let tokens = |doubts: Doubts, used, limit| {
            against(doubts.tokens(used), used, limit, |it| it.to_string())
        };
        let cost = |doubts: Doubts, used: Option<f64>, limit| {
            against(doubts.cost(used), used.unwrap_or_default(), limit, dollars)
        };
        let mut cells = vec![
            tokens(
                today,
                self.tokens_in_today.saturating_add(self.tokens_out_today),
                limits.tokens_per_day,
            ),
            cost(today, self.cost_today, limits.cost_per_day),
        ];
        cells.extend(match self.tokens_this_month {
            Some(used) => [
                tokens(month, used, limits.tokens_per_month),
                cost(month, self.cost_this_month, limits.cost_per_month),
            ],
            None => [None::<u64>; 2].map(Cell::number),
        });
        cells
    }

    fn calls(&self) -> Vec<Cell> {
        let doubts = self.doubts();
        let figures = [
            self.requests_today.to_string(),
            doubts.tokens(self.tokens_in_today),
            doubts.tokens(self.tokens_out_today),
            doubts.cost(self.cost_today),
        ];
        figures.map(Some).map(Cell::number).into()
    }
}
