//! Tests that a server that does not start says why, and is tried again only if that can help.

use std::os::unix::fs::symlink;

use super::*;

/// Returns the fixture, by a path that does not exist yet.
fn uninstalled(fixture: &Fixture) -> Value {
    fixture.entry().with(json!({"command": "./server"}))
}

fn install(gateway: &Gateway) {
    symlink(Fixture::program(), gateway.path("server")).unwrap();
}

#[test]
fn a_command_that_cannot_be_run_is_failed_until_the_operator_acts() {
    let cases = ["background", "lazy"].map(|start| ["restart", "reload"].map(|cure| (start, cure)));
    each(cases.concat(), |(start, cure)| {
        let fixture = Fixture::stdio(Script::default());
        let entry = uninstalled(&fixture).with(json!({"start": start}));
        let gateway = Gateway::start(only(entry.clone()));
        let client = gateway.client(Kind::Bare);
        let assert_fails = || {
            let reply = client.call("fx_echo", json!({}));
            reply
                .assert_error(200, -32603)
                .assert_says("failed to start")
                .assert_says("No such file");
        };
        assert_fails();

        // Any further attempt would now succeed.
        install(&gateway);
        reload(&gateway, &only(entry.clone()));
        (0..10).for_each(|_| assert_fails());
        assert_eq!(gateway.server("fx")["state"], "failed");
        assert_eq!(fixture.starts(), []);

        match cure {
            "restart" => order(&gateway, "restart").send().ok(),
            _ => reload(&gateway, &only(entry.with(json!({"timeouts": {"start": "2m"}})))),
        };
        client.assert_echoes("fx_echo");
        assert_eq!(gateway.server("fx")["lastError"], Value::Null);
    });
}

#[test]
fn a_file_that_is_not_executable_or_a_missing_folder_is_named_as_the_cause() {
    let cases = [
        (json!({"command": "/etc/passwd"}), "Permission denied"),
        (json!({"command": "sh", "cwd": "absent"}), "working directory"),
    ];
    each(cases, |(entry, cause)| {
        let gateway = Gateway::start(only(entry));
        gateway.wait_for_state("fx", "failed");
        let reply = gateway.client(Kind::Bare).call("fx_echo", json!({}));
        reply.assert_says("failed to start").assert_says(cause);
    });
}

#[test]
fn a_start_that_times_out_says_so_and_is_tried_again() {
    let fixture = Fixture::stdio(gated(Script::default()));
    let gateway = Gateway::start(only(fixture.entry().with(json!({"timeouts": {"start": "1s"}}))));
    let reply = gateway.client(Kind::Bare).call("fx_echo", json!({}));
    reply.assert_error(200, -32603).assert_says("startup timed out");
    fixture.open_gate("go");
    assert_eq!(gateway.wait_for_state("fx", "ready")["lastError"], Value::Null);
    wait_for_running(&fixture, 1);
}

#[test]
fn a_lazy_server_that_timed_out_is_tried_again_by_the_next_call() {
    let fixture = Fixture::stdio(gated(Script::default()));
    let with_start_timeout =
        |start| only(lazy(&fixture).with(json!({"timeouts": {"start": start}})));
    let gateway = Gateway::ready(with_start_timeout("300ms"));
    let client = gateway.client(Kind::Bare);
    client.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("startup timed out");
    wait_for_running(&fixture, 0);

    reload(&gateway, &with_start_timeout("1m"));
    fixture.open_gate("go");
    assert_eq!(gateway.server("fx")["state"], "idle");
    client.assert_echoes("fx_echo");
}

#[test]
fn a_list_waits_only_for_the_first_start_of_a_callers_own_instance() {
    let fixture = Fixture::http(offering(&["common"]));
    let more = json!({"forwardHeaders": ["X-Token"], "timeouts": {"list": "1h"}});
    let gateway = Gateway::ready(only(fixture.entry().with(more)));
    let client = gateway.admin().header("x-token", "personal").connect(Kind::Bare);
    fixture.set_script(&offering(&["personal"]).fault("initialize", Fault::status(500)));
    assert_eq!(client.tool_names(), ["fx_common"]);

    let handshakes = fixture.received("initialize").len();
    fixture.set_script(&offering(&["personal"]).fault("initialize", Fault::gate("go")));
    eventually("a list has it tried again", || {
        assert_eq!(client.tool_names(), ["fx_common"]);
        fixture.received("initialize").len() > handshakes
    });
    fixture.open_gate("go");
    eventually("the caller gets its own tools", || client.tool_names() == ["fx_personal"]);
}

#[test]
fn the_last_words_of_a_server_that_exits_at_start_are_for_admins_only() {
    const WORDS: &str = "no licence file in /srv/private";
    let fixture = Fixture::stdio(Script { die_at_start: Some(WORDS.into()), ..Script::default() });
    let gateway = Gateway::for_two_users(lazy(&fixture));
    let reply = gateway.user("alice").connect(Kind::Bare).call("fx_echo", json!({}));
    reply.assert_error(200, -32603).assert_says("failed to start").assert_says("status 1");
    assert!(!reply.body.contains("licence"), "{reply:?}");

    let server = gateway.server("fx");
    assert!(server["lastError"].as_str().unwrap().contains(WORDS), "{server}");
    let logs = gateway.admin().get("/admin/api/servers/fx/logs").ok();
    let spoken = |line: &Value| line["source"] == "stderr" && line["text"] == WORDS;
    assert!(logs["lines"].as_array().unwrap().iter().any(spoken), "{logs}");
}
