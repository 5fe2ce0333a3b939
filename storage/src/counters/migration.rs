//! Adds a data directory's counts to those in Redis. Redis remembers how much of each it has taken
//! from that directory, so only the rest is ever added.

use super::account::DAYS_KEPT;
use super::disk;
use super::ledger::{Count, Counter};
use super::script::{self, COPY, MAX_PER_SCRIPT};
use crate::calendar::SECONDS_PER_DAY;
use crate::{Redis, Store, StoreError};

/// Adds the store's counts to Redis, and returns how many counters had something to add.
pub(crate) async fn migrate(
    store: &Store,
    source: &str,
    redis: &Redis,
) -> Result<usize, StoreError> {
    let marks = redis.key(&format!("migrated:{source}:counters"));
    let records = store.shelf(disk::TABLE).scan::<Count>(&[]).map(|entry| Ok(entry?.1));
    let records: Vec<Count> = records.collect::<Result<_, StoreError>>()?;
    let field = |Count { counter, period, .. }: &Count| {
        serde_json::to_string::<(&u64, &Counter)>(&(period, counter))
    };
    let mut copied = 0;
    for some in records.chunks(MAX_PER_SCRIPT) {
        let fields: Vec<String> = some.iter().map(field).collect::<Result<_, _>>()?;
        let taken: Vec<Option<String>> =
            redis.query(redis::cmd("HMGET").arg(&marks).arg(&fields)).await?;
        let mut script = COPY.key(&marks);
        script.arg(DAYS_KEPT * SECONDS_PER_DAY);
        for ((record, field), taken) in some.iter().zip(fields).zip(taken) {
            let taken = taken.unwrap_or_default();
            let mut total = script::decode(&taken);
            let usage = record.usage.beyond(&total);
            if usage != Default::default() {
                total += &usage;
                script::push_count(&mut script, redis, &Count { usage, ..record.clone() });
                script.arg(field).arg(taken).arg(script::encode(&total));
            }
        }
        copied += redis.invoke::<usize>(&script).await?;
    }
    Ok(copied)
}
