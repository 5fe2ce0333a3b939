//! Tests what the operator sees: the admin API, metrics, traces and logs.

mod api;
mod audit;
mod masking;
mod metrics;
mod secrets;
mod traces;
mod usage;

use crate::support::*;

/// Starts a gateway with these keys added, and one stdio server `fx`, which alice may use but for
/// `fx/crash`.
fn gateway_with(fixture: &Fixture, more: Value) -> Gateway {
    let config = json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"eng": {"denyTools": ["fx/crash"]}},
        "users": [user("alice", "eng")],
    });
    Gateway::ready(config.with(more))
}

fn pick(value: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| value[key].clone()).collect()
}
