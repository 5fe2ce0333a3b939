//! Copies a single node's counters and records into Redis. It may be stopped and run again.

use crate::calendar::SECONDS_PER_DAY;
use crate::{DAYS_KEPT, Records, Redis, Store, StoreError, counters};

/// The numbers of counters and records that a migration has copied for the first time.
pub struct Migrated {
    pub counters: usize,
    pub records: usize,
}

/// Copies what has not been copied before. `source` names the data directory, and is the same for
/// any copy of it.
pub async fn migrate(store: &Store, source: &str, redis: &Redis) -> Result<Migrated, StoreError> {
    let counters = counters::migrate(store, source, redis).await?;
    // A record that the cluster has removed since must not come back.
    let marks = redis.key(&format!("migrated:{source}:records"));
    let mut records = 0;
    for record in Records::open(store, None).everything()? {
        let path = format!("{}:{}", record.table, record.key);
        if redis.query(redis::cmd("SISMEMBER").arg(&marks).arg(&path)).await? {
            continue;
        }
        records += usize::from(record.offer_to(redis).await?);
        redis.query::<()>(redis::cmd("SADD").arg(&marks).arg(path)).await?;
        redis
            .query::<()>(redis::cmd("EXPIRE").arg(&marks).arg(DAYS_KEPT * SECONDS_PER_DAY))
            .await?;
    }
    Ok(Migrated { counters, records })
}
