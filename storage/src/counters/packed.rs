//! Stores a day's many small items in a few compressed records, since the cost of a start and of a
//! read grows with the number and the size of the records.
//!
//! A record is a JSON array of items, deflated, as a Base64 string. So an item can gain a field
//! with a default, or a variant, as any other record can, and a backup holds it as text.

use std::io::{self, Read, Write};
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{StoreError, Table};

/// This takes the place of the day at the start of each key, so that packed records sort after
/// the rows of usage in the same table.
const PREFIX: [u8; 8] = (u64::MAX - 1).to_be_bytes();
/// With more, a page of sled's would outgrow its log and become a file, which each start must sync.
const ITEMS_PER_RECORD: usize = 200;

/// The packed days in one table. Their keys sort by day, so a day is read as one range.
pub struct PackedDays(pub Table);

fn key(day: u64, index: u32) -> Vec<u8> {
    [&PREFIX[..], &day.to_be_bytes(), &index.to_be_bytes()].concat()
}

/// Returns the day of a packed record's key, or `None` for any other key.
pub fn day_of(key: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*key.strip_prefix(&PREFIX)?.first_chunk()?))
}

/// Returns the keys and records that hold these items of a day.
pub fn pack<T: Serialize>(day: u64, items: &[T]) -> Result<Vec<(Vec<u8>, String)>, StoreError> {
    let record = |(index, some): (u32, &[T])| {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&serde_json::to_vec(some)?)?;
        Ok((key(day, index), BASE64_STANDARD.encode(encoder.finish()?)))
    };
    (0..).zip(items.chunks(ITEMS_PER_RECORD)).map(record).collect()
}

fn unpack<T: DeserializeOwned>(record: &str) -> Result<Vec<T>, StoreError> {
    let deflated = BASE64_STANDARD.decode(record).map_err(io::Error::other)?;
    let mut json = String::new();
    ZlibDecoder::new(&deflated[..]).read_to_string(&mut json)?;
    Ok(serde_json::from_str(&json)?)
}

impl PackedDays {
    fn records<T: DeserializeOwned>(
        &self,
        days: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, T), StoreError>> {
        self.0.scan(&key(*days.start(), 0)).take_while(move |entry| match entry {
            Ok((key, _)) => day_of(key).is_some_and(|day| days.contains(&day)),
            Err(_) => true,
        })
    }

    /// Returns the first packed day from `first` on.
    pub fn next_day(&self, first: u64) -> Result<Option<u64>, StoreError> {
        let entry = self.records::<IgnoredAny>(first..=u64::MAX).next().transpose()?;
        Ok(entry.and_then(|(key, _)| day_of(&key)))
    }

    /// Returns a day's items.
    pub fn read<T: DeserializeOwned>(&self, day: u64) -> Result<Vec<T>, StoreError> {
        let mut items = Vec::new();
        for index in 0.. {
            let Some(record) = self.0.get::<String>(key(day, index))? else { break };
            items.append(&mut unpack(&record)?);
        }
        Ok(items)
    }

    /// Replaces a day's items in one step. There must be at least as many as before.
    pub fn write<T: Serialize>(&self, day: u64, items: &[T]) -> Result<(), StoreError> {
        self.0.put_all(pack(day, items)?)
    }

    /// Removes the days up to and including `last`.
    pub fn remove_through(&self, last: u64) -> Result<(), StoreError> {
        self.records::<IgnoredAny>(0..=last).try_for_each(|entry| self.0.remove(entry?.0))
    }
}
