//! Gathers the servers' event logs, the usage counters and the metrics, and checks them against the ledger.

use super::test_env::{TestEnv, all_users};
use crate::support::*;

/// Checks everything. No request may be under way.
pub fn audit(test_env: &TestEnv) {
    audit_runs(test_env);
    let usage = test_env.gateway().usage();
    test_env.ledger.check_usage(&usage);
    let today = |usage: &Value, kind: &str, name: &str| {
        usage[kind][name]["requestsToday"].as_u64().unwrap_or(0)
    };
    let admitted = |usage| all_users().map(|name| today(usage, "users", name)).sum::<u64>();
    assert_eq!(today(&usage, "groups", "all"), admitted(&usage), "the group's counter");

    let metrics = test_env.gateway().admin().get("/metrics").body;
    let ended_with = |label: &str| -> u64 {
        let series = metrics.lines().filter(|line| line.starts_with("greenroom_requests_total{"));
        let chosen = series.filter(|line| line.contains(label));
        chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let at_launch = test_env.launch.lock().usage.clone();
    let since_launch = admitted(&usage) - admitted(&at_launch);
    // A request that is refused for lack of capacity is in the metrics, but not in the usage.
    let (ended, refused) = (ended_with(""), ended_with(r#"outcome="refused""#));
    assert!(
        (ended - refused..=ended).contains(&since_launch),
        "{since_launch} requests were admitted, but {ended} have ended, {refused} of them refused"
    );
}

fn audit_runs(test_env: &TestEnv) {
    let mut runs = Vec::new();
    for server in &test_env.servers {
        runs.extend(server.fixture.lock().events().into_iter().filter_map(|event| match event {
            Event::Ran { nonce, with_answers } => Some((&*server.name, nonce, with_answers)),
            _ => None,
        }));
    }
    for hit in test_env.provider.hits() {
        runs.push(("p", hit.json()["messages"][0]["content"].as_str().unwrap().into(), false));
    }
    test_env.ledger.check_runs(&runs);
}
