//! Tests that a reload is a transaction, and touches only what has changed.

use super::*;

#[test]
fn a_reload_reports_what_it_changed_and_leaves_the_rest_running() {
    let [fixture, kept] = [(); 2].map(|()| Fixture::stdio(offering(&["whoami"])));
    let before = json!({"mcpServers": {
        "fx": kept.entry(),
        "tuned": kept.entry(),
        "changed": fixture.entry(),
        "gone": fixture.entry(),
    }});
    let after = before.clone().with(
        json!({"listen": "127.0.0.1:1", "dataDir": "elsewhere", "mcpServers": {
            "tuned": {"timeouts": {"call": "1h"}},
            "changed": {"env": {"EDITION": "2"}},
            "gone": {"disabled": true},
            "new": fixture.entry(),
        }}),
    );
    let gateway = Gateway::ready(before.clone());
    // On a slow machine the watcher may get there first, and leave nothing to report.
    let report = eventually("the request makes the change", || {
        reload(&gateway, &before);
        Some(reload(&gateway, &after)).filter(|report| report["added"] != json!([]))
    });
    let changes = ["added", "removed", "restarted", "updated"].map(|key| report[key].clone());
    assert_eq!(json!(changes), json!([["new"], ["gone"], ["changed"], ["tuned"]]));

    let names = ["changed_whoami", "fx_whoami", "new_whoami", "tuned_whoami"];
    assert_eq!(gateway.client(Kind::Bare).tool_names(), names);
    wait_for_running(&fixture, 2);
    assert_eq!((kept.starts().len(), kept.running().len()), (2, 2));
}

#[test]
fn the_answer_waits_for_a_change_that_the_watcher_has_begun() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    fixture.set_script(&Script { start_delay_ms: 500, ..Script::default() });
    gateway.write_config(&only(fixture.entry().with(json!({"env": {"EDITION": "2"}}))));
    let new = eventually("the watcher starts another", || fixture.running().get(1).copied());
    gateway.admin().post("/admin/api/reload").ok();
    assert_eq!(gateway.server_pid("fx"), new);
}

#[test]
fn a_bad_or_half_written_file_changes_nothing_and_is_reported() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::for_two_users(fixture.entry());
    let alice = gateway.user("alice").connect(Kind::Legacy);
    // Had any part of it been applied, the server would have restarted or alice be gone.
    let next = for_users(fixture.entry().with(json!({"env": {"EDITION": "2"}})), &["bob"]);
    let spoilt = |fault| format!("{:#}", next.clone().with(fault));
    let whole = spoilt(json!({}));
    // A missing file or variable would not hold up alice's removal, so these keep her.
    let lacking = |fault| {
        let users = json!({"users": [user("alice", "all"), user("bob", "all")]});
        next.clone().with(users).with(fault).to_string()
    };
    let cases = [
        (whole[..whole.len() / 2].to_owned(), "greenroom.yaml"),
        (String::new(), "empty"),
        (spoilt(json!({"groups": {"all": {"denyTool": []}}})), "denyTool"),
        (lacking(json!({"publicUrl": "${NOT_SET}"})), "NOT_SET"),
        (lacking(json!({"include": ["absent.json"]})), "absent.json"),
    ];
    for (text, cause) in cases {
        gateway.write("greenroom.yaml", &text);
        let refusal = gateway.admin().post("/admin/api/reload").assert_status(400).json();
        assert!(refusal["error"].as_str().unwrap().contains(cause), "{refusal}");
        alice.assert_echoes("fx_echo");
    }
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn a_rotated_secret_restarts_only_the_servers_that_use_it() {
    let (remote, bystander) = (Fixture::http(Script::default()), Fixture::stdio(Script::default()));
    let mut gateway = Gateway::prepare();
    gateway.write("env", "TOKEN=first-secret\nOTHER=unchanged\n");
    gateway.write_config(&json!({"envFile": "env", "mcpServers": {
        "fx": remote.entry().with(json!({"headers": {"X-Token": "${TOKEN}"}})),
        "other": bystander.entry().with(json!({"env": {"TOKEN": "${OTHER}"}})),
    }}));
    gateway.launch();
    gateway.wait_until_ready();
    let client = gateway.client(Kind::Legacy);
    let token = || {
        client.assert_echoes("fx_echo");
        remote.received("tools/call").pop().unwrap().header("x-token").unwrap().to_owned()
    };
    assert_eq!(token(), "first-secret");

    gateway.write("env", "TOKEN=second-secret\nOTHER=unchanged\n");
    gateway.admin().post("/admin/api/reload").ok();
    assert_eq!(token(), "second-secret");
    assert_eq!(bystander.starts().len(), 1);
}

#[test]
fn a_removed_server_finishes_its_calls_and_takes_no_more() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let client = gateway.client(Kind::Legacy);
    let mut call = held_call(&client, &fixture);
    reload(&gateway, &json!({}));
    client.call("fx_echo", json!({})).assert_error(200, -32602);
    fixture.open_gate("done");
    call.finish().result();
    wait_for_running(&fixture, 0);
}

#[test]
fn a_revoked_key_stops_working_at_once_and_its_streams_close() {
    const OLD_KEY: &str = "the-old-key-of-alice-0123456789abcdef0123456789";
    each([Kind::Legacy, Kind::Modern], |kind| {
        let fixture = Fixture::stdio(Script::default());
        let config = for_users(fixture.entry(), &["alice"]);
        let rotating = user("alice", "all").with(json!({"apiKey": [key_of("alice"), OLD_KEY]}));
        let gateway = Gateway::ready(config.clone().with(json!({"users": [rotating]})));
        let [revoked, kept] = [gateway.keyless().key(OLD_KEY), gateway.user("alice")]
            .map(|caller| caller.connect(kind));
        let [mut closed, mut open] = [&revoked, &kept].map(|client| client.listen(&[]));

        reload(&gateway, &config);
        revoked.call("fx_echo", json!({})).assert_status(401);
        closed.finish();
        kept.call("fx_announce", json!({"list": "prompts"})).result();
        open.until("notifications/prompts/list_changed");
    });
}

#[test]
fn the_instances_of_a_user_who_may_no_longer_use_them_stop() {
    let cases = [json!([user("bob", "all")]), json!([user("alice", "none"), user("bob", "all")])];
    each(cases, |users| {
        let fixture = Fixture::stdio(Script::default());
        let entry = fixture.entry().with(json!({"isolation": "session"}));
        let gateway = Gateway::for_two_users(entry.clone());
        let bob = gateway.user("bob").connect(Kind::Legacy);
        let bobs = whoami(&bob)["pid"].take();
        for kind in [Kind::Legacy, Kind::Modern] {
            gateway.user("alice").connect(kind).assert_echoes("fx_echo");
        }
        assert_eq!(fixture.running().len(), 4);

        let groups = json!({"all": {}, "none": {"mcpServers": []}});
        reload(&gateway, &only(entry).with(json!({"groups": groups, "users": users})));
        wait_for_running(&fixture, 2);
        assert_eq!(whoami(&bob)["pid"], bobs);
    });
}
