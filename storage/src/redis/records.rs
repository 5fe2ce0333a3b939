//! Keeps records in Redis. Each record is a key of its own, and a table is a sorted set of their
//! names, by when they expire.

use std::sync::LazyLock;

use redis::Script;

use super::{Outage, Redis};

/// The value that a record must have for a write to happen.
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Anything,
    Exactly(Option<&'a str>),
}

const PAGE: usize = 1000;

/// Writes or removes a record, if it has the expected value.
///
/// ARGV has the record's name, the expected text ("*" for anything, which is no JSON), the new
/// text, and its time to live in milliseconds. An empty text means no record, and a time to live of
/// 0 has no end.
static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[2] ~= '*' and ARGV[2] ~= (redis.call('GET', KEYS[1]) or '') then return 0 end
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        if ARGV[3] == '' then
            redis.call('DEL', KEYS[1])
            redis.call('ZREM', KEYS[2], ARGV[1])
        elseif ARGV[4] == '0' then
            redis.call('SET', KEYS[1], ARGV[3])
            redis.call('ZADD', KEYS[2], 'inf', ARGV[1])
        else
            redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[4])
            redis.call('ZADD', KEYS[2], string.format('%.0f', now + ARGV[4]), ARGV[1])
        end
        redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, string.format('(%.0f', now))
        local last = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
        if last == 'inf' then
            redis.call('PERSIST', KEYS[2])
        elseif last then
            redis.call('PEXPIREAT', KEYS[2], string.format('%.0f', last))
        end
        return 1",
    )
});

impl Redis {
    fn record_key(&self, table: &str, key: &str) -> String {
        self.key(&format!("record:{table}:{key}"))
    }

    fn table_key(&self, table: &str) -> String {
        self.key(&format!("shelf:{table}"))
    }

    /// Returns the text of a record, if it exists.
    pub(crate) async fn read_record(
        &self,
        table: &str,
        key: &str,
    ) -> Result<Option<String>, Outage> {
        self.query(redis::cmd("GET").arg(self.record_key(table, key))).await
    }

    /// Writes a record, or removes it if `text` is `None`. Returns false if it was not as expected.
    pub(crate) async fn write_record(
        &self,
        table: &str,
        key: &str,
        expect: Expect<'_>,
        text: Option<String>,
        ttl: Option<u64>,
    ) -> Result<bool, Outage> {
        let expected = match expect {
            Expect::Anything => "*",
            Expect::Exactly(text) => text.unwrap_or_default(),
        };
        let mut script = WRITE.key(self.record_key(table, key));
        script.key(self.table_key(table)).arg(key).arg(expected);
        self.invoke(script.arg(text.unwrap_or_default()).arg(ttl.unwrap_or(0))).await
    }

    /// Returns a table's records, read a page at a time so that Redis is never busy for long. A
    /// record may come twice.
    pub(crate) async fn scan_records(&self, table: &str) -> Result<Vec<(String, String)>, Outage> {
        let (mut cursor, mut records) = (0, Vec::new());
        loop {
            let mut scan = redis::cmd("ZSCAN");
            scan.arg(self.table_key(table)).arg(cursor).arg("COUNT").arg(PAGE);
            let (next, page): (u64, Vec<(String, String)>) = self.query(&scan).await?;
            if !page.is_empty() {
                let keys: Vec<_> =
                    page.iter().map(|(key, _)| self.record_key(table, key)).collect();
                let texts: Vec<Option<String>> = self.query(redis::cmd("MGET").arg(keys)).await?;
                let found = page.into_iter().zip(texts);
                records.extend(found.filter_map(|((key, _), text)| Some((key, text?))));
            }
            if next == 0 {
                return Ok(records);
            }
            cursor = next;
        }
    }
}
