//! Reads all of the current totals from Redis, a page at a time so that it is never busy for long.

use foldhash::HashMap;

use super::ledger::Count;
use super::script;
use crate::{Day, Outage, Redis, StoreError};

const PAGE_SIZE: usize = 1000;
/// The most pages that one scan of the meters reads.
const MAX_PAGES: usize = 200;

/// Returns the meters of the windows that `now` is in.
pub async fn meters(redis: &Redis, now: u64) -> Result<Vec<Count>, Outage> {
    let prefix = redis.key("meter:");
    let escaped: String = prefix.chars().flat_map(|char| ['\\', char]).collect();
    let parse = |(key, value): (String, Option<String>)| {
        let counter = script::parse_meter(key.strip_prefix(&prefix)?)?;
        let (period, figures) = value.as_deref()?.split_once(' ')?;
        let period = period.parse().ok().filter(|period| *period == counter.period(now))?;
        Some(Count { counter, period, usage: script::decode(figures) })
    };
    let (mut cursor, mut counts) = (0, Vec::new());
    for _ in 0..MAX_PAGES {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(format!("{escaped}*")).arg("COUNT").arg(PAGE_SIZE);
        let (next, keys): (u64, Vec<String>) = redis.query(&scan).await?;
        if !keys.is_empty() {
            let values: Vec<Option<String>> = redis.query(redis::cmd("MGET").arg(&keys)).await?;
            counts.extend(keys.into_iter().zip(values).filter_map(parse));
        }
        if next == 0 {
            break;
        }
        cursor = next;
    }
    Ok(counts)
}

/// Returns all rows of a day's usage.
pub async fn usage(redis: &Redis, day: Day) -> Result<Vec<Count>, StoreError> {
    // A scan may return a field twice.
    let (mut cursor, mut rows) = (0, HashMap::default());
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(script::usage_key(redis, day)).arg(cursor).arg("COUNT").arg(PAGE_SIZE);
        let (next, page): (u64, Vec<(String, String)>) = redis.query(&scan).await?;
        rows.extend(page);
        if next == 0 {
            break;
        }
        cursor = next;
    }
    let parse = |(field, figures): (String, String)| {
        let counter = serde_json::from_str(&field)?;
        Ok(Count { counter, period: day.0, usage: script::decode(&figures) })
    };
    rows.into_iter().map(parse).collect()
}
