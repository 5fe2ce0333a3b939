//! Tests that catalogs outlive the gateway, for as long as their server's config stays the same.

use std::fs;
use std::path::Path;

use super::*;

#[test]
fn after_a_restart_every_list_is_answered_before_the_server_is_up() {
    each([Era::Legacy, Era::Modern], |era| {
        let fixture = Fixture::new(Transport::Stdio, era);
        let mut gateway = Gateway::serving(&fixture);
        let client = gateway.client(Kind::Bare);
        let lists = || {
            ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
                .map(|method| client.send(method, json!({})).result())
        };
        let live = lists();
        assert!(live[0].to_string().contains("x-mcp-header"), "{live:?}");

        fixture.set_script(&gated(Script::default()));
        gateway.relaunch(Signal::TERM);
        assert_eq!(lists(), live);
        assert_eq!(gateway.server("fx")["state"], "starting");
    });
}

#[test]
fn only_a_change_to_what_the_server_runs_invalidates_its_catalog() {
    let cases = [
        (json!({"idleTimeout": "1h"}), "fx_old"),
        (json!({"env": {"TOKEN": "another"}}), "fx_connect"),
        (json!({"protocol": "legacy"}), "fx_connect"),
    ];
    each(cases, |(change, listed)| {
        let fixture = Fixture::stdio(offering(&["old"]));
        let mut gateway = Gateway::serving(&fixture);
        gateway.stop(Signal::TERM);
        gateway.write_config(&only(lazy(&fixture).with(change)));
        gateway.launch();
        assert_eq!(gateway.client(Kind::Bare).tool_names(), [listed]);
    });
}

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes()).is_some(),
    }
}

#[test]
fn no_secret_is_stored_with_a_catalog() {
    const SECRET: &str = "correct-horse-battery-staple";
    let (local, remote) =
        (Fixture::stdio(offering(&["local_tool"])), Fixture::http(offering(&["remote_tool"])));
    let mut gateway = Gateway::ready(json!({"mcpServers": {
        "local": local.entry().with(json!({"env": {"TOKEN": SECRET}})),
        "remote": remote.entry().with(json!({"headers": {"Authorization": SECRET}})),
    }}));
    gateway.stop(Signal::TERM);
    let stored = ["local_tool", "remote_tool", SECRET].map(|text| holds(&gateway.data_dir(), text));
    assert_eq!(stored, [true, true, false]);
}

#[test]
fn a_cached_server_that_is_down_stays_listed_and_a_call_says_why() {
    let mut fixture = Fixture::http(offering(&["echo"]));
    let mut gateway = Gateway::serving(&fixture);
    fixture.stop_listening();
    gateway.relaunch(Signal::TERM);
    gateway.wait_for_state("fx", "backoff");
    let client = gateway.client(Kind::Bare);
    assert_eq!(client.tool_names(), ["fx_echo"]);
    client.call("fx_echo", json!({})).assert_error(200, -32603).assert_says("could not connect");
}

#[test]
fn a_refresh_or_an_announcement_keeps_the_stored_catalog_current() {
    each([("100ms", false), ("1h", true)], |(refresh, announces)| {
        let fixture = Fixture::stdio(offering(&["old"]));
        let mut gateway = Gateway::ready(only(fixture.entry().with(json!({"refresh": refresh}))));
        let client = gateway.client(Kind::Bare);
        fixture.set_script(&gated(offering(&["new"])));
        if announces {
            fixture.announce_tools();
        }
        eventually("the list changes", || client.tool_names() == ["fx_new"]);

        gateway.relaunch(Signal::TERM);
        assert_eq!(client.tool_names(), ["fx_new"]);
    });
}

#[test]
fn a_failed_refresh_keeps_the_catalog() {
    let fixture = Fixture::stdio(offering(&["old"]));
    let gateway = Gateway::ready(only(fixture.entry().with(json!({"refresh": "100ms"}))));
    fixture.set_script(&Script::default().fault("tools/list", Fault::error(-32603)));
    gateway.wait_for_server("fx", |server| server["lastError"].is_string());
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["fx_old"]);
}
