//! Adds a data directory's counts to those in Redis. Redis remembers how much of each it has taken
//! from that directory, so only the rest is ever added.
//!
//! Redis may lose that record while nodes restore the totals that include the counts. So the
//! directory keeps it too, and a count that Redis has forgotten is restored, not added again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::DAYS_KEPT;
use super::ledger::{Count, Counter};
use super::packed::PackedDays;
use super::saved::SavedCounters;
use super::script::{self, COPY, MAX_PER_SCRIPT};
use crate::calendar::SECONDS_PER_DAY;
use crate::{Redis, Store, StoreError, Usage};

/// The receipts of the meters are stored as those of this day.
const METERS: u64 = u64::MAX;

/// The data directory's record of one count that has been copied.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Receipt {
    /// How much of the count Redis has taken.
    taken: Usage,
    /// The counter's total in Redis afterwards.
    total: Usage,
}

/// Adds the store's counts to Redis a day at a time, and returns how many counters had something to add.
pub(crate) async fn migrate(
    store: &Store,
    source: &str,
    redis: &Redis,
) -> Result<usize, StoreError> {
    let marks = redis.key(&format!("migrated:{source}:counters"));
    let saved = SavedCounters::open(store);
    let receipts = PackedDays(store.table(&format!("migrated counts:{}", redis.prefix())));
    let copy_day = async |day, records: Vec<Count>| {
        let mut own = BTreeMap::from_iter(receipts.read::<(String, Receipt)>(day)?);
        let copied = copy(redis, &marks, &records, &mut own).await;
        // What Redis has taken before a failure needs its receipts too.
        receipts.write(day, &Vec::from_iter(own)).and_then(|()| store.flush())?;
        copied
    };
    let (mut copied, mut first) = (copy_day(METERS, saved.meters()?).await?, 0);
    while let Some(day) = saved.next_day(first)? {
        copied += copy_day(day, saved.rows(day)?).await?;
        first = day + 1;
    }
    Ok(copied)
}

/// Adds what Redis lacks of these counts, and updates their receipts, which are kept by field.
async fn copy(
    redis: &Redis,
    marks: &str,
    records: &[Count],
    receipts: &mut BTreeMap<String, Receipt>,
) -> Result<usize, StoreError> {
    let field = |Count { counter, period, .. }: &Count| {
        serde_json::to_string::<(&u64, &Counter)>(&(period, counter))
    };
    let mut copied = 0;
    for some in records.chunks(MAX_PER_SCRIPT) {
        let fields: Vec<String> = some.iter().map(field).collect::<Result<_, _>>()?;
        let taken: Vec<Option<String>> =
            redis.query(redis::cmd("HMGET").arg(marks).arg(&fields)).await?;
        let mut script = COPY.key(marks);
        script.arg(DAYS_KEPT * SECONDS_PER_DAY);
        let (mut forgotten, mut sent) = (Vec::new(), Vec::new());
        for ((record, field), mark) in some.iter().zip(fields).zip(taken) {
            let mark = mark.unwrap_or_default();
            let marked = script::decode(&mark);
            let receipt = receipts.get(&field).copied().unwrap_or_default();
            let before = marked.at_least(&receipt.taken);
            if before != marked {
                forgotten.push(Count { usage: receipt.total, ..record.clone() });
            }
            let (usage, taken) = (record.usage.beyond(&before), before.at_least(&record.usage));
            if taken != marked || taken != receipt.taken {
                script::push_count(&mut script, redis, &Count { usage, ..record.clone() });
                script.arg(&field).arg(mark).arg(script::encode(&taken));
                sent.push((field, taken, taken != before));
            }
        }
        script::raise(redis, &forgotten).await?;
        let totals: Vec<Option<String>> = redis.invoke(&script).await?;
        for ((field, taken, is_new), total) in sent.into_iter().zip(totals) {
            if let Some(total) = total {
                receipts.insert(field, Receipt { taken, total: script::decode(&total) });
                copied += usize::from(is_new);
            }
        }
    }
    Ok(copied)
}
