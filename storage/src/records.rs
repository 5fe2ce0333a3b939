//! Stores small records that every node must see: in the data directory on one node, and in Redis
//! on several.
//!
//! `Ok(None)` means that a record is not there. An error means that nobody can tell whether it is.

use std::time::Duration;

use greenroom_util::clock::unix_millis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::redis::Expect;
use crate::{ClockReadings, Redis, Store, StoreError, Table};

/// A key-value store with tables and optional expiry. Redis holds a record as it is given, so a
/// secret must be sealed first. The name of a table must have no `:`.
#[derive(Clone)]
pub struct Records(Backend);

#[derive(Clone)]
enum Backend {
    Disk(Table),
    Redis(Redis),
}

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    text: String,
    /// When the record expires, in milliseconds since 1970.
    expires: Option<u64>,
    /// The time to live that the record was given, in milliseconds.
    #[serde(rename = "life", default, skip_serializing_if = "Option::is_none")]
    ttl: Option<u64>,
}

/// How far the clock may be set back, in milliseconds, without ending a record that is new.
const CLOCK_TOLERANCE: u64 = 3_600_000;

impl StoredRecord {
    fn is_live(&self) -> bool {
        let now = unix_millis();
        self.is_live_between(now, now)
    }

    /// Returns true if the record is live at some time from `earliest` to `latest`. A record that
    /// was written while the clock was far ahead must not outlive its purpose, as a lock would. So
    /// it is not live at a time that is more than its TTL before it was written.
    fn is_live_between(&self, earliest: u64, latest: u64) -> bool {
        let Some(expires) = self.expires else { return true };
        let from = |ttl: u64| expires.saturating_sub(ttl.saturating_mul(2) + CLOCK_TOLERANCE);
        earliest < expires && self.ttl.map_or(0, from) <= latest
    }
}

fn path(table: &str, key: &str) -> String {
    format!("{table}:{key}")
}

/// Runs `work` on a thread that may wait for the disk.
async fn on_disk<T: Send + 'static>(
    disk: &Table,
    work: impl FnOnce(Table) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let disk = disk.clone();
    tokio::task::spawn_blocking(move || work(disk)).await.map_err(std::io::Error::other)?
}

/// A record of any table, still in its stored form.
pub(crate) struct RawRecord {
    pub table: String,
    pub key: String,
    stored: StoredRecord,
}

impl RawRecord {
    /// Writes the record to Redis. Returns false if Redis has one of its own, which is kept.
    pub async fn offer_to(self, redis: &Redis) -> Result<bool, StoreError> {
        let Self { table, key, stored: StoredRecord { text, expires, .. } } = self;
        let ttl = expires.map(|expires| expires.saturating_sub(unix_millis()).max(1));
        Ok(redis.write_record(&table, &key, Expect::Exactly(None), Some(text), ttl).await?)
    }
}

impl Records {
    /// Opens the records in Redis if it is given, and otherwise those in the data directory.
    pub fn open(store: &Store, redis: Option<&Redis>) -> Self {
        Self(match redis {
            Some(redis) => Backend::Redis(redis.clone()),
            None => Backend::Disk(store.table("records")),
        })
    }

    /// Returns when Redis was last found to have lost its state, in milliseconds since 1970. A
    /// record from before then may be missing although nobody removed it.
    pub fn lost_at(&self) -> Option<u64> {
        match &self.0 {
            Backend::Disk(_) => None,
            Backend::Redis(redis) => redis.emptied_at(),
        }
    }

    /// Returns whether Redis has gone back to an older snapshot, so that a record may be outdated.
    pub fn is_rolled_back(&self) -> bool {
        matches!(&self.0, Backend::Redis(redis) if redis.rolled_back_at().is_some())
    }

    /// Returns a record, or `None` if it does not exist or has expired.
    pub async fn get<T: DeserializeOwned>(
        &self,
        table: &str,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.read(table, key).await?.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    /// Writes a record, which without a `ttl` stays until it is removed. The disk has it at the
    /// store's next flush.
    pub async fn put(
        &self,
        table: &str,
        key: &str,
        record: &impl Serialize,
        ttl: Option<Duration>,
    ) -> Result<(), StoreError> {
        let text = serde_json::to_string(record)?;
        self.write(table, key, Expect::Anything, Some(text), ttl).await.map(drop)
    }

    /// Removes a record, if it exists.
    pub async fn remove(&self, table: &str, key: &str) -> Result<(), StoreError> {
        self.write(table, key, Expect::Anything, None, None).await.map(drop)
    }

    /// Replaces `old` with `new` in one step, where `None` means no record. Returns false if the
    /// record is not `old`.
    pub async fn swap<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        table: &str,
        key: &str,
        old: Option<&T>,
        new: Option<&T>,
        ttl: Option<Duration>,
    ) -> Result<bool, StoreError> {
        // Equal records may differ in their text, as when a later release wrote one.
        let found = if old.is_some() { self.read(table, key).await? } else { None };
        if found.as_deref().map(serde_json::from_str::<T>).transpose()?.as_ref() != old {
            return Ok(false);
        }
        let new = new.map(serde_json::to_string).transpose()?;
        self.write(table, key, Expect::Exactly(found.as_deref()), new, ttl).await
    }

    /// Waits until the disk has what was written, or has failed to take it. In that case it is
    /// served from memory, and the store's owner goes on trying. With Redis there is nothing to
    /// wait for.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let Backend::Disk(disk) = self.0.clone() else { return Ok(()) };
        let flushed = tokio::task::spawn_blocking(move || drop(disk.flush())).await;
        Ok(flushed.map_err(std::io::Error::other)?)
    }

    /// Returns all records of a table, in the order of their keys.
    pub async fn scan<T: DeserializeOwned>(
        &self,
        table: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let mut texts = match &self.0 {
            Backend::Redis(redis) => redis.scan_records(table).await?,
            Backend::Disk(disk) => {
                let (start, mut texts) = (path(table, ""), Vec::new());
                on_disk(disk, move |disk| {
                    for entry in disk.scan::<StoredRecord>(start.as_bytes()) {
                        let (path, stored) = entry?;
                        let Some(key) = path.strip_prefix(start.as_bytes()) else { break };
                        if stored.is_live() {
                            texts.push((String::from_utf8_lossy(key).into_owned(), stored.text));
                        }
                    }
                    Ok(texts)
                })
                .await?
            }
        };
        texts.sort();
        texts.dedup_by(|a, b| a.0 == b.0);
        texts.into_iter().map(|(key, text)| Ok((key, serde_json::from_str(&text)?))).collect()
    }

    /// Returns every live record in the data directory.
    pub(crate) fn everything(&self) -> Result<Vec<RawRecord>, StoreError> {
        let Backend::Disk(disk) = &self.0 else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for entry in disk.scan::<StoredRecord>(&[]) {
            let (path, stored) = entry?;
            if let Some((table, key)) = String::from_utf8_lossy(&path).split_once(':')
                && stored.is_live()
            {
                all.push(RawRecord { table: table.into(), key: key.into(), stored });
            }
        }
        Ok(all)
    }

    /// Frees the disk of what has expired by all of `readings`. Redis does that by itself.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let Backend::Disk(disk) = &self.0 else { return Ok(()) };
        let [earliest, latest] = [readings.earliest, readings.latest].map(|time| time * 1000);
        let is_over = |stored: StoredRecord| !stored.is_live_between(earliest, latest);
        for entry in disk.scan::<StoredRecord>(&[]) {
            let (path, stored) = entry?;
            if is_over(stored) {
                disk.put_if(&path, None::<&StoredRecord>, |it| it.is_some_and(is_over))?;
            }
        }
        Ok(())
    }

    async fn read(&self, table: &str, key: &str) -> Result<Option<String>, StoreError> {
        Ok(match &self.0 {
            Backend::Redis(redis) => redis.read_record(table, key).await?,
            Backend::Disk(disk) => {
                let path = path(table, key);
                on_disk(disk, |disk| disk.get(path))
                    .await?
                    .filter(StoredRecord::is_live)
                    .map(|it| it.text)
            }
        })
    }

    async fn write(
        &self,
        table: &str,
        key: &str,
        expect: Expect<'_>,
        text: Option<String>,
        ttl: Option<Duration>,
    ) -> Result<bool, StoreError> {
        // A century is within what Redis and Lua can add to the time.
        let ttl = ttl.map(|ttl| ttl.as_millis().clamp(1, 3_200_000_000_000) as u64);
        match &self.0 {
            Backend::Redis(redis) => Ok(redis.write_record(table, key, expect, text, ttl).await?),
            Backend::Disk(disk) => {
                let new = text.map(|text| StoredRecord {
                    text,
                    expires: ttl.map(|ttl| unix_millis() + ttl),
                    ttl,
                });
                let path = path(table, key);
                let expected = match (expect, &new) {
                    (Expect::Anything, Some(new)) => return disk.put(path, new).map(|()| true),
                    (Expect::Anything, None) => return disk.remove(path).map(|()| true),
                    (Expect::Exactly(text), _) => text.map(str::to_owned),
                };
                let is_expected = move |found: Option<StoredRecord>| {
                    found.filter(StoredRecord::is_live).map(|it| it.text) == expected
                };
                on_disk(disk, move |disk| disk.put_if(path.as_bytes(), new.as_ref(), is_expected))
                    .await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_neither_deletes_a_record_nor_prolongs_one() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let (table, now, day) = (store.table("records"), unix_millis(), 86_400_000);
        for (key, written) in [("a:ahead", now + 40 * day), ("a:new", now), ("a:old", now - day)] {
            let ttl = 600_000;
            let stored =
                StoredRecord { text: "1".into(), expires: Some(written + ttl), ttl: Some(ttl) };
            table.put(key, &stored).unwrap();
        }
        let records = Records::open(&store, None);
        let live: Vec<_> = records.everything().unwrap().into_iter().map(|it| it.key).collect();
        assert_eq!(live, ["new"]);

        let kept_after = |days_ahead: u64| {
            let (earliest, latest) = (now / 1000, (now + days_ahead * day) / 1000);
            records.prune(ClockReadings { earliest, latest }).unwrap();
            Vec::from_iter(table.scan::<StoredRecord>(&[]).map(|entry| entry.unwrap().0))
        };
        assert_eq!(kept_after(500), [&b"a:ahead"[..], b"a:new"]);
        assert_eq!(kept_after(0), [b"a:new"]);
    }
}
