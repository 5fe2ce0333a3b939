//! Asks Redis how it saves its data.

use redis::InfoDict;

use super::Redis;

/// What Redis would still have after a crash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Persistence {
    /// It logs every write.
    AppendOnly,
    /// It should log every write, and its last attempt failed.
    Failing,
    /// It has at most a snapshot, which is older than its last writes.
    SnapshotsAtMost,
    /// It will not say.
    Unknown,
}

impl Redis {
    /// Asks with `INFO`, since hosted servers and our ACL user forbid `CONFIG`.
    pub async fn persistence(&self) -> Persistence {
        let info = self.query::<InfoDict>(redis::cmd("INFO").arg("persistence")).await.ok();
        let field = |name| info.as_ref()?.get::<String>(name);
        match (field("aof_enabled").as_deref(), field("aof_last_write_status").as_deref()) {
            (Some("1"), Some("err")) => Persistence::Failing,
            (Some("1"), _) => Persistence::AppendOnly,
            (Some(_), _) => Persistence::SnapshotsAtMost,
            (None, _) => Persistence::Unknown,
        }
    }
}
