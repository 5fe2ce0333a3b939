//! Tests `status`, `start`, `stop`, `restart` and `reload`.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_server_breaks_the_cause_is_on_screen_and_after_the_fix_calls_flow_again() {
    let [db, other] = [(); 2].map(|()| Fixture::stdio(Script::default()));
    let entry = db.entry().with(json!({"command": "./db-server"}));
    let mut machine = Machine::new(json!({"mcpServers": {"db": entry, "other": other.entry()}}));
    let program = machine.gateway.path("db-server");
    symlink(Fixture::program(), &program).unwrap();
    machine.serve(&[]);
    let call = |tool| machine.run(&["call", tool, r#"{"text": "hello"}"#]);
    assert_eq!(call("db_echo").exits(0).out, "hello\n");
    machine.run(&["status", "--check"]).exits(0);

    // An upgrade goes wrong and takes the program with it.
    fs::remove_file(&program).unwrap();
    machine.run(&["call", "db_stderr", r#"{"text": "upgrading in place"}"#]).exits(0);
    call("db_crash").exits(1);
    machine.wait_for_state("db", "failed");
    call("db_echo").exits(1).complains("db");
    call("other_echo").exits(0);

    let status = machine.run(&["status"]).exits(0).prints("db-server").prints("No such file");
    assert_eq!((status.row("db")[1], status.row("other")[1]), ("failed", "ready"));
    status.prints("last exit:").prints("exited with status 3").prints("next step:");
    machine.run(&["status", "--check"]).exits(1).complains("db is down");
    machine.run(&["logs", "db"]).exits(0).prints("upgrading in place");
    machine.run(&["restart", "db"]).exits(1).complains("db did not restart");

    symlink(Fixture::program(), &program).unwrap();
    machine.run(&["doctor"]).exits(0).prints("greenroom restart db");
    machine.run(&["restart", "db"]).exits(0).prints("db: ready");
    assert_eq!(call("db_echo").exits(0).out, "hello\n");
    machine.run(&["status", "--check"]).exits(0);
}

#[test]
fn a_server_that_keeps_dying_shows_its_last_words_and_its_next_retry() {
    let dying = Script { die_at_start: Some("the disk is full".into()), ..Script::default() };
    let fixture = Fixture::stdio(dying);
    let gateway = Gateway::start(json!({"mcpServers": {"fx": fixture.entry()}}));
    let status = eventually("it waits to retry", || {
        Some(gateway.cli(&["status"])).filter(|status| status.row("fx")[1] == "backoff")
    });
    status.prints("the disk is full").prints("next retry: in ");
}

#[test]
fn status_shows_the_version_and_the_one_before() {
    let at_version = |version: &str| {
        let info = json!({"name": "fx", "version": version});
        let result =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info});
        let reply = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#);
        Script::default().fault("initialize", Fault::raw(&reply))
    };
    let fixture = Fixture::stdio(at_version("1.0.0"));
    let gateway = Gateway::serving(&fixture);
    assert_eq!(gateway.cli(&["status"]).row("fx")[4], "1.0.0");
    fixture.set_script(&at_version("2.0.0"));
    gateway.cli(&["restart", "fx"]).exits(0);
    assert_eq!(gateway.cli(&["status"]).row("fx")[4], "2.0.0 (was 1.0.0)");
}

#[test]
fn stop_and_start_return_once_they_have_taken_effect_whatever_the_name() {
    let (fixture, name) = (Fixture::stdio(Script::default()), "a/b c?é#%");
    let gateway = Gateway::ready(json!({"mcpServers": {name: fixture.entry()}}));
    gateway.cli(&["stop", name]).exits(0).prints("stopped");
    assert!(fixture.running().is_empty());
    gateway.cli(&["status", "--check"]).exits(0);

    let started = gateway.cli(&["start", name, "--json"]).exits(0).json();
    assert_eq!(
        (&started["state"], &started["pid"]),
        (&json!("ready"), &json!(fixture.running()[0]))
    );
    let status = gateway.cli(&["status", "--json"]).exits(0).json();
    assert_eq!(status["servers"][0]["name"], name);
    assert_eq!(status["gateway"]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn reload_names_a_new_server_that_fails_and_a_config_that_is_rejected() {
    let gateway = Gateway::start(json!({}));
    gateway.write_config(&json!({"dataDir": "x", "mcpServers": {"fx": {"command": "./absent"}}}));
    gateway.cli(&["reload"]).exits(0).prints("in effect");
    gateway.wait_for_state("fx", "failed");
    gateway.cli(&["reload"]).exits(0).prints("fx: failed").prints("absent");
    assert_eq!(gateway.cli(&["reload", "--json"]).exits(0).json()["added"], json!([]));

    gateway.write_config(&json!({"mcpServres": {}}));
    gateway.cli(&["reload"]).exits(1).complains("did you mean `mcpServers`");
    gateway.cli(&["status"]).exits(0).prints("a reload was rejected").prints("mcpServres");
}
