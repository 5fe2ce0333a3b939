//! Tests who may transfer files, and what is kept of it.

use super::*;

#[test]
fn it_takes_the_groups_right_and_access_to_both_slots() {
    let shares = Shares::new();
    shares.write("a/file", "abc");
    shares.write("b/other", "abc");
    for args in [["a:file", "b:"], ["a:file", "local"], ["a/file", "b:"], ["a:file", "absent:"]] {
        shares.cp_as("carol", &args).assert_exits(4, "fileTransfer: true");
    }
    for slot in ["b", "absent"] {
        let (there, refusal) =
            (format!("{slot}:other"), format!("error: there is no slot {slot:?}"));
        for args in [["a:file", &there], [&there, "a:"], [&there, "local"], ["a/file", &there]] {
            shares.cp_as("dave", &args).assert_exits(5, &refusal);
        }
    }
    assert_eq!([shares.entries("a"), shares.entries("b")], [["file"], ["other"]]);
    assert!(shares.entries("local").is_empty());
    shares.cp_as("dave", &["a:file", "local"]).assert_exits(0, "copied");
    let mut by_admin = shares.command("alice", &["a:file", "b:"]);
    Attach::spawn(by_admin.env("GREENROOM_KEY", shares.gateway.admin_key()))
        .assert_exits(0, "copied");
}

#[test]
fn a_slot_that_cannot_take_a_file_says_why() {
    let shares = Shares::new();
    shares.write("a/file", "abc");
    shares.cp(&["a:file", "c:"]).assert_exits(1, r#"the slot "c" is detached"#);
    let fixture = Fixture::stdio(Script::default());
    let _attach = shares.gateway.fill("alice", "c", &fixture);
    shares.cp(&["a:file", "c:"]).assert_exits(1, "shares no folder; attach it with --share");
    shares.gateway.admin().post("/admin/api/servers/b/stop").ok();
    shares.cp(&["a:file", "b:"]).assert_exits(1, r#"the slot "b" is stopped"#);
    shares
        .gateway
        .attach("alice", &["--name", "c", "--share", "absent"])
        .assert_exits(2, "--share absent");
}

#[test]
fn a_transfer_costs_one_request_and_is_in_the_audit_log() {
    avoid_end_of(DAY);
    let shares = Shares::with(json!({"groups": {"all": {"limits": {"requestsPerDay": 2}}}}));
    shares.write("a/file", "abc");
    shares.cp(&["a:file", "b:"]).assert_exits(0, "copied");
    let client = shares.gateway.user("alice").connect(Kind::Bare);
    client.call("greenroom_transfer", json!({"from": "a:file", "to": "b:second"})).result();
    shares.cp(&["a:file", "local"]).assert_exits(6, "requestsPerDay");
    assert_eq!(shares.gateway.usage()["users"]["alice"]["requestsToday"], 2);

    let audit = shares.wait_for_audit(3);
    let entry = |to: Value| audit.iter().find(|it| it["to"] == to).unwrap();
    for to in ["b:", "b:second"] {
        let kept = ["user", "from", "size", "sha256", "error"].map(|key| &entry(json!(to))[key]);
        assert_eq!(json!(kept), json!(["alice", "a:file", 3, SHA256_OF_ABC, null]));
    }
    assert!(entry(Value::Null)["error"].as_str().unwrap().contains("requestsPerDay"));
}
