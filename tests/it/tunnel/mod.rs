//! Tests the reverse tunnel: `greenroom attach`, and the slots that it fills.

mod files;
mod healing;
mod listen;
mod payloads;
mod reach;
mod same;
mod settings;
mod slots;
mod unexpected_replies;
mod usage;

use crate::support::*;

/// Returns a config for alice and bob of the group `all`, in which `fx` is alice's slot with these
/// settings.
pub fn config(settings: Value) -> Value {
    json!({
        "mcpServers": {"fx": slot("alice").with(settings)},
        "groups": {"all": {"mcpServers": ["*", "fx"]}},
        "users": [user("alice", "all"), user("bob", "all")],
    })
}
