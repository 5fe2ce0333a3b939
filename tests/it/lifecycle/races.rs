//! Tests moments at which a change meets a call, a list or a crash.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const USERS: [&str; 4] = ["alice", "bob", "carol", "dave"];

/// Each user calls again and again while `meanwhile` runs, and no call may fail.
fn while_users_call(gateway: &Gateway, meanwhile: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let over = &AtomicBool::new(false);
    std::thread::scope(|threads| {
        for client in USERS.map(|name| gateway.user(name).connect(Kind::Legacy)) {
            threads.spawn(move || {
                while !over.load(Ordering::Relaxed) {
                    client.assert_echoes("fx_echo");
                }
            });
        }
        let _stop = Stop(over);
        meanwhile();
    });
}

#[test]
fn a_call_that_meets_the_idle_stop_of_its_instance_starts_another() {
    let fixture = Fixture::http(Script::default());
    let gateway =
        Gateway::ready(for_users(fixture.entry().with(json!({"idleTimeout": "1ms"})), &USERS));
    while_users_call(&gateway, || drop(fixture.wait_for(40, "initialize")));
}

#[test]
fn a_change_of_isolation_fails_no_call() {
    let fixture = Fixture::stdio(Script { start_delay_ms: 50, ..Script::default() });
    let config =
        |isolation| for_users(fixture.entry().with(json!({"isolation": isolation})), &USERS);
    let gateway = Gateway::ready(config("user"));
    while_users_call(&gateway, || {
        for isolation in ["session", "user", "session", "user"] {
            reload(&gateway, &config(isolation));
        }
    });
}

#[test]
fn a_file_that_is_emptied_or_cut_off_at_its_servers_changes_nothing() {
    let fixture = Fixture::stdio(Script::default());
    let mut gateway = Gateway::prepare();
    gateway.write("token", "first-token");
    gateway.write_config(&only(fixture.entry().with(json!({"env": {"TOKEN": "${file:token}"}}))));
    gateway.launch();
    gateway.wait_until_ready();
    let pid = gateway.server_pid("fx");
    for (file, text, cause) in
        [("token", "", "half-written"), ("greenroom.yaml", "mcpServers:\n", "no value")]
    {
        gateway.write(file, text);
        let refused = gateway.admin().post("/admin/api/reload");
        assert!(refused.status == 400 && refused.body.contains(cause), "{refused:?}");
        assert_eq!(gateway.server_pid("fx"), pid);
    }
}

#[test]
fn a_first_list_that_succeeds_only_when_retried_leaves_a_sessions_list_alone() {
    let fixture = Fixture::stdio(offering(&["a"]));
    let gateway = Gateway::serving(&fixture);
    let session = gateway.client(Kind::Legacy);
    assert_eq!(session.tool_names(), ["fx_a"]);
    fixture.set_script(&offering(&["a", "b"]).fault("tools/list", Fault::error(1)));
    order(&gateway, "restart").send().ok();
    fixture.set_script(&offering(&["a", "b"]));
    gateway.wait_for_server("fx", |server| server["tools"] == 2);
    assert_eq!(session.tool_names(), ["fx_a"]);
}

#[test]
fn a_users_own_catalog_outlasts_the_idle_stop_of_their_instance() {
    let fixture = Fixture::http(offering(&["a"]));
    let entry = fixture.entry().with(json!({"forwardHeaders": ["X-Token"], "idleTimeout": "50ms"}));
    let gateway = Gateway::ready(only(entry));
    let client = gateway.admin().header("X-Token", "mine").connect(Kind::Modern);
    assert_eq!(client.tool_names(), ["fx_a"]);
    gateway.wait_for_server("fx", |server| server["instances"] == 0);
    let sessions = fixture.received("initialize").len();
    assert_eq!(client.tool_names(), ["fx_a"]);
    assert_eq!(fixture.received("initialize").len(), sessions);
}

#[test]
fn a_child_that_cleared_its_environment_does_not_outlive_a_crash_and_the_next_start() {
    let fixture = Fixture::stdio(stubborn());
    let args =
        [vec!["-i".into(), Fixture::program().display().to_string()], fixture.args()].concat();
    let mut gateway = Gateway::ready(only(json!({"command": "env", "args": args})));
    let orphan = gateway.server_pid("fx");
    // Ending a session is answered only once the store is on disk.
    gateway.client(Kind::Legacy).http("DELETE").send().assert_status(200);
    gateway.relaunch(Signal::KILL);
    eventually("the orphan is gone", || !fixture.is_alive(orphan));
}
