//! `greenroom backup` and `greenroom restore`.

use std::os::unix::fs::MetadataExt;

use flate2::write::GzEncoder;

use super::*;
use crate::{approval, tokens};

/// Gives what it printed, as an error unless it succeeded.
fn run(gateway: &Gateway, args: &[&str]) -> Result<String, String> {
    let output = gateway.command(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn back_up_with(gateway: &Gateway, key: &str) -> Result<String, String> {
    run(gateway, &["backup", "saved.tar.gz", "--url", &gateway.url(), "--key", key])
}

#[track_caller]
fn back_up(gateway: &Gateway) -> PathBuf {
    back_up_with(gateway, &gateway.admin_key()).unwrap();
    gateway.path("saved.tar.gz")
}

fn restore(gateway: &Gateway, file: &Path, flags: &[&str]) -> Result<String, String> {
    run(gateway, &[&["restore", file.to_str().unwrap(), "--data-dir", "data"][..], flags].concat())
}

#[test]
fn a_restored_gateway_has_everything_and_leaves_the_original_alone() {
    avoid_end_of(DAY);
    let (protected, original) = tokens::logged_in();
    let (pinned, cached) =
        (approval::fixture(), Fixture::stdio(Script::default().listing(&["old"])));
    let config = tokens::config(protected.entry("user")).with(json!({"mcpServers": {
        "pinned": pinned.entry().with(json!({"approval": "required"})),
        // A catalog goes with the folder that its server runs in, by default that of the config.
        "cached": cached.entry().with(json!({"cwd": "/"})),
    }}));
    original.write_config(&config);
    original.admin().post("/admin/api/reload").ok();
    original.wait_for_state("pinned", "ready");
    original.wait_for_state("cached", "ready");
    let (open, ended) =
        (original.user("bob").connect(Kind::Legacy), ended_session(&original.user("bob")));
    assert!(open.tool_names().contains(&"pinned_read".into()));
    let (usage, children) = (original.usage(), pinned.running());
    let file = back_up(&original);
    assert_eq!(mode(&file), 0o600);

    let mut restored = Gateway::prepare();
    assert_says(&restore(&restored, &file, &[]).unwrap(), &["Restored"]);
    assert_eq!(
        [mode(&restored.data_dir()), mode(&restored.path("data/token.key"))],
        [0o700, 0o600]
    );
    assert_eq!(contents(&restored.path("data/pinned")).len(), 1);
    pinned.rescript(|script| script.tools.as_mut().unwrap()[0]["description"] = json!("Changed"));
    restored.write_config(&config.with(json!({"mcpServers": {"cached": {"start": "lazy"}}})));
    restored.launch();
    assert_eq!(restored.admin_key(), original.admin_key());
    for (kind, name) in [("users", "alice"), ("users", "bob"), ("groups", "all"), ("servers", "fx")]
    {
        let requests = |usage: &Value| usage[kind][name]["requestsToday"].as_u64().unwrap();
        assert_eq!(requests(&restored.usage()), requests(&usage), "{name}");
    }
    assert_eq!([&open, &ended].map(|client| ping(&client.on(&restored))), [200, 404]);
    assert_eq!(tokens::whoami(&restored.user("alice")), "alices-account");
    restored.wait_for_server("pinned", |it| it["state"] == "ready" && it["withheld"] == 1);
    assert_eq!(open.on(&restored).tool_names(), ["cached_old", "fx_login", "pinned_steady"]);
    assert_eq!(cached.starts().len(), 1);
    assert!(pinned.is_alive(children[0]));
}

#[test]
fn only_the_gateways_own_key_gets_a_backup_and_each_try_is_audited() {
    let config = json!({
        "users": [user("alice", "all").with(json!({"admin": true}))],
        "telemetry": {"auditLog": "audit.jsonl"},
    });
    let mut gateway = Gateway::start(for_two_users(json!({})).with(config));
    let file = back_up(&gateway);
    let earlier = fs::read(&file).unwrap();
    assert_says(&back_up_with(&gateway, &key_of("alice")).unwrap_err(), &["admin.key"]);
    assert_eq!(fs::read(&file).unwrap(), earlier);

    gateway.stop(Signal::TERM);
    let audit = fs::read_to_string(gateway.path("audit.jsonl")).unwrap();
    let entries = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let entries: Value = entries.map(|it| json!([it["type"], it["user"], it["action"]])).collect();
    assert_eq!(entries, json!([["admin", "admin", "backup"], ["denial", "alice", null]]));
}

#[test]
fn a_restore_replaces_nothing_unless_forced_and_then_keeps_it_aside() {
    avoid_end_of(DAY);
    let mut gateway = Gateway::start(for_two_users(json!({})));
    let alice = gateway.user("alice").connect(Kind::Bare);
    alice.tool_names();
    let file = back_up(&gateway);
    alice.tool_names();
    assert_says(&restore(&gateway, &file, &["--force"]).unwrap_err(), &["still running"]);

    // A server that is pinned only after the backup.
    let fixture = approval::fixture();
    gateway.write_config(&approval::config(fixture.entry()));
    gateway.relaunch(Signal::TERM);
    gateway.wait_until_ready();
    assert_eq!(alice.tool_names().len(), 2);
    gateway.stop(Signal::TERM);
    gateway.write("data/notes.txt", "mine");
    let before = contents(&gateway.data_dir());
    assert_says(&restore(&gateway, &file, &[]).unwrap_err(), &["not empty", "--force"]);
    assert!(contents(&gateway.data_dir()) == before);

    // Only root can give the directory away.
    let _ = std::os::unix::fs::chown(gateway.data_dir(), Some(4242), None);
    let report = restore(&gateway, &file, &["--force"]).unwrap();
    let aside = gateway.path(report.split_whitespace().last().unwrap());
    assert!(fs::read(aside.join("store/db")).ok() == before[&gateway.path("data/store/db")]);
    assert!(gateway.path("data/notes.txt").exists());
    let owner = |name| gateway.path(name).metadata().unwrap().uid();
    assert_eq!([owner("data/store/db"), owner("data/admin.key")], [owner("data"); 2]);
    gateway.launch();
    assert_eq!(requests_today(&gateway, "alice"), 1);
    gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["withheld"] == 2);
}

#[test]
fn a_session_that_was_ended_after_the_backup_stays_ended() {
    let config = for_two_users(json!({}));
    let mut gateway = Gateway::start(config.clone());
    let bob = gateway.user("bob");
    let [open, older] = [(); 2].map(|()| bob.connect(Kind::Legacy));
    let file = back_up(&gateway);
    let made = jiff::Timestamp::now().as_second();
    eventually("a new second begins", || jiff::Timestamp::now().as_second() > made);
    older.http("DELETE").send().assert_status(200);
    let newer = ended_session(&bob);
    gateway.stop(Signal::TERM);
    restore(&gateway, &file, &["--force"]).unwrap();
    gateway.launch();
    assert_eq!([&open, &older, &newer].map(ping), [200, 404, 404]);

    // With no store to ask, whatever was opened after the backup is ended.
    let mut elsewhere = Gateway::prepare();
    restore(&elsewhere, &file, &[]).unwrap();
    elsewhere.write_config(&config);
    elsewhere.launch();
    assert_eq!([&open, &newer].map(|client| ping(&client.on(&elsewhere))), [200, 404]);
    assert_eq!(ping(&elsewhere.user("bob").connect(Kind::Legacy)), 200);

    // That holds on every node after a migration.
    elsewhere.stop(Signal::TERM);
    let redis = Redis::start();
    let config = Nodes::config(&redis, config);
    elsewhere.write("cluster.json", &config.to_string());
    run(&elsewhere, &["migrate", "--config", "cluster.json", "--data-dir", "data"]).unwrap();
    let node = Gateway::start(config);
    eventually("the open one works", || ping(&open.on(&node)) == 200);
    assert_eq!(ping(&newer.on(&node)), 404);
}

#[test]
fn going_on_with_an_empty_store_reopens_no_session() {
    let secret = json!({"secretKey": "a secret that outlasts the store of this test"});
    let mut gateway = Gateway::start(for_two_users(json!({})).with(secret));
    let ended = ended_session(&gateway.user("bob"));
    gateway.stop(Signal::TERM);
    fs::remove_dir_all(gateway.path("data/store")).unwrap();
    gateway.write("data/.accept-store", "");
    gateway.launch();
    assert_eq!([&ended, &gateway.user("bob").connect(Kind::Legacy)].map(ping), [404, 200]);
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_backup_that_is_not_whole_and_ours_is_refused_before_anything_is_touched() {
    let mut gateway = Gateway::start(json!({}));
    let whole = fs::read(back_up(&gateway)).unwrap();
    gateway.stop(Signal::TERM);
    let flipped = |place: usize| {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        bytes
    };
    let manifest = ("greenroom-backup.json", r#"{"format": 1}"#);
    let with = |last| {
        archive(&[manifest, ("admin.key", "a"), ("token.key", "b"), ("records.jsonl", ""), last])
    };
    let cases = [
        (Vec::new(), "not a Greenroom backup"),
        (b"Chapter one".into(), "not a Greenroom backup"),
        (archive(&[("thesis.txt", "Chapter one")]), "not a Greenroom backup"),
        (archive(&[(manifest.0, r#"{"format": 3}"#)]), "newer Greenroom"),
        (whole[..whole.len() - 1].into(), "cut short"),
        (whole[..whole.len() - 60].into(), "cut short"),
        (flipped(whole.len() - 6), "damaged"),
        (archive(&[manifest]), "lacks admin.key"),
        (with(("greenroom.yaml", "{}")), "greenroom.yaml"),
        (with(("records.jsonl", "{")), "records.jsonl"),
    ];
    let before = contents(&gateway.data_dir());
    for (bytes, cause) in cases {
        fs::write(gateway.path("bad"), bytes).unwrap();
        assert_says(&restore(&gateway, &gateway.path("bad"), &["--force"]).unwrap_err(), &[cause]);
        assert!(contents(&gateway.data_dir()) == before, "{cause}");
    }
}
