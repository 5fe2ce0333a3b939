//! Checks that Redis can be reached, and that it would keep what the gateway stores in it.

use greenroom_storage::{Outage, Persistence, Redis, RedisSettings};

const PERSISTENCE_REASON: &str = "logins and approvals need Redis's persistence";

/// Returns the warnings about a Redis that answers.
pub async fn check(settings: &RedisSettings) -> Result<Vec<String>, Outage> {
    let redis = Redis::new(settings.clone());
    let _subscription = redis.connect(&[]).await?;
    let persistence = match redis.persistence().await {
        Persistence::AppendOnly => None,
        Persistence::Failing => Some("it cannot write its append-only file; check its disk"),
        Persistence::SnapshotsAtMost => {
            Some("a crash would lose all since its last snapshot; run it with `appendonly yes`")
        }
        Persistence::Unknown => Some(
            "it does not say whether it has any; allow `+info`, or check `appendonly` yourself",
        ),
    };
    let persistence = persistence.map(|problem| format!("{PERSISTENCE_REASON}, and {problem}"));
    let policy = redis.eviction_policy().await.filter(|policy| policy != "noeviction");
    let eviction = policy.map(|policy| {
        format!("Redis may drop keys: its maxmemory-policy is {policy}, and should be noeviction")
    });
    Ok(persistence.into_iter().chain(eviction).collect())
}
