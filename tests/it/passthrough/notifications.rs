//! Tests that a client's notifications go to the server, within bounds.

use super::test_env::*;
use crate::support::*;

const NUDGE: &str = "fixture/nudge";

#[test]
fn a_burst_of_notifications_is_cut_short_and_later_ones_pass() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let client = test_env.gateway.user("alice").at("/mcp/fx").connect(Kind::Bare);
    let burst = vec![json!({"jsonrpc": "2.0", "method": NUDGE}); 100];
    client.post(json!(burst)).send().assert_status(202);
    test_env.fixture.wait_for(32, NUDGE);
    client.notify("fixture/later", json!({}));
    test_env.fixture.wait_for(1, "fixture/later");
    assert_eq!(test_env.fixture.received(NUDGE).len(), 32);
}

#[test]
fn the_notifications_of_a_user_whose_limit_is_spent_are_dropped() {
    avoid_end_of(DAY);
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"all": {}},
        "users": [user("alice", "all").with(json!({"limits": {"requestsPerDay": 1}}))],
    }));
    let [alice, admin] =
        [gateway.user("alice"), gateway.admin()].map(|it| it.at("/mcp/fx").connect(Kind::Bare));
    alice.notify(NUDGE, json!({}));
    fixture.wait_for(1, NUDGE);
    alice.assert_echoes("echo");
    alice.notify(NUDGE, json!({})).assert_status(202);
    admin.assert_echoes("echo");
    assert_eq!(fixture.received(NUDGE).len(), 1);
}
