//! Tracks which nodes are alive, and which of them owns each resource that only one may have.
//!
//! A node is alive while it sends heartbeats and its subscription is open. So a killed one is missed at
//! once, and a frozen or cut-off one after [`HEARTBEAT_TIMEOUT`].

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;

use super::{Outage, Redis};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// KEYS[1] is a hash of "deadline presence" by node, and ARGV[1] the start of a node's channel.
const PRELUDE: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    local function presence(node, entry)
        local deadline, text = string.match(entry or '0 ', '^(%d+) (.*)$')
        if tonumber(deadline) > now and redis.call('PUBSUB', 'NUMSUB', ARGV[1] .. node)[2] > 0 then
            return text
        end
    end";

static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| {
    let report = "
        local known = presence(ARGV[2], redis.call('HGET', KEYS[1], ARGV[2])) and 1 or 0
        redis.call('HSET', KEYS[1], ARGV[2], string.format('%.0f ', now + ARGV[4]) .. ARGV[3])
        redis.call('PEXPIRE', KEYS[1], ARGV[4])
        local all, alive = redis.call('HGETALL', KEYS[1]), {}
        for i = 1, #all, 2 do
            local text = presence(all[i], all[i + 1])
            if text then alive[#alive + 1] = {all[i], text} else redis.call('HDEL', KEYS[1], all[i]) end
        end
        return {known, alive}";
    Script::new(&[PRELUDE, report].concat())
});

static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    let claim = "
        local owner = redis.call('GET', KEYS[2])
        if not (owner and presence(owner, redis.call('HGET', KEYS[1], owner))) then owner = ARGV[2] end
        redis.call('SET', KEYS[2], owner, 'PX', ARGV[3])
        return owner";
    Script::new(&[PRELUDE, claim].concat())
});

/// The live nodes, as Redis sees them after a heartbeat.
pub struct Members {
    /// True if this node was counted as alive. If it was not, the others may have taken it for
    /// dead.
    pub was_known: bool,
    /// The name of each live node, with the text of its last heartbeat.
    pub nodes: Vec<(String, String)>,
}

impl Redis {
    /// Sends a node's heartbeat, and returns the live nodes. The node must be subscribed to the
    /// channel of its own name.
    pub async fn send_heartbeat(&self, node: &str, presence: &str) -> Result<Members, Outage> {
        let mut script = HEARTBEAT.key(self.key("nodes"));
        script
            .arg(self.channel(""))
            .arg(node)
            .arg(presence)
            .arg(HEARTBEAT_TIMEOUT.as_millis() as u64);
        let (was_known, nodes) = self.invoke(&script).await?;
        Ok(Members { was_known, nodes })
    }

    /// Gives `resource` to `node`, unless a live node has it. Returns the owner, who keeps it until
    /// nobody has claimed it for `ttl`.
    pub async fn claim(&self, resource: &str, node: &str, ttl: Duration) -> Result<String, Outage> {
        let mut script = CLAIM.key(self.key("nodes"));
        script.key(self.key(&format!("owner:{resource}")));
        self.invoke(script.arg(self.channel("")).arg(node).arg(ttl.as_millis() as u64)).await
    }
}
