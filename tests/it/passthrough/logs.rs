//! Tests that each client gets the logs of its own calls, from the level that it chose.

use super::test_env::*;
use crate::support::*;

#[track_caller]
fn levels(call: Request) -> Vec<Value> {
    let reply = call.send();
    reply.result();
    reply.notifications(LOG).iter().map(|log| log["level"].clone()).collect()
}

#[test]
fn logs_arrive_from_the_chosen_level_up() {
    across(&STREAMING, Script::default(), |test_env, kind| {
        let client = test_env.client("alice", kind);
        for (chosen, level, count) in
            [("warning", "info", 0), ("warning", "warning", 2), ("debug", "debug", 2)]
        {
            let call = logged(&client, chosen, "fx_log", json!({"level": level, "times": 2}));
            assert_eq!(levels(call), vec![level; count], "from {chosen}");
        }
    });
}

#[test]
fn with_no_level_chosen_only_a_legacy_session_gets_logs() {
    across(&Kind::ALL, Script::default(), |test_env, kind| {
        let call = test_env.client("alice", kind).call_request("fx_log", json!({"level": "info"}));
        assert_eq!(levels(call), vec!["info"; usize::from(kind == Kind::Legacy)]);
    });
}

#[test]
fn one_sessions_level_does_not_change_anothers() {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        let [chatty, quiet] = [("alice", "debug"), ("bob", "error")].map(|(user, level)| {
            logged(&test_env.client(user, Kind::Legacy), level, "fx_log", json!({"level": "debug"}))
        });
        for _ in 0..2 {
            assert_eq!(levels(quiet.clone()), [""; 0]);
            assert_eq!(levels(chatty.clone()), ["debug"]);
        }
    });
}

#[test]
fn a_level_that_does_not_exist_is_invalid_params() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let legacy = test_env.client("alice", Kind::Legacy);
    legacy.send("logging/setLevel", json!({"level": "loud"})).assert_error(200, -32602);
    let modern = logged(&test_env.client("alice", Kind::Modern), "loud", "fx_log", json!({}));
    assert_eq!(modern.send().error()["code"], -32602);
}
