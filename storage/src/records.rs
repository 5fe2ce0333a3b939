//! Small records that every node must see: in the data directory on one node, and in Redis on several.
//!
//! `Ok(None)` says that a record is not there, and an error that nobody can tell.

use std::time::Duration;

use greenroom_util::clock::unix_millis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ClockReadings, Redis, Store, StoreError, Table};

/// Redis holds a record as it is given, so a secret must be sealed first. The name of a shelf has no `:`.
#[derive(Clone)]
pub struct Records(Side);

#[derive(Clone)]
enum Side {
    Disk(Table),
    Redis(Redis),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    text: String,
    /// Milliseconds since 1970.
    expires: Option<u64>,
    /// The life that it was given, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    life: Option<u64>,
}

/// How far the clock may be set back, in milliseconds, without ending a record that is new.
const CLOCK_TOLERANCE: u64 = 3_600_000;

impl Stored {
    fn is_live(&self) -> bool {
        let now = unix_millis();
        self.is_live_between(now, now)
    }

    /// A record that was written while the clock was far ahead must not outlive its purpose, as a
    /// lock would. So it is not live at a time that is more than its life before it was written.
    fn is_live_between(&self, earliest: u64, latest: u64) -> bool {
        let Some(expires) = self.expires else { return true };
        let from = |life: u64| expires.saturating_sub(life.saturating_mul(2) + CLOCK_TOLERANCE);
        earliest < expires && self.life.map_or(0, from) <= latest
    }
}

/// What must be there for a write to happen.
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Anything,
    Exactly(Option<&'a str>),
}

fn path(shelf: &str, key: &str) -> String {
    format!("{shelf}:{key}")
}

/// A record of any shelf, as it is.
pub(crate) struct Raw {
    pub shelf: String,
    pub key: String,
    stored: Stored,
}

impl Raw {
    /// False if Redis has one of its own, which is kept.
    pub async fn offer_to(self, redis: &Redis) -> Result<bool, StoreError> {
        let Self { shelf, key, stored: Stored { text, expires, .. } } = self;
        let life = expires.map(|expires| expires.saturating_sub(unix_millis()).max(1));
        Ok(redis.write_record(&shelf, &key, Expect::Exactly(None), Some(text), life).await?)
    }
}

impl Records {
    /// With Redis, the data directory's records are left alone.
    pub fn open(store: &Store, redis: Option<&Redis>) -> Self {
        Self(match redis {
            Some(redis) => Side::Redis(redis.clone()),
            None => Side::Disk(store.shelf("records")),
        })
    }

    /// When Redis was last found to have lost its state, in milliseconds since 1970. A record from
    /// before then may be missing although nobody removed it.
    pub fn lost_at(&self) -> Option<u64> {
        match &self.0 {
            Side::Disk(_) => None,
            Side::Redis(redis) => redis.emptied_at(),
        }
    }

    /// Returns whether Redis has gone back to an older snapshot, so that a record may be outdated.
    pub fn is_rolled_back(&self) -> bool {
        matches!(&self.0, Side::Redis(redis) if redis.rolled_back_at().is_some())
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        shelf: &str,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.read(shelf, key).await?.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    /// With no `life`, it stays until it is removed. The disk has it at the store's next flush.
    pub async fn put(
        &self,
        shelf: &str,
        key: &str,
        record: &impl Serialize,
        life: Option<Duration>,
    ) -> Result<(), StoreError> {
        let text = serde_json::to_string(record)?;
        self.write(shelf, key, Expect::Anything, Some(text), life).await.map(drop)
    }

    pub async fn remove(&self, shelf: &str, key: &str) -> Result<(), StoreError> {
        self.write(shelf, key, Expect::Anything, None, None).await.map(drop)
    }

    /// Replaces `old` with `new` in one step, where None is no record. False if `old` is not what is there.
    pub async fn swap<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        shelf: &str,
        key: &str,
        old: Option<&T>,
        new: Option<&T>,
        life: Option<Duration>,
    ) -> Result<bool, StoreError> {
        // Equal records may differ in their text, as when a later release wrote one.
        let found = if old.is_some() { self.read(shelf, key).await? } else { None };
        if found.as_deref().map(serde_json::from_str::<T>).transpose()?.as_ref() != old {
            return Ok(false);
        }
        let new = new.map(serde_json::to_string).transpose()?;
        self.write(shelf, key, Expect::Exactly(found.as_deref()), new, life).await
    }

    /// Returns once the disk has what was written, or has failed to take it. It then holds from
    /// memory, and the store's owner goes on trying. Redis has it already.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let Side::Disk(disk) = self.0.clone() else { return Ok(()) };
        let flushed = tokio::task::spawn_blocking(move || drop(disk.flush())).await;
        Ok(flushed.map_err(std::io::Error::other)?)
    }

    /// A whole shelf, in the order of its keys.
    pub async fn scan<T: DeserializeOwned>(
        &self,
        shelf: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let mut texts = match &self.0 {
            Side::Redis(redis) => redis.scan_records(shelf).await?,
            Side::Disk(disk) => {
                let (start, mut texts) = (path(shelf, ""), Vec::new());
                for entry in disk.scan::<Stored>(start.as_bytes()) {
                    let (path, stored) = entry?;
                    let Some(key) = path.strip_prefix(start.as_bytes()) else { break };
                    if stored.is_live() {
                        texts.push((String::from_utf8_lossy(key).into_owned(), stored.text));
                    }
                }
                texts
            }
        };
        texts.sort();
        texts.dedup_by(|a, b| a.0 == b.0);
        texts.into_iter().map(|(key, text)| Ok((key, serde_json::from_str(&text)?))).collect()
    }

    /// Of the data directory.
    pub(crate) fn everything(&self) -> Result<Vec<Raw>, StoreError> {
        let Side::Disk(disk) = &self.0 else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for entry in disk.scan::<Stored>(&[]) {
            let (path, stored) = entry?;
            if let Some((shelf, key)) = String::from_utf8_lossy(&path).split_once(':')
                && stored.is_live()
            {
                all.push(Raw { shelf: shelf.into(), key: key.into(), stored });
            }
        }
        Ok(all)
    }

    /// Frees the disk of what has expired by all of `readings`. Redis does that by itself.
    pub fn prune(&self, readings: ClockReadings) -> Result<(), StoreError> {
        let Side::Disk(disk) = &self.0 else { return Ok(()) };
        let [earliest, latest] = [readings.earliest, readings.latest].map(|time| time * 1000);
        let is_over = |stored: Stored| !stored.is_live_between(earliest, latest);
        for entry in disk.scan::<Stored>(&[]) {
            let (path, stored) = entry?;
            if is_over(stored) {
                disk.put_if(&path, None::<&Stored>, |it| it.is_some_and(is_over))?;
            }
        }
        Ok(())
    }

    async fn read(&self, shelf: &str, key: &str) -> Result<Option<String>, StoreError> {
        Ok(match &self.0 {
            Side::Redis(redis) => redis.read_record(shelf, key).await?,
            Side::Disk(disk) => {
                disk.get(path(shelf, key))?.filter(Stored::is_live).map(|it| it.text)
            }
        })
    }

    async fn write(
        &self,
        shelf: &str,
        key: &str,
        expect: Expect<'_>,
        text: Option<String>,
        life: Option<Duration>,
    ) -> Result<bool, StoreError> {
        // A century is within what Redis and Lua can add to the time.
        let life = life.map(|life| life.as_millis().clamp(1, 3_200_000_000_000) as u64);
        match &self.0 {
            Side::Redis(redis) => Ok(redis.write_record(shelf, key, expect, text, life).await?),
            Side::Disk(disk) => {
                let new = text.map(|text| Stored {
                    text,
                    expires: life.map(|life| unix_millis() + life),
                    life,
                });
                disk.put_if(path(shelf, key).as_bytes(), new.as_ref(), |found| match expect {
                    Expect::Anything => true,
                    Expect::Exactly(text) => {
                        found.filter(Stored::is_live).map(|it| it.text).as_deref() == text
                    }
                })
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
        let (shelf, now, day) = (store.shelf("records"), unix_millis(), 86_400_000);
        for (key, written) in [("a:ahead", now + 40 * day), ("a:new", now), ("a:old", now - day)] {
            let life = 600_000;
            let stored =
                Stored { text: "1".into(), expires: Some(written + life), life: Some(life) };
            shelf.put(key, &stored).unwrap();
        }
        let records = Records::open(&store, None);
        let live: Vec<_> = records.everything().unwrap().into_iter().map(|it| it.key).collect();
        assert_eq!(live, ["new"]);

        let kept_after = |days_ahead: u64| {
            let (earliest, latest) = (now / 1000, (now + days_ahead * day) / 1000);
            records.prune(ClockReadings { earliest, latest }).unwrap();
            Vec::from_iter(shelf.scan::<Stored>(&[]).map(|entry| entry.unwrap().0))
        };
        assert_eq!(kept_after(500), [&b"a:ahead"[..], b"a:new"]);
        assert_eq!(kept_after(0), [b"a:new"]);
    }
}
